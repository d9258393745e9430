//! The messages of the proto files, in and out, and who may send them. There is no server in here.

mod access;
pub mod events;
pub mod filters;
pub mod formats;
pub mod outputs;
pub mod request;
pub mod status;
pub mod writing;

pub use access::{Access, Named, Tokens};

//! Delivery on a fake clock: short stories, and properties against plain models.

mod checkpoints;
mod commits;
mod flushes;
mod gathering;
mod handovers;
mod invariants;
mod keys;
mod ledger;
mod limits;
mod operator;
mod outages;
pub mod rig;
mod service;
mod shelves;
mod sizing;
mod suspects;
mod transactions;

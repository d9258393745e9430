//! Compiles the proto files with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let files = protox::compile(
        ["outrigger/v1/consumer.proto", "outrigger/v1/admin.proto", "outrigger/v1/producer.proto"],
        ["proto"],
    )?;
    fs::write(out.join("descriptors.bin"), files.encode_to_vec())?;

    // The messages and the client.
    tonic_prost_build::configure()
        .build_server(false)
        .bytes(".outrigger.v1")
        .enum_attribute(".outrigger.v1", "#[allow(clippy::large_enum_variant)]")
        .compile_fds(files.clone())?;

    // The server, which writes records to the wire without building a message for each.
    let server = out.join("server");
    fs::create_dir_all(&server)?;
    let mut builder = tonic_prost_build::configure()
        .build_client(false)
        .out_dir(server)
        .codec_path("crate::grpc::codec::Codec")
        .extern_path(".outrigger.v1", "crate::proto");
    for response in ["ConsumeResponse", "PullResponse", "TailResponse"] {
        builder = builder.extern_path(format!(".outrigger.v1.{response}"), "crate::grpc::encode::Response");
    }
    builder.compile_fds(files)?;
    Ok(())
}

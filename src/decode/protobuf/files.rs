//! Reads a schema and its imports, each given as `.proto` text or as a descriptor in Base64.

use base64::{Engine, engine::general_purpose::STANDARD};
use prost::Message;
use prost_reflect::{DescriptorPool, FileDescriptor};
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto};
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::decode::schema::Source;

/// No file that is imported can have this name.
const MAIN: &str = "(schema).proto";
/// Of messages in a file's text, and of imports. The parser and this module both recurse.
const MAX_NESTING: usize = 64;

/// Registries do not list these as references. Each file's types begin after a line `// NAME`.
const UNLISTED: &str = include_str!("unlisted.txt");

/// Also returns whether the schema was text.
pub fn load(source: &Source) -> Result<(FileDescriptor, bool), String> {
    let mut pool = DescriptorPool::new();
    add(&mut pool, source, MAIN, 0)?;
    Ok((pool.get_file_by_name(MAIN).expect("it was just added"), STANDARD.decode(source.text.trim()).is_err()))
}

fn add(pool: &mut DescriptorPool, source: &Source, name: &str, depth: usize) -> Result<(), String> {
    if pool.get_file_by_name(name).is_some() {
        return Ok(());
    }
    if depth > MAX_NESTING {
        return Err(format!("its imports are cyclic, or more than {MAX_NESTING} deep"));
    }
    let listed = source.references.iter().find(|(listed, _)| listed == name).map(|(_, text)| text);
    let mut file = match (listed.or((name == MAIN).then_some(&source.text)), unlisted(name)) {
        (Some(text), _) => parse(name, text)?,
        (None, Some(text)) => parse(name, &text)?,
        (None, None) => match GoogleFileResolver::new().open_file(name) {
            Ok(file) => file.file_descriptor_proto().clone(),
            Err(_) => return Err(format!("it imports {name:?}, which is not among its references")),
        },
    };
    (file.name, file.options, file.source_code_info) = (Some(name.into()), None, None);
    file.service.clear();
    file.message_type.iter_mut().for_each(strip_message);
    file.enum_type.iter_mut().for_each(strip_enum);
    file.extension.iter_mut().for_each(|field| field.options = None);
    for import in &file.dependency {
        add(pool, source, import, depth + 1)?;
    }
    pool.add_file_descriptor_proto(file).map_err(|error| format!("{name}: {error}"))
}

fn unlisted(name: &str) -> Option<String> {
    let types = UNLISTED.split("// ").find_map(|part| part.strip_prefix(name)?.strip_prefix('\n'))?;
    Some(format!("syntax = \"proto3\"; package {}; {types}", name.rsplit_once('/')?.0.replace('/', ".")))
}

fn parse(name: &str, text: &str) -> Result<FileDescriptorProto, String> {
    // Text has a semicolon or a brace, so it is never Base64.
    if let Ok(bytes) = STANDARD.decode(text.trim()) {
        return FileDescriptorProto::decode(&bytes[..]).map_err(|error| format!("{name}: {error}"));
    }
    let mut depths = text.bytes().scan(0usize, |depth, byte| {
        *depth = (*depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
        Some(*depth)
    });
    if depths.any(|depth| depth > MAX_NESTING) {
        return Err(format!("{name} is nested deeper than {MAX_NESTING}"));
    }
    let file = File::from_source(name, text).map_err(|error| format!("{name}: {error}"))?;
    Ok(file.file_descriptor_proto().clone())
}

/// Options do not change what the bytes mean, and registries take some that no import defines.
fn strip_message(message: &mut DescriptorProto) {
    message.options.iter_mut().for_each(|options| options.uninterpreted_option.clear());
    for field in message.field.iter_mut().chain(&mut message.extension) {
        field.options = None;
    }
    message.oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
    message.extension_range.iter_mut().for_each(|range| range.options = None);
    message.nested_type.iter_mut().for_each(strip_message);
    message.enum_type.iter_mut().for_each(strip_enum);
}

fn strip_enum(of: &mut EnumDescriptorProto) {
    of.options = Some(prost_types::EnumOptions { allow_alias: Some(true), ..Default::default() });
    of.value.iter_mut().for_each(|value| value.options = None);
}

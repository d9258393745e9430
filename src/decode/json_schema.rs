//! JSON Schema. A record that is read is only checked to be JSON, and one that is published must fit its schema.

use std::{io, thread};

use boon::{Compiler, Draft, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde_json::Value;

use super::{
    json::{Fault, Writer, check, text},
    schema::SchemaText,
};

/// References are named relative to this. With no loader, nothing is ever fetched from it or from anywhere else.
const BASE: &str = "registry:/";
/// The stack that one level of validation may take, and the most that one value's may.
const STACK_FOR_A_NODE: usize = if cfg!(debug_assertions) { 32 << 10 } else { 4 << 10 };
const MAX_STACK: usize = 1 << 30;
/// For checking a schema of `serde_json`'s greatest depth against its metaschema.
const COMPILER_STACK: usize = 64 << 20;
/// The time to find out why a value does not fit can double with each level.
const EXPLAINED_DEPTH: usize = 12;

/// Takes what Confluent's deserializers take beyond JSON: a byte order mark, and the bare words that Python writes for
/// numbers that are not finite.
pub fn decode(payload: &[u8], json: &mut Writer<'_>) -> Result<(), Fault> {
    let mut rest = payload.strip_prefix("\u{feff}".as_bytes()).unwrap_or(payload);
    json.reserve(rest.len())?;
    if check(rest).is_ok() {
        json.raw(rest);
        return Ok(());
    }
    let (start, mut in_string) = (json.out.len(), false);
    while let Some(&byte) = rest.first() {
        let words = ["NaN", "Infinity", "-Infinity"];
        if !in_string && let Some(word) = words.into_iter().find(|word| rest.starts_with(word.as_bytes())) {
            json.value(word);
            rest = &rest[word.len()..];
            continue;
        }
        let taken;
        (taken, rest) = rest.split_at(if in_string && byte == b'\\' { rest.len().min(2) } else { 1 });
        in_string ^= byte == b'"';
        json.raw(taken);
    }
    check(&json.out[start..])
}

pub struct Validator {
    schemas: Schemas,
    root: SchemaIndex,
    /// The root within two `not`s. There `boon` stops at the first fault, and else it explores every failing branch.
    quick: SchemaIndex,
}

impl Validator {
    pub fn compile(source: &SchemaText) -> Result<Self, String> {
        on_stack(COMPILER_STACK, || Self::compile_here(source)).map_err(|error| error.to_string())?
    }

    fn compile_here(source: &SchemaText) -> Result<Self, String> {
        let parse = |text: &str| serde_json::from_str::<Value>(text).map_err(|error| error.to_string());
        let (mut compiler, main) = (Compiler::new(), parse(&source.text)?);
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        // That of Confluent's serializers.
        compiler.set_default_draft(Draft::V7);
        let own = main.get("$id").and_then(|id| reqwest::Url::parse(id.as_str()?).ok());
        let base = own.filter(|url| !url.cannot_be_a_base()).unwrap_or_else(|| BASE.parse().expect("it is a URL"));
        for (name, text) in &source.references {
            let location = base.join(name).map_err(|error| format!("{name}: {error}"))?;
            compiler.add_resource(location.as_str(), parse(text)?).map_err(|error| format!("{error:#}"))?;
        }
        let (mut schemas, location) = (Schemas::new(), format!("{BASE}(schema)"));
        compiler.add_resource(&location, main).map_err(|error| format!("{error:#}"))?;
        let root = compiler.compile(&location, &mut schemas).map_err(|error| format!("{error:#}"))?;
        let (wrapper, wrapped) = (format!("{BASE}(quick)"), serde_json::json!({"not": {"not": {"$ref": location}}}));
        compiler.add_resource(&wrapper, wrapped).map_err(|error| format!("{error:#}"))?;
        let quick = compiler.compile(&wrapper, &mut schemas).map_err(|error| format!("{error:#}"))?;
        Ok(Self { schemas, root, quick })
    }

    pub fn parts(&self) -> usize {
        // One of its nodes takes about as much memory as this many fields of Avro.
        self.schemas.size() * 8
    }

    /// The payload is the caller's own text, so that no number is rounded.
    pub fn encode(&self, json: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        let value = serde_json::from_str(text(json)?).map_err(|error| Fault::new(format_args!("not JSON: {error}")))?;
        let depth = depth(&value);
        let validate = || match self.schemas.validate(&value, self.quick) {
            Ok(()) => Ok(()),
            Err(_) if depth > EXPLAINED_DEPTH => Err(Fault::new("it is nested too deeply to say where")),
            Err(_) => self.schemas.validate(&value, self.root).map_err(|error| first_cause(&error)),
        };
        // At worst, `$ref`s lead through every node at each level of the value. Stack that is not used takes no memory.
        match self.schemas.size() * depth * STACK_FOR_A_NODE {
            ..0x10_0000 => validate()?,
            stack @ ..MAX_STACK => on_stack(2 * stack, validate).map_err(Fault::new)??,
            _ => return Err(Fault::new("it is nested too deeply to be checked against so large a schema")),
        }
        out.extend_from_slice(json);
        Ok(())
    }
}

/// For a library that recurses deeply.
pub fn on_stack<T: Send>(bytes: usize, work: impl FnOnce() -> T + Send) -> io::Result<T> {
    let thread = thread::Builder::new().stack_size(bytes);
    thread::scope(|scope| Ok(thread.spawn_scoped(scope, work)?.join().expect("a panic ends the process")))
}

fn depth(value: &Value) -> usize {
    let (items, members) =
        (value.as_array().into_iter().flatten(), value.as_object().into_iter().flat_map(|it| it.values()));
    1 + items.chain(members).map(depth).max().unwrap_or(0)
}

fn first_cause(error: &ValidationError<'_, '_>) -> Fault {
    if let Some(cause) = error.causes.first() {
        return first_cause(cause);
    }
    let place = error.instance_location.to_string();
    place.rsplit('/').filter(|field| !field.is_empty()).fold(Fault::new(&error.kind), Fault::within)
}

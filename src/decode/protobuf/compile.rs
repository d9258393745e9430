//! From descriptors to a plan.
//!
//! Only what the decoder and the encoder rely on is checked. Registries take schemas that `protoc` would refuse, and
//! their records are still of use.

use std::collections::HashMap;

use buffa_descriptor::{
    features::{
        self, EnumType, FieldPresence, MessageEncoding, RepeatedFieldEncoding, ResolvedFeatures, Utf8Validation,
    },
    generated::descriptor::{
        DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, UninterpretedOption,
        field_descriptor_proto::{Label, Type},
    },
};

use super::{
    Enum, Field, Kind, Message, MessageId, Plan, Shape,
    files::{self, File},
    names::{Names, ROOT, ScopeId, visible_from},
    special::Form,
    wire::{MAX_FIELD_NUMBER, Scalar},
};
use crate::decode::{json::key, schema::SchemaText};

impl Plan {
    pub fn compile(source: &SchemaText) -> Result<Self, String> {
        match files::load(source, true).and_then(|files| link(&files)) {
            // A reference that nothing imports is there to be named, or for options. The schema can do without it.
            Err(_) if !source.references.is_empty() => link(&files::load(source, false)?),
            compiled => compiled,
        }
    }
}

/// A field or an extension whose type is yet to be found.
struct Declared<'a> {
    field: &'a FieldDescriptorProto,
    scope: ScopeId,
    /// None for an extension.
    owner: Option<MessageId>,
    features: ResolvedFeatures,
}

struct Linker<'a> {
    files: &'a [File],
    plan: Plan,
    names: Names<'a>,
    /// For each file.
    declared: Vec<Vec<Declared<'a>>>,
}

fn link(files: &[File]) -> Result<Plan, String> {
    let plan = Plan {
        messages: Vec::new(),
        enums: Vec::new(),
        top_level: Vec::new(),
        by_name: HashMap::new(),
        sorted: Default::default(),
    };
    let mut linker = Linker { files, plan, names: Names::new(), declared: files.iter().map(|_| Vec::new()).collect() };
    let in_file = |index: usize| move |cause| format!("{cause}, in {}", files[index].name);
    let top_levels = (0..files.len()).map(|index| linker.declare_file(index).map_err(in_file(index)));
    let mut top_levels = top_levels.collect::<Result<Vec<_>, _>>()?;
    for (index, declared) in std::mem::take(&mut linker.declared).into_iter().enumerate() {
        let visible = visible_from(files, index);
        declared.iter().try_for_each(|field| linker.add_field(field, &visible)).map_err(in_file(index))?;
    }
    let mut plan = linker.plan;
    plan.messages.iter_mut().try_for_each(index_fields)?;
    for id in 0..plan.messages.len() {
        plan.messages[id].special = Form::of(&plan.messages[id], &plan);
        plan.messages[id].is_tried_in_one_pass = plan.messages[id].suits_one_pass();
    }
    // A file that declares no message stands for the one that it imports publicly. The imports may form a cycle.
    let wrapped = std::iter::successors(Some(0), |&index| files[index].public_imports.first().copied());
    if let Some(index) = wrapped.take(files.len()).find(|&index| !top_levels[index].is_empty()) {
        plan.top_level = top_levels.swap_remove(index);
    }
    Ok(plan)
}

impl<'a> Linker<'a> {
    /// Returns the top-level messages.
    fn declare_file(&mut self, file: usize) -> Result<Vec<MessageId>, String> {
        let descriptor = &self.files[file].descriptor;
        let features = features::for_file(descriptor);
        let mut package = descriptor.package.as_deref().unwrap_or_default().split('.').filter(|part| !part.is_empty());
        let scope = package.try_fold(ROOT, |scope, part| self.names.enter(scope, part))?;
        descriptor.enum_type.iter().try_for_each(|of| self.declare_enum(file, scope, features, of))?;
        self.declared[file].extend(descriptor.extension.iter().map(|field| Declared {
            field,
            scope,
            owner: None,
            features,
        }));
        descriptor.message_type.iter().map(|of| self.declare_message(file, scope, features, of)).collect()
    }

    /// The descriptor's decoder bounds this recursion.
    fn declare_message(
        &mut self,
        file: usize,
        parent: ScopeId,
        inherited: ResolvedFeatures,
        of: &'a DescriptorProto,
    ) -> Result<MessageId, String> {
        let features = features::resolve_child(&inherited, features::message_features(of));
        let (id, scope) = (self.plan.messages.len(), self.names.enter(parent, of.name.as_deref().unwrap_or_default())?);
        self.names.declare(scope, file, Kind::Message(id))?;
        let name = self.names.full_name(scope).to_owned();
        self.plan.by_name.entry(name.clone()).or_insert(id);
        let written = |name| written_option(&of.options.uninterpreted_option, name);
        self.plan.messages.push(Message {
            name,
            is_built_in: self.files[file].is_built_in,
            // A registry spells this option out when it makes text of a descriptor.
            is_map_entry: of.options.map_entry.or(written("map_entry")) == Some(true),
            is_message_set: of.options.message_set_wire_format.or(written("message_set_wire_format")) == Some(true),
            ..Message::default()
        });
        for field in &of.field {
            let oneof = field.oneof_index.and_then(|index| of.oneof_decl.get(usize::try_from(index).ok()?));
            let features = features::resolve_child(&features, oneof.and_then(features::oneof_features));
            self.declared[file].push(Declared { field, scope, owner: Some(id), features });
        }
        self.declared[file].extend(of.extension.iter().map(|field| Declared { field, scope, owner: None, features }));
        of.enum_type.iter().try_for_each(|of| self.declare_enum(file, scope, features, of))?;
        for child in &of.nested_type {
            let child_id = self.declare_message(file, scope, features, child)?;
            // Java's serializer counts the messages that the text declares. The others count those of a descriptor,
            // which has one more for each `map<>`.
            let (message, is_text) = (&mut self.plan.messages[id], self.files[file].is_text);
            let is_declared = child.options.map_entry != Some(true);
            message.nested.extend((is_declared || !is_text).then_some(child_id));
            message.nested_otherwise.extend((is_declared || is_text).then_some(child_id));
        }
        Ok(id)
    }

    fn declare_enum(
        &mut self,
        file: usize,
        parent: ScopeId,
        inherited: ResolvedFeatures,
        of: &'a EnumDescriptorProto,
    ) -> Result<(), String> {
        let scope = self.names.enter(parent, of.name.as_deref().unwrap_or_default())?;
        self.names.declare(scope, file, Kind::Enum(self.plan.enums.len()))?;
        let values = of.value.iter().map(|value| (value.name.clone().unwrap_or_default(), value.number.unwrap_or(0)));
        let json = |name: String| serde_json::Value::from(name).to_string().into_bytes().into();
        let mut by_number: Vec<_> = values.clone().map(|(name, number)| (number, json(name))).collect();
        // Of aliases, the first that is declared stays.
        by_number.sort_by_key(|(number, _)| *number);
        by_number.dedup_by_key(|(number, _)| *number);
        self.plan.enums.push(Enum {
            by_number,
            by_name: values.collect(),
            is_closed: features::resolve_child(&inherited, features::enum_features(of)).enum_type == EnumType::Closed,
            is_null: self.names.full_name(scope) == "google.protobuf.NullValue",
        });
        Ok(())
    }

    fn add_field(&mut self, declared: &Declared<'_>, visible: &[bool]) -> Result<(), String> {
        let &Declared { field, scope, owner, .. } = declared;
        let features = features::resolve_child(&declared.features, features::field_features(field));
        let find = |name: &Option<String>| self.names.find(scope, name.as_deref()?, visible);
        let own_name = field.name.as_deref().unwrap_or_default();
        let full_name = self.names.qualify(scope, own_name)?;
        let (id, name) = match (owner, find(&field.extendee)) {
            (Some(id), _) => (id, own_name.to_owned()),
            (None, Some(Kind::Message(id))) => (id, format!("[{full_name}]")),
            // No record can hold a message that the schema lacks.
            (None, _) => return Ok(()),
        };
        let message = &self.plan.messages[id];
        let is_entry = |id: MessageId| self.plan.messages[id].is_map_entry;
        let is_delimited =
            features.message_encoding == MessageEncoding::Delimited && !message.is_map_entry && !message.is_message_set;
        let kind = match (field.r#type.and_then(|of| scalar(of, &features)), find(&field.type_name)) {
            (Some(scalar), _) => Kind::Scalar(scalar),
            (None, Some(Kind::Message(id)))
                if !is_entry(id) && (is_delimited || field.r#type == Some(Type::TYPE_GROUP)) =>
            {
                Kind::Group(id)
            }
            (None, Some(kind)) => kind,
            // It defines an option, and options are never read.
            (None, None) if owner.is_none() && message.name.starts_with("google.protobuf.") => return Ok(()),
            (None, None) => {
                let missing = field.type_name.as_deref().unwrap_or_default();
                return Err(format!("the type {missing:.200} of {full_name} is not defined"));
            }
        };
        let is_required =
            field.label == Some(Label::LABEL_REQUIRED) || features.field_presence == FieldPresence::LegacyRequired;
        let shape = match kind {
            Kind::Message(id) if field.label == Some(Label::LABEL_REPEATED) && is_entry(id) => Shape::Map,
            _ if field.label == Some(Label::LABEL_REPEATED) => Shape::List,
            _ if owner.is_none() || field.proto3_optional == Some(true) => Shape::Optional(None),
            _ if field.oneof_index.is_some() => Shape::Optional(field.oneof_index),
            Kind::Scalar(_) | Kind::Enum(_) if features.field_presence == FieldPresence::Implicit => Shape::Plain,
            _ => Shape::Optional(None),
        };
        let packed = field.options.packed.or(written_option(&field.options.uninterpreted_option, "packed"));
        let highest = if message.is_message_set { u32::MAX } else { MAX_FIELD_NUMBER };
        let number = field.number.and_then(|number| u32::try_from(number).ok());
        let number = number.filter(|number| (1..=highest).contains(number));
        let added = Field {
            number: number.ok_or_else(|| format!("the number of {full_name} is out of range"))?,
            key: key(&name),
            name,
            kind,
            wire: kind.wire(),
            shape,
            is_extension: owner.is_none(),
            is_required: is_required && shape == Shape::Optional(None),
            is_packed: shape == Shape::List
                && kind.can_be_packed()
                && packed.unwrap_or(features.repeated_field_encoding == RepeatedFieldEncoding::Packed),
            is_closed_enum: matches!(kind, Kind::Enum(id) if self.plan.enums[id].is_closed),
        };
        self.plan.messages[id].fields.push(added);
        Ok(())
    }
}

fn index_fields(message: &mut Message) -> Result<(), String> {
    let Message { name, fields, .. } = message;
    // Two files may extend a message with one number, which `protoc` only warns of. The nearer file wins.
    fields.sort_by_key(|field| (field.number, field.is_extension));
    fields.dedup_by(|later, earlier| later.number == earlier.number && later.is_extension);
    if let Some([field, _]) = fields.array_windows().find(|[one, next]| one.number == next.number) {
        return Err(format!("{name} has two fields with the number {}", field.number));
    }
    message.by_name = (0..fields.len()).collect();
    message.by_name.sort_by_key(|&index| &fields[index].name);
    if let Some(&[index, _]) =
        message.by_name.array_windows().find(|[one, next]| fields[*one].name == fields[*next].name)
    {
        return Err(format!("{name} has two fields with the name {}", fields[index].name));
    }
    message.required = fields.iter().filter(|field| field.is_required).count();
    if message.is_map_entry && !are_key_and_value(fields) {
        return Err(format!("the map entry {name} is malformed"));
    }
    if message.is_message_set && !fields.iter().all(|field| field.is_single() && matches!(field.kind, Kind::Message(_)))
    {
        return Err(format!("the message set {name} has a field that is not one message"));
    }
    Ok(())
}

fn are_key_and_value(fields: &[Field]) -> bool {
    let [key @ Field { number: 1, kind: Kind::Scalar(scalar), .. }, value @ Field { number: 2, .. }] = fields else {
        return false;
    };
    key.is_single() && value.is_single() && !matches!(scalar, Scalar::Double | Scalar::Float | Scalar::Bytes)
}

/// A true or false option, as the parser of text leaves it.
fn written_option(options: &[UninterpretedOption], name: &str) -> Option<bool> {
    let option = options.iter().find(|option| matches!(&option.name[..], [only] if only.name_part == name))?;
    option.identifier_value.as_deref()?.parse().ok()
}

fn scalar(declared: Type, features: &ResolvedFeatures) -> Option<Scalar> {
    Some(match declared {
        Type::TYPE_MESSAGE | Type::TYPE_GROUP | Type::TYPE_ENUM => return None,
        Type::TYPE_DOUBLE => Scalar::Double,
        Type::TYPE_FLOAT => Scalar::Float,
        Type::TYPE_INT32 => Scalar::Int32,
        Type::TYPE_INT64 => Scalar::Int64,
        Type::TYPE_UINT32 => Scalar::Uint32,
        Type::TYPE_UINT64 => Scalar::Uint64,
        Type::TYPE_SINT32 => Scalar::Sint32,
        Type::TYPE_SINT64 => Scalar::Sint64,
        Type::TYPE_FIXED32 => Scalar::Fixed32,
        Type::TYPE_FIXED64 => Scalar::Fixed64,
        Type::TYPE_SFIXED32 => Scalar::Sfixed32,
        Type::TYPE_SFIXED64 => Scalar::Sfixed64,
        Type::TYPE_BOOL => Scalar::Bool,
        Type::TYPE_STRING if features.utf8_validation == Utf8Validation::None => Scalar::UncheckedString,
        Type::TYPE_STRING => Scalar::String,
        Type::TYPE_BYTES => Scalar::Bytes,
    })
}

//! Says which message of a schema is meant, by its name or by Confluent's message indexes.

use prost::encoding::{WireType, encode_varint};

use super::{Field, MessageId, Plan, Shape, wire};
use crate::decode::json::{Fault, MAX_DEPTH, varint, zigzag};

/// The message that some indexes lead to, or the index that leads nowhere.
type Reading = Result<MessageId, i64>;

impl Plan {
    /// Takes a full name, or the end of one if that is unique. With no name it gives the message of index 0.
    pub fn message(&self, name: Option<&str>) -> Result<MessageId, String> {
        let all = self.by_name.values().copied().filter(|&id| !self.messages[id].is_map_entry);
        let (built_in, own): (Vec<_>, Vec<_>) = all.partition(|&id| self.messages[id].is_built_in);
        let lacking = |cause: String| match own.len() {
            0 => cause,
            _ => format!("{cause}; choose one of {}", self.list(&own)),
        };
        let Some(name) = name else {
            return self.top_level.first().copied().ok_or_else(|| lacking("the main file has no message".into()));
        };
        if let Some(&id) = self.by_name.get(name.strip_prefix('.').unwrap_or(name)) {
            return Ok(id);
        }
        let ending = format!(".{name}");
        for ids in [&own, &built_in] {
            let found: Vec<_> = ids.iter().copied().filter(|&id| self.messages[id].name.ends_with(&ending)).collect();
            match found[..] {
                [] => {}
                [only] => return Ok(only),
                _ => return Err(format!("several messages are named {name:?}; choose one of {}", self.list(&found))),
            }
        }
        Err(lacking(format!("the schema has no message {name:?}")))
    }

    /// As `message`, but it does not guess among several.
    pub fn sole_or_named(&self, name: Option<&str>) -> Result<MessageId, String> {
        if name.is_none() && self.top_level.len() > 1 {
            return Err(format!("the schema has several messages; name one of {}", self.list(&self.top_level)));
        }
        self.message(name)
    }

    /// Empty for the message that needs no name: the only one at the top of its file.
    pub fn name_among_several(&self, message: MessageId) -> &str {
        if self.top_level == [message] { "" } else { &self.messages[message].name }
    }

    fn list(&self, ids: &[MessageId]) -> String {
        const SHOWN: usize = 20;
        let mut ids = ids.to_vec();
        ids.sort_unstable();
        let names: Vec<_> = ids.iter().take(SHOWN).map(|&id| &*self.messages[id].name).collect();
        let more = if ids.len() > SHOWN { format!(" and {} more", ids.len() - SHOWN) } else { String::new() };
        names.join(", ") + &more
    }

    pub fn write_indexes(&self, message: MessageId, out: &mut Vec<u8>) -> Result<(), String> {
        let (mut indexes, mut choices) = (Vec::new(), &self.top_level);
        loop {
            // A message is numbered right before those within it, so the last one that is not after ours leads to it.
            let Some(index) = choices.iter().rposition(|&id| id <= message) else {
                let name = &self.messages[message].name;
                return Err(format!("{name} is not declared in the schema's own file, so a record cannot name it"));
            };
            indexes.push(index);
            if choices[index] == message {
                break;
            }
            choices = &self.messages[choices[index]].nested;
        }
        if indexes == [0] {
            indexes.clear();
        }
        // Zigzag only doubles a number that is not negative.
        for number in [indexes.len()].into_iter().chain(indexes) {
            encode_varint(number as u64 * 2, out);
        }
        Ok(())
    }

    /// The indexes are in a header, or else they are taken from the start of the payload.
    pub fn read_indexes(&self, in_header: Option<&[u8]>, payload: &mut &[u8]) -> Result<MessageId, Fault> {
        let (usual, other) = match in_header {
            Some(mut header) => self.both_readings(&mut header)?,
            None => self.both_readings(payload)?,
        };
        // A registry may change a schema's form, so the form does not prove who wrote the record. Its fields usually do.
        let fits = |reading: Reading| reading.is_ok_and(|id| self.has_the_fields(id, payload));
        let chosen = if usual != other && !fits(usual) && fits(other) { other } else { usual };
        chosen.map_err(|index| Fault::new(format_args!("the schema has no message with the index {index}")))
    }

    /// Glue's index. It counts nested messages too, and the entries of maps.
    pub fn by_sorted_index(&self, index: u64) -> Result<MessageId, Fault> {
        let sorted = self.sorted.get_or_init(|| {
            let (mut open, mut all) = (self.top_level.clone(), std::collections::BTreeMap::new());
            while let Some(id) = open.pop() {
                let message = &self.messages[id];
                if all.insert(&message.name, id).is_none() {
                    open.extend(message.nested.iter().chain(&message.nested_otherwise));
                }
            }
            all.into_values().collect()
        });
        let found = usize::try_from(index).ok().and_then(|index| sorted.get(index).copied());
        found.ok_or_else(|| Fault::new(format_args!("the schema has no message with the index {index}")))
    }

    /// Serializers disagree on the index of a nested message that is declared after a `map<>`.
    fn both_readings(&self, input: &mut &[u8]) -> Result<(Reading, Reading), Fault> {
        // No indexes at all, or a count of zero, mean the first message.
        let count = if input.is_empty() { 0 } else { zigzag(varint(input)?) };
        if !(0..=MAX_DEPTH as i64).contains(&count) {
            return Err(Fault::new(format_args!("it claims {count} message indexes")));
        }
        let pick = |choices: &[MessageId], index: i64| {
            usize::try_from(index).ok().and_then(|index| choices.get(index).copied()).ok_or(index)
        };
        let mut usual = pick(&self.top_level, if count == 0 { 0 } else { zigzag(varint(input)?) });
        let mut other = usual;
        for _ in 1..count {
            let index = zigzag(varint(input)?);
            usual = usual.and_then(|outer| pick(&self.messages[outer].nested, index));
            other = other.and_then(|outer| pick(&self.messages[outer].nested_otherwise, index));
        }
        Ok((usual, other))
    }

    fn has_the_fields(&self, id: MessageId, mut payload: &[u8]) -> bool {
        let message = &self.messages[id];
        while !payload.is_empty() {
            let Ok((number, wire)) = wire::key(&mut payload) else { return false };
            let field =
                message.fields.binary_search_by_key(&number, |field| field.number).map(|it| &message.fields[it]);
            let may_be_packed = |field: &Field| field.shape == Shape::List && wire == WireType::LengthDelimited;
            let is_known = field.is_ok_and(|field| field.wire == wire || may_be_packed(field));
            if !is_known || wire::read(wire, number, &mut payload).is_err() {
                return false;
            }
        }
        !message.is_map_entry
    }
}

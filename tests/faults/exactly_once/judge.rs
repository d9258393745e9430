//! Judges what a `read_committed` consumer has read.
//!
//! Each input must have either all the outputs of one ack, once and in key order, or one dead letter and no output.

use std::collections::{BTreeMap, BTreeSet};

use super::records::{Fate, Input, Output};
use crate::faults::audit::Place;

/// Inputs and outputs come with their keys. The outputs of a key are in the order of the log.
#[derive(Default)]
pub struct Logs {
    pub inputs: BTreeMap<Place, (String, Input)>,
    pub outputs: Vec<(String, Output)>,
    /// The input that each names.
    pub dead_letters: Vec<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    Duplicated,
    Lost,
    Torn,
    OutOfOrder,
    Unfounded,
}

impl Breach {
    pub const ALL: [(Self, &str); 5] = [
        (Self::Duplicated, "Inputs with a duplicate output or dead letter"),
        (Self::Lost, "Inputs that lack an output or their dead letter"),
        (Self::Torn, "Inputs with outputs beside a dead letter, or from two acks"),
        (Self::OutOfOrder, "Inputs with an output out of its key's order"),
        (Self::Unfounded, "Inputs with an output or a dead letter that no client asked for"),
    ];
}

/// For each breach, the inputs that show it.
pub type Verdict = BTreeMap<Breach, BTreeSet<Place>>;

pub fn judge(logs: &Logs) -> Verdict {
    let mut verdict = Verdict::new();
    let mut find = |breach, place| verdict.entry(breach).or_default().insert(place);
    let (mut outputs, mut dead_letters) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, usize>::new());
    let mut newest = BTreeMap::new();
    for (key, output) in &logs.outputs {
        if !logs.inputs.get(&output.input).is_some_and(|(own, input)| own == key && output.index < input.outputs) {
            find(Breach::Unfounded, output.input);
            continue;
        }
        let siblings: &mut Vec<Output> = outputs.entry(output.input).or_default();
        let rank = (output.input, output.index);
        if siblings.iter().any(|sibling| sibling.index == output.index) {
            find(Breach::Duplicated, output.input);
        } else if newest.insert(key, rank).is_some_and(|before| before > rank) {
            find(Breach::OutOfOrder, output.input);
        }
        siblings.push(*output);
    }
    for &place in &logs.dead_letters {
        if logs.inputs.get(&place).is_none_or(|(_, input)| input.fate == Fate::Acked) {
            find(Breach::Unfounded, place);
        }
        *dead_letters.entry(place).or_default() += 1;
    }

    for (&place, (_, input)) in &logs.inputs {
        let (outputs, dead_letters) = (outputs.remove(&place).unwrap_or_default(), dead_letters.remove(&place));
        let has_all = (0..input.outputs).all(|index| outputs.iter().any(|output| output.index == index));
        let is_mixed = outputs.iter().any(|output| output.attempt != outputs[0].attempt);
        if dead_letters > Some(1) {
            find(Breach::Duplicated, place);
        }
        if dead_letters.is_none() && (input.fate == Fate::Rejected || !has_all) {
            find(Breach::Lost, place);
        }
        if dead_letters.is_some() && !outputs.is_empty() || is_mixed && outputs.len() <= input.outputs {
            find(Breach::Torn, place);
        }
    }
    verdict
}

/// Four inputs of one key: two that are acked with two outputs each, a rejected one, and one that is too large.
fn sound_logs() -> Logs {
    let inputs = [(Fate::Acked, 2), (Fate::Either, 2), (Fate::Rejected, 0), (Fate::TooLarge, 2)].into_iter().zip(0..);
    let output = |(offset, index)| Output { input: (0, offset), index, attempt: offset as u64, sidecar: 1 };
    Logs {
        inputs: inputs.map(|((fate, outputs), offset)| ((0, offset), ("a".into(), Input { fate, outputs }))).collect(),
        outputs: [(0, 0), (0, 1), (1, 0), (1, 1)].map(|rank| ("a".into(), output(rank))).into(),
        dead_letters: vec![(0, 2), (0, 3)],
    }
}

#[test]
fn each_planted_breach_is_found() {
    let found = |plant: fn(&mut Logs)| {
        let mut logs = sound_logs();
        plant(&mut logs);
        judge(&logs).into_keys().collect::<Vec<_>>()
    };

    assert_eq!(found(|_| ()), []);
    assert_eq!(found(|logs| logs.outputs.extend_from_within(..2)), [Breach::Duplicated]);
    assert_eq!(found(|logs| logs.dead_letters.push((0, 2))), [Breach::Duplicated]);
    assert_eq!(found(|logs| logs.outputs.truncate(3)), [Breach::Lost]);
    assert_eq!(found(|logs| logs.outputs.truncate(2)), [Breach::Lost]);
    assert_eq!(found(|logs| logs.dead_letters.retain(|&place| place != (0, 2))), [Breach::Lost]);
    assert_eq!(found(|logs| logs.dead_letters.retain(|&place| place != (0, 3))), [Breach::Lost]);
    assert_eq!(found(|logs| logs.dead_letters.push((0, 1))), [Breach::Torn]);
    assert_eq!(found(|logs| logs.outputs[1].1.attempt = 9), [Breach::Torn]);
    assert_eq!(found(|logs| logs.outputs.swap(0, 1)), [Breach::OutOfOrder]);
    assert_eq!(found(|logs| logs.outputs.rotate_left(2)), [Breach::OutOfOrder]);
    assert_eq!(found(|logs| logs.dead_letters.push((0, 9))), [Breach::Unfounded]);
    assert_eq!(found(|logs| logs.dead_letters.push((0, 0))), [Breach::Torn, Breach::Unfounded]);
    assert_eq!(found(|logs| logs.outputs[0].0 = "b".into()), [Breach::Lost, Breach::Unfounded]);
}

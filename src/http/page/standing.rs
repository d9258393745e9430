//! How a group or a partition stands, in a few words. It is OK only when nothing else is to be said of it.

use std::time::Duration;

use maud::{Markup, Render, html};

use super::count;
use crate::{
    lag::{CatchUp, Delay, PartitionReport, Status, Summary},
    model::rough,
};

/// Ordered from best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Good,
    Unknown,
    Warn,
    Bad,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Badge(pub Tone, pub String);

impl Badge {
    /// With a sign, so that it reads without colour.
    pub fn words(&self) -> String {
        format!("{} {}", ["✓", "…", "▲", "✕"][self.0 as usize], self.1)
    }
}

impl Render for Badge {
    fn render(&self) -> Markup {
        html! { span .verdict .(["good", "faint", "warn", "bad"][self.0 as usize]) { (self.words()) } }
    }
}

#[derive(Default)]
pub struct Standing(Vec<Badge>);

impl Standing {
    pub fn of_group(summary: Option<&Summary>) -> Self {
        match summary {
            Some(it) => Self::judged((it.status, it.undecided), it.old_for, it.delay, it.blocked)
                .with(it.is_any_paused, Tone::Warn, "PAUSED")
                .with(it.is_any_unread, Tone::Warn, "Offsets missing"),
            None => Self::default().with(true, Tone::Unknown, "No verdict yet"),
        }
    }

    pub fn of_partition(it: &PartitionReport<'_>) -> Self {
        Self::judged((it.status, it.undecided), it.old_for, it.delay, it.blocked)
            .with(it.paused, Tone::Warn, "PAUSED")
            .with(
                it.committed().is_none() && !it.undecided,
                if it.is_unread { Tone::Warn } else { Tone::Unknown },
                "No offset",
            )
    }

    fn judged((status, undecided): (Status, bool), old_for: Option<Duration>, delay: Delay, blocked: i64) -> Self {
        let mut standing = Self::default().with(old_for.is_some(), Tone::Bad, "OLD FIGURES");
        standing = standing.with(
            status != Status::Ok,
            if status == Status::Warn { Tone::Warn } else { Tone::Bad },
            status.as_str(),
        );
        let is_well = status == Status::Ok && blocked == 0;
        if let Some(age) = delay.behind_by() {
            standing = standing.with(true, Tone::Warn, &format!("{} behind", rough(age)));
        } else if is_well && delay.catch_up == CatchUp::Never {
            standing = standing.with(true, Tone::Warn, "Not catching up");
        }
        standing.with(blocked > 0, Tone::Warn, &format!("{} blocked", count(blocked))).with(
            undecided && old_for.is_none(),
            Tone::Unknown,
            "No verdict yet",
        )
    }

    pub fn with(mut self, holds: bool, tone: Tone, words: &str) -> Self {
        if holds && self.0.iter().all(|Badge(_, said)| said != words) {
            let place = self.0.partition_point(|Badge(worse, _)| *worse >= tone);
            self.0.insert(place, Badge(tone, words.into()));
        }
        self
    }

    pub fn and(self, more: Self) -> Self {
        more.0.into_iter().fold(self, |all, Badge(tone, words)| all.with(true, tone, &words))
    }

    pub fn worst(&self) -> Badge {
        self.0.first().cloned().unwrap_or_else(|| Badge(Tone::Good, "OK".into()))
    }

    pub fn tone(&self) -> Tone {
        self.0.first().map_or(Tone::Good, |Badge(tone, _)| *tone)
    }
}

impl Render for Standing {
    fn render(&self) -> Markup {
        html! { (self.worst()) @for badge in self.0.iter().skip(1) { " " (badge) } }
    }
}

/// Sums up a page's groups.
pub fn headline<'a>(standings: impl Iterator<Item = &'a Standing>) -> Badge {
    let standings: Vec<_> = standings.collect();
    let (all, with) =
        (standings.len(), |wanted: fn(Tone) -> bool| standings.iter().filter(|it| wanted(it.tone())).count());
    let tone = standings.iter().map(|standing| standing.tone()).max().unwrap_or(Tone::Unknown);
    let words = match (&*standings, tone) {
        ([], _) => "No groups".into(),
        ([only], _) => return only.worst(),
        (_, Tone::Good) => format!("All {all} groups are OK"),
        (_, Tone::Unknown) => format!("No verdict yet on {} of {all} groups", with(|tone| tone == Tone::Unknown)),
        _ => format!("Look at {} of {all} groups", with(|tone| tone >= Tone::Warn)),
    };
    Badge(tone, words)
}

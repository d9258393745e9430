//! Draws rates as an SVG: a row for each contestant, grouped by language, and a panel for each workload.

use maud::{Markup, html};

use crate::stats::Spread;

const WIDTH: f64 = 880.0;
const MARGIN: f64 = 20.0;
const LABELS_LEFT: f64 = 84.0;
const PANELS_LEFT: f64 = 280.0;
/// Room at the right of a panel for the number beside its longest bar.
const NUMBER_WIDTH: f64 = 56.0;
const ROWS_TOP: f64 = 76.0;
const ROW_HEIGHT: f64 = 24.0;
const BAR_HEIGHT: f64 = 16.0;
const GROUP_GAP: f64 = 14.0;

/// The chart has a background of its own, so it is legible even on a page whose theme is not the system's.
const STYLE: &str = "\
text{font-size:13px;font-family:system-ui,Helvetica,Arial,sans-serif;fill:#1f2328}\
.title{font-size:16px}.title,.heading{font-weight:600}.note{font-size:12px;fill:#59636e}\
.paper{fill:#fff}.peer{fill:#aab4bf}.ours{fill:#2f81f7}.rule{stroke:#d1d9e0}.spread{stroke:#1f2328;fill:none}\
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.note{fill:#9198a1}\
.paper{fill:#0d1117}.peer{fill:#59636e}.rule{stroke:#3d444d}.spread{stroke:#e6edf3}}";

pub struct Panel {
    pub title: &'static str,
    pub bars: Vec<Bar>,
}

impl Panel {
    fn highest(&self) -> f64 {
        self.bars.iter().filter_map(|bar| bar.millions_per_second).map(|rate| rate.highest).fold(0.0, f64::max)
    }
}

pub struct Bar {
    pub language: &'static str,
    pub label: &'static str,
    pub ours: bool,
    /// `None` if the contestant failed.
    pub millions_per_second: Option<Spread>,
}

/// The first panel gives the rows and their order. Each panel has a scale of its own.
pub fn draw(panels: &[Panel], conditions: &str) -> String {
    let mut bottom = ROWS_TOP;
    let mut groups = Vec::new();
    for bars in panels[0].bars.chunk_by(|one, next| one.language == next.language) {
        groups.push(draw_group(panels, bars, bottom));
        bottom += ROW_HEIGHT * bars.len() as f64 + GROUP_GAP;
    }
    let height = bottom + 34.0;
    let title = "Million records per second, draining a backlog";
    let svg = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(WIDTH) height=(height) viewBox={ "0 0 " (WIDTH) " " (height) } {
            title { (title) }
            style { (STYLE) }
            rect.paper width="100%" height="100%" rx="8" {}
            text.title x=(MARGIN) y="30" { (title) }
            @for (index, panel) in panels.iter().enumerate() {
                text.heading x=(panel_left(panels, index)) y=(ROWS_TOP - GROUP_GAP - 2.0) { (panel.title) }
            }
            @for group in groups { (group) }
            text.note x=(MARGIN) y=(bottom + 16.0) { "Medians, with the lowest and highest run. " (conditions) }
        }
    };
    svg.into_string() + "\n"
}

fn panel_width(panels: &[Panel]) -> f64 {
    (WIDTH - MARGIN - PANELS_LEFT) / panels.len() as f64
}

fn panel_left(panels: &[Panel], index: usize) -> f64 {
    PANELS_LEFT + panel_width(panels) * index as f64
}

fn draw_group(panels: &[Panel], rows: &[Bar], top: f64) -> Markup {
    let rule = top - GROUP_GAP / 2.0;
    html! {
        line.rule x1=(MARGIN) x2=(WIDTH - MARGIN) y1=(rule) y2=(rule) {}
        text.heading x=(MARGIN) y=(top + ROW_HEIGHT / 2.0) dy="0.35em" { (rows[0].language) }
        @for (position, row) in rows.iter().enumerate() {
            @let middle = top + ROW_HEIGHT * (position as f64 + 0.5);
            text x=(LABELS_LEFT) y=(middle) dy="0.35em" { (row.label) }
            @for (index, panel) in panels.iter().enumerate() {
                @let left = panel_left(panels, index);
                @let scale = (panel_width(panels) - NUMBER_WIDTH) / panel.highest();
                @match panel.bars.iter().find(|bar| bar.label == row.label).and_then(|bar| bar.millions_per_second) {
                    Some(rate) => (draw_bar(rate, row.ours, left, middle, scale)),
                    None => text.note x=(left) y=(middle) dy="0.35em" { "not measured" },
                }
            }
        }
    }
}

fn draw_bar(Spread { lowest, median, highest }: Spread, ours: bool, left: f64, middle: f64, scale: f64) -> Markup {
    let [from, end, to] = [lowest, median, highest].map(|rate| (left + rate * scale).round());
    let class = if ours { "ours" } else { "peer" };
    html! {
        rect class=(class) x=(left) y=(middle - BAR_HEIGHT / 2.0) width=(end - left) height=(BAR_HEIGHT) rx="2" {}
        path.spread d=(format!("M{from} {}v8m0-4H{to}m0-4v8", middle - 4.0)) {}
        text x=(to + 6.0) y=(middle) dy="0.35em" { (format!("{median:.2}")) }
    }
}

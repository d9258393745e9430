//! Medians and percentiles.

/// The value that the share `rank` (0 to 1) of `sorted` lies below, interpolated between neighbours.
pub fn percentile(sorted: &[f64], rank: f64) -> Option<f64> {
    let position = sorted.len().checked_sub(1)? as f64 * rank;
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    Some(below + (above - below) * position.fract())
}

/// One figure over the runs of one contestant.
#[derive(Clone, Copy)]
pub struct Spread {
    pub lowest: f64,
    pub median: f64,
    pub highest: f64,
}

impl Spread {
    pub fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        Some(Self { lowest: *values.first()?, median: percentile(&values, 0.5)?, highest: *values.last()? })
    }
}

//! Output for people. Whatever came from a cluster or a client stays text in a terminal.

use std::{io, io::Write};

use crate::model::printable;

/// A reader that has gone, as after `| head`, is no reason to stop half way through a change.
pub fn say(line: impl AsRef<str>) {
    let _ = writeln!(io::stdout(), "{}", printable(line.as_ref()));
}

pub fn warn(line: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", printable(line.as_ref()));
}

/// A number, or a dash.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

/// A column whose cells are all empty is left out.
pub fn print_table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let rows: Vec<_> =
        [head.map(String::from)].into_iter().chain(rows).map(|row| row.map(|cell| printable(&cell))).collect();
    let is_used = |column: &usize| rows.len() == 1 || rows[1..].iter().any(|row| !row[*column].is_empty());
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let columns: Vec<_> = (0..N).filter(is_used).map(|column| (column, width(column))).collect();
    for row in &rows {
        say(columns.iter().map(|&(column, width)| format!("{:width$}  ", row[column])).collect::<String>().trim_end());
    }
}

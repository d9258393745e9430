//! Finds each setting's text: in a flag, else in the environment, else in the TOML file, else its default.
//!
//! clap could read the environment too, but it stops at the first mistake and knows no file. Variables that are not
//! settings are never looked at, so those that Kubernetes injects for a Service called `outrigger` do no harm.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use clap::{Arg, ArgAction, ArgMatches};
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::values::{choice, path};
use crate::secret::Secret;

#[derive(PartialEq, Eq)]
enum Shape {
    One,
    /// The flag repeats, and commas or an array part the values.
    Many,
    /// `key=value`. The flag, which may have a short form, repeats; in the environment each is on a line of its own.
    Table(Option<char>),
    /// A flag with no value. Elsewhere it is true or false.
    Switch,
    /// In the file alone: named tables of other settings.
    Sections,
}

pub struct Setting {
    name: &'static str,
    shape: Shape,
    value_name: &'static str,
    default: Option<&'static str>,
    help: &'static str,
}

pub const FILE: Setting = Setting::one("config", "FILE", None, "A TOML file whose keys are the names of these flags");

impl Setting {
    pub const fn one(
        name: &'static str,
        value_name: &'static str,
        default: Option<&'static str>,
        help: &'static str,
    ) -> Self {
        Self { name, shape: Shape::One, value_name, default, help }
    }

    /// In a section of the file, which has no help.
    pub const fn key(name: &'static str) -> Self {
        Self::one(name, "", None, "")
    }

    pub const fn many(
        name: &'static str,
        value_name: &'static str,
        default: Option<&'static str>,
        help: &'static str,
    ) -> Self {
        Self { name, shape: Shape::Many, value_name, default, help }
    }

    pub const fn table(name: &'static str, short: Option<char>, value_name: &'static str, help: &'static str) -> Self {
        Self { name, shape: Shape::Table(short), value_name, default: None, help }
    }

    pub const fn switch(name: &'static str, help: &'static str) -> Self {
        Self { name, shape: Shape::Switch, value_name: "BOOL", default: None, help }
    }

    pub const fn sections(name: &'static str) -> Self {
        Self { name, shape: Shape::Sections, value_name: "", default: None, help: "" }
    }

    fn variable(&self) -> String {
        format!("OUTRIGGER_{}", self.name.to_uppercase().replace('-', "_"))
    }

    fn arg(&self) -> Arg {
        let default = self
            .default
            .filter(|default| !default.is_empty())
            .map(|default| format!(" [default: {default}]"))
            .unwrap_or_default();
        let help = format!("{} [env: {}]{default}", self.help, self.variable());
        let arg =
            Arg::new(self.name).long(self.name).value_name(self.value_name).help(help).allow_negative_numbers(true);
        match self.shape {
            Shape::One | Shape::Sections => arg,
            Shape::Switch => arg.num_args(0..=1).require_equals(true).default_missing_value("true"),
            Shape::Many => arg.action(ArgAction::Append),
            Shape::Table(short) => arg.short(short).action(ArgAction::Append),
        }
    }
}

/// A command's settings, in groups that commands share.
pub type SettingGroups = &'static [&'static [Setting]];

fn each(settings: SettingGroups) -> impl Iterator<Item = &'static Setting> {
    settings.iter().copied().flatten()
}

pub fn args(settings: SettingGroups) -> Vec<Arg> {
    each(settings).filter(|setting| setting.shape != Shape::Sections).map(Setting::arg).collect()
}

pub struct Sources<'a> {
    /// None within a section of the file, which neither flags nor the environment reach.
    flags: Option<&'a ArgMatches>,
    /// The settings that this command takes. Any other has its default.
    settings: SettingGroups,
    file: Table,
    path: String,
    /// What seems to be missing may be in it.
    file_unreadable: bool,
    pub problems: Vec<String>,
}

impl<'a> Sources<'a> {
    /// The file may also hold the settings of `others`, so that commands can share it.
    pub fn new(flags: &'a ArgMatches, settings: SettingGroups, others: SettingGroups) -> Self {
        let mut sources = Self {
            flags: Some(flags),
            settings,
            file: Table::new(),
            path: String::new(),
            file_unreadable: false,
            problems: Vec::new(),
        };
        if let Some((origin, path)) = sources.given(&FILE) {
            match read(&path) {
                Ok(file) => sources.adopt(path, file, others),
                Err(problem) => {
                    sources.problems.push(format!("{origin}: cannot read {path}: {problem}"));
                    sources.file_unreadable = true;
                }
            }
        }
        sources
    }

    fn adopt(&mut self, path: String, file: Table, others: SettingGroups) {
        let settings = self.settings;
        let known = || each(settings).chain(each(others)).map(|setting| setting.name).filter(|name| *name != FILE.name);
        for (key, value) in file {
            let name = key.to_lowercase().replace('_', "-");
            if !known().any(|known| known == name) {
                let nearest = known().min_by_key(|known| strsim::damerau_levenshtein(known, &name));
                self.problems.push(format!(
                    "{key:?} in {path}: no such setting; the nearest is {}",
                    nearest.unwrap_or_default()
                ));
            } else if self.file.insert(name.clone(), value).is_some() {
                self.problems.push(format!("{name} in {path}: it is set twice; keep one"));
            }
        }
        self.path = path;
    }

    fn takes(&self, name: &str) -> bool {
        each(self.settings).any(|setting| setting.name == name)
    }

    fn flag(&self, setting: &Setting) -> Option<Vec<String>> {
        Some(self.flags?.get_many::<String>(setting.name)?.cloned().collect())
    }

    /// An empty variable is one that a template left unfilled.
    fn variable(&self, setting: &Setting) -> Option<String> {
        self.flags?;
        Some(env::var_os(setting.variable())?.to_string_lossy().into_owned()).filter(|text| !text.trim().is_empty())
    }

    /// The text that a user gave, and where.
    fn given(&self, setting: &Setting) -> Option<(String, String)> {
        if !self.takes(setting.name) {
            return None;
        }
        let flag = self.flag(setting).map(|values| (format!("--{}", setting.name), values.join(",")));
        flag.or_else(|| Some((setting.variable(), self.variable(setting)?)))
            .or_else(|| Some((format!("{} in {}", setting.name, self.path), plain(self.file.get(setting.name)?))))
    }

    fn text(&mut self, setting: &Setting) -> Option<(String, String)> {
        let text = self.given(setting).or_else(|| Some(("the default".into(), setting.default?.into())));
        if text.is_none() && !self.file_unreadable {
            let Setting { name, value_name, .. } = setting;
            self.problems.push(match self.flags {
                Some(_) => format!(
                    "--{name} is missing; give --{name} {value_name}, {} or `{name}` in --config",
                    setting.variable()
                ),
                None => format!("{name} is missing in {}", self.path),
            });
        }
        text
    }

    fn parse<T>(&mut self, origin: &str, text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        // What stands before an @ may be a password.
        let shown = text.rsplit_once('@').map_or(text.into(), |(_, rest)| format!("...@{rest}"));
        parse(text.trim()).map_err(|fix| self.problems.push(format!("{origin}: {shown:?} will not do; {fix}"))).ok()
    }

    /// None comes with a problem.
    pub fn one<T>(&mut self, setting: &Setting, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let (origin, text) = self.text(setting)?;
        self.parse(&origin, &text, parse)
    }

    /// For a name in which white space counts. Other values are trimmed, which would make this one another name.
    pub fn exact_name(&mut self, setting: &Setting) -> Option<String> {
        let (origin, text) = self.text(setting)?;
        if text != text.trim() {
            self.problems.push(format!("{origin}: {text:?} starts or ends with white space; remove it"));
            return None;
        }
        Some(text)
    }

    /// None if it is not given, or comes with a problem.
    pub fn optional<T>(&mut self, setting: &Setting, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let (origin, text) = self.given(setting).filter(|(_, text)| !text.trim().is_empty())?;
        self.parse(&origin, &text, parse)
    }

    /// That of the settings file.
    pub fn folder(&self) -> PathBuf {
        PathBuf::from(&self.path).parent().map(Into::into).unwrap_or_default()
    }

    pub fn switch(&mut self, setting: &Setting) -> bool {
        let words = [("1", true), ("0", false), ("yes", true), ("no", false), ("true", true), ("false", false)];
        self.optional(setting, |text| choice(&words)(text).map_err(|_| "give true or false".into())).unwrap_or(false)
    }

    pub fn is_given(&self, setting: &Setting) -> bool {
        self.given(setting).is_some_and(|(_, text)| !text.trim().is_empty())
    }

    /// Reports each of `settings` that is given, as having no effect without what `needs` names.
    pub fn refuse(&mut self, settings: &[Setting], needs: &str) {
        for (origin, _) in settings.iter().filter_map(|setting| self.given(setting)).collect::<Vec<_>>() {
            self.problems.push(format!("{origin}: it has no effect without {needs}"));
        }
    }

    /// Two files that make sense only together, such as a certificate and its key.
    pub fn pair(&mut self, settings: [&Setting; 2]) -> Option<(PathBuf, PathBuf)> {
        let [one, other] = settings.map(|setting| self.optional(setting, path));
        if self.is_given(settings[0]) != self.is_given(settings[1]) {
            self.problems.push(format!("--{} and --{} go together; give both", settings[0].name, settings[1].name));
        }
        one.zip(other)
    }

    /// A secret that is given itself or by its file. `check` must not repeat it.
    pub fn secret(
        &mut self,
        [itself, file]: [&Setting; 2],
        check: impl Fn(&str) -> Result<(), String>,
    ) -> Option<Secret> {
        let (origin, secret) = match (self.given(itself), self.given(file)) {
            (None, None) => return None,
            (Some((origin, text)), None) => (origin, Secret::Given(text.trim_end_matches(['\r', '\n']).into())),
            (None, Some((origin, path))) => (origin, Secret::File(path.trim().into())),
            (Some((one, _)), Some((other, _))) => {
                self.problems.push(format!("{one} and {other} are both set; keep one"));
                return None;
            }
        };
        if let Err(problem) = secret.read().and_then(|text| check(&text)) {
            self.problems.push(format!("{origin}: {problem}"));
        }
        Some(secret)
    }

    /// Has `read` read each table below `setting`, by its name.
    pub fn sections<T>(
        &mut self,
        setting: &Setting,
        settings: SettingGroups,
        mut read: impl FnMut(&str, &mut Sources<'_>) -> T,
    ) -> Vec<T> {
        let name = setting.name;
        let tables = match self.file.remove(name).map(Value::try_into::<BTreeMap<String, Table>>) {
            None => BTreeMap::new(),
            Some(Ok(tables)) => tables,
            Some(Err(_)) => {
                self.problems
                    .push(format!("{name} in {}: give a table for each, under a line [{name}.NAME]", self.path));
                BTreeMap::new()
            }
        };
        let read_one = |(title, table): (String, Table)| {
            let mut section = Sources {
                flags: None,
                settings,
                file: Table::new(),
                path: String::new(),
                file_unreadable: false,
                problems: Vec::new(),
            };
            section.adopt(format!("[{name}.{title}] of {}", self.path), table, &[]);
            let value = read(&title, &mut section);
            self.problems.extend(section.problems);
            value
        };
        tables.into_iter().map(read_one).collect()
    }

    /// For a value that only the file can hold. If it is absent or comes with a problem, the default is returned.
    pub fn structured<T: DeserializeOwned + Default>(&mut self, setting: &Setting, example: &str) -> T {
        let Some(value) = self.file.remove(setting.name) else { return T::default() };
        value.try_into().unwrap_or_else(|error: toml::de::Error| {
            self.problems.push(format!(
                "{} in {}: {}; write it as {example}",
                setting.name,
                self.path,
                error.message()
            ));
            T::default()
        })
    }

    /// `value`, if it is there and nothing was wrong.
    pub fn conclude<T>(self, value: Option<T>) -> Result<T, Vec<String>> {
        match value {
            Some(value) if self.problems.is_empty() => Ok(value),
            _ => Err(self.problems),
        }
    }

    pub fn many<T>(&mut self, setting: &Setting, parse: impl Fn(&str) -> Result<T, String>) -> Vec<T> {
        let Some((origin, text)) = self.text(setting) else { return Vec::new() };
        // A password may have a comma in it, so no piece of a text that has one is shown.
        if text.contains('@')
            && let Some(fix) = text.split(',').find_map(|piece| parse(piece.trim()).err())
        {
            self.problems.push(format!("{origin}: it will not do; {fix}, with %2C for a comma in a password"));
            return Vec::new();
        }
        text.split(',').filter_map(|text| self.parse(&origin, text, &parse)).collect()
    }

    /// Merges all sources, key by key. Values may be secrets, so no problem shows one.
    pub fn table(
        &mut self,
        setting: &Setting,
        check: impl Fn(&str, &str) -> Result<(), String>,
    ) -> BTreeMap<String, String> {
        let Shape::Table(short) = setting.shape else { panic!("{} is not a table", setting.name) };
        let mut in_file = Vec::new();
        if let Some(value) = self.file.get(setting.name) {
            flatten("", value, &mut in_file);
        }
        let in_environment = self.variable(setting).unwrap_or_default();
        let in_environment = in_environment.lines().filter(|line| !line.trim().is_empty()).map(String::from).collect();
        let layers = [
            (format!("{} in {}", setting.name, self.path), in_file),
            (setting.variable(), in_environment),
            (
                short.map_or(format!("--{}", setting.name), |short| format!("-{short}")),
                self.flag(setting).unwrap_or_default(),
            ),
        ];
        let mut table = BTreeMap::new();
        for (origin, entries) in layers {
            for (index, entry) in entries.iter().enumerate() {
                let pair = entry.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
                let Some((key, value)) = pair.filter(|(key, _)| !key.contains([' ', ':'])) else {
                    self.problems.push(format!("{origin}: entry {} is not key=value", index + 1));
                    continue;
                };
                match check(key, value) {
                    Ok(()) => {
                        table.insert(key.into(), value.into());
                    }
                    Err(problem) => self.problems.push(format!("{origin}: {key}: {problem}")),
                }
            }
        }
        table
    }
}

fn read(path: &str) -> Result<Table, String> {
    let text = fs::read_to_string(path).map_err(|error| error.to_string())?;
    text.parse().map_err(|error: toml::de::Error| {
        // Its own display quotes the line, which may hold a secret.
        let line = text[..error.span().map_or(0, |span| span.start)].matches('\n').count() + 1;
        format!("line {line} is not TOML: {}", error.message())
    })
}

/// A value as it would be given to a flag.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(values) => values.iter().map(plain).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// Makes `key=value` of each entry. TOML reads an unquoted `fetch.max.bytes` as three nested tables.
fn flatten(key: &str, value: &Value, entries: &mut Vec<String>) {
    match value {
        Value::Table(table) if key.is_empty() => table.iter().for_each(|(name, value)| flatten(name, value, entries)),
        Value::Table(table) => table.iter().for_each(|(name, value)| flatten(&format!("{key}.{name}"), value, entries)),
        Value::Array(values) if key.is_empty() => entries.extend(values.iter().map(plain)),
        value if key.is_empty() => entries.push(plain(value)),
        value => entries.push(format!("{key}={}", plain(value))),
    }
}

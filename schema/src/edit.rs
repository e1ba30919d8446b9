//! The settings that users edit, and the edits. docs/config.md describes them.

use serde::{Deserialize, Serialize};

use crate::TARGET_CPU;
use crate::action::{Action, ActionError, Space, nearest};
use crate::config::{MAX_LENGTH, Setup};

const KEYS: [&str; 6] = ["level", "cpu", "features", "before", "finish", "preset"];

/// What a database has a default for, and what a run or an evaluation takes a copy of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub setup: Setup,
    pub finish: Vec<Action>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum List {
    Before,
    Finish,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Level(u8),
    Cpu(String),
    Features(Vec<String>),
    Add(List, Vec<Action>),
    /// Takes out every step that does what one of these does.
    Remove(List, Vec<Action>),
    Clear(List),
}

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("an edit looks like level=3, cpu=skylake, before+=sroa, finish-=gvn, before= or preset=jit")]
    Shape,
    #[error("there is no setting `{0}`; the nearest is `{near}`", near = nearest(.0, KEYS))]
    UnknownKey(String),
    #[error("only `before` and `finish` take += and -=")]
    NotAList,
    #[error("the level is 0, 1, 2 or 3")]
    Level,
    #[error("the presets are jit and plain")]
    Preset,
    #[error("`{0}` is not the name of a processor or of a feature")]
    Name(String),
    #[error(transparent)]
    Action(#[from] ActionError),
}

fn name(text: &str) -> Result<String, EditError> {
    let is_name = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_name { Ok(text.to_ascii_lowercase()) } else { Err(EditError::Name(text.to_owned())) }
}

fn feature(text: &str) -> Result<String, EditError> {
    Ok(match text.strip_prefix('-') {
        Some(off) => format!("-{}", name(off)?),
        None => format!("+{}", name(text.strip_prefix('+').unwrap_or(text))?),
    })
}

impl Edit {
    /// What one edit, as users type it, comes to. The names in it mean what they do in `space`.
    pub fn read(text: &str, space: &Space) -> Result<Vec<Self>, EditError> {
        let (left, value) = text.split_once('=').ok_or(EditError::Shape)?;
        let (left, value) = (left.trim(), value.trim());
        let (key, sign) = left.split_at(left.strip_suffix(['+', '-']).unwrap_or(left).len());
        let list = match (key.trim(), sign) {
            ("before", _) => List::Before,
            ("finish", _) => List::Finish,
            (key, _) if !KEYS.contains(&key) => return Err(EditError::UnknownKey(key.to_owned())),
            (_, "+" | "-") => return Err(EditError::NotAList),
            ("level", _) => {
                let level = value.trim_start_matches(['-', 'O']).parse().ok().filter(|level| *level <= 3);
                return Ok(vec![Self::Level(level.ok_or(EditError::Level)?)]);
            }
            ("cpu", _) => {
                return Ok(vec![Self::Cpu(name(if value.is_empty() { TARGET_CPU } else { value })?)]);
            }
            ("features", _) => {
                let features = value.split([',', ' ']).filter(|text| !text.is_empty()).map(feature);
                return Ok(vec![Self::Features(features.collect::<Result<_, _>>()?)]);
            }
            _ => return Self::preset(value),
        };
        let actions = space.pipeline(value)?;
        Ok(match sign {
            "+" => vec![Self::Add(list, actions)],
            "-" => vec![Self::Remove(list, actions)],
            _ => vec![Self::Clear(list), Self::Add(list, actions)],
        })
    }

    fn preset(name: &str) -> Result<Vec<Self>, EditError> {
        let edits: &[_] = match name {
            "jit" => &["level=2", "before=sroa,instcombine"],
            "plain" => &["level=2", "cpu=", "features=", "before=", "finish="],
            _ => return Err(EditError::Preset),
        };
        let space = Space::named("optclang")?;
        Ok(edits.iter().map(|edit| Self::read(edit, &space)).collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The steps that it names.
    pub fn actions(&self) -> &[Action] {
        match self {
            Self::Add(_, actions) | Self::Remove(_, actions) => actions,
            _ => &[],
        }
    }
}

impl Settings {
    fn list(&mut self, list: List) -> &mut Vec<Action> {
        match list {
            List::Before => &mut self.setup.before,
            List::Finish => &mut self.finish,
        }
    }

    /// A copy with `edits` applied in order.
    pub fn edited(&self, edits: &[Edit]) -> Result<Self, ActionError> {
        let mut copy = self.clone();
        for edit in edits.iter().cloned() {
            match edit {
                Edit::Level(level) => copy.setup.level = level,
                Edit::Cpu(cpu) => copy.setup.cpu = cpu,
                Edit::Features(features) => copy.setup.features = features,
                Edit::Add(list, actions) => copy.list(list).extend(actions),
                Edit::Remove(list, actions) => {
                    copy.list(list).retain(|step| actions.iter().all(|gone| gone.pipeline != step.pipeline))
                }
                Edit::Clear(list) => copy.list(list).clear(),
            }
        }
        let fits = copy.setup.before.len().max(copy.finish.len()) <= MAX_LENGTH.into();
        if fits { Ok(copy) } else { Err(ActionError::TooLong) }
    }

    /// Each setting's key, and its value as an edit would give it.
    pub fn values(&self) -> [(&'static str, String); 5] {
        let Setup { level, cpu, features, before } = &self.setup;
        let text = |actions: &[Action]| crate::pipeline::print(actions.iter().map(Action::portable));
        [
            ("level", level.to_string()),
            ("cpu", cpu.clone()),
            ("features", features.join(",")),
            ("before", text(before)),
            ("finish", text(&self.finish)),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Measure;

    fn read(edits: &[&str]) -> Result<Settings, EditError> {
        let space = Space::named("optclang").unwrap();
        let edits = edits.iter().map(|edit| Edit::read(edit, &space)).collect::<Result<Vec<_>, _>>()?;
        Ok(Settings::default().edited(&edits.concat())?)
    }

    #[track_caller]
    fn check(edits: &[&str], expected: [&str; 5]) {
        assert_eq!(read(edits).unwrap().values().map(|(_, value)| value), expected);
    }

    #[test]
    fn edits_apply_in_order() {
        check(&[], ["2", "x86-64", "", "", ""]);
        check(&["level=0", " level = -O3 "], ["3", "x86-64", "", "", ""]);
        check(&["before+=gvn,dce", "before += gvn"], ["2", "x86-64", "", "gvn,dce,gvn", ""]);
        check(&["before=gvn,dce,function(gvn)", "before-=gvn,licm"], ["2", "x86-64", "", "dce", ""]);
        check(&["finish-=gvn", "finish+=gvn", "before+=dce", "before="], ["2", "x86-64", "", "", "gvn"]);
        check(&["cpu=Skylake", "features=avx2, -fma,+bmi"], ["2", "skylake", "+avx2,-fma,+bmi", "", ""]);
        check(&["finish=gvn<a=1>"], ["2", "x86-64", "", "", "gvn<a=1>"]);
    }

    #[test]
    fn a_preset_is_some_edits() {
        let all = ["level=0", "cpu=znver3", "features=-fma", "before=dce", "finish=dse"];
        check(
            &[&all[..], &["preset=jit", "before+=gvn"]].concat(),
            ["2", "znver3", "-fma", "sroa,instcombine,gvn", "dse"],
        );
        assert_eq!(read(&[&all[..], &["preset=plain"]].concat()).unwrap(), Settings::default());
    }

    #[test]
    fn a_bad_edit_names_its_cause() {
        for (edit, cause) in [
            ("level", "looks like"),
            ("level=4", "0, 1, 2 or 3"),
            ("levle=1", "the nearest is `level`"),
            ("level+=1", "only `before` and `finish`"),
            ("preset=fast", "jit and plain"),
            ("cpu=a>,b<", "is not the name"),
            ("before+=repeat(", "number of rounds"),
        ] {
            let error = read(&[edit]).unwrap_err().to_string();
            assert!(error.contains(cause), "{edit}: {error}");
        }
    }

    #[test]
    fn a_measure_that_was_stored_without_a_setup_has_the_plain_one() {
        let plain = Measure::plain([], Default::default());
        let mut stored = serde_json::to_value(&plain).unwrap();
        stored.as_object_mut().unwrap().remove("setup").unwrap();
        assert_eq!(serde_json::from_value::<Measure>(stored).unwrap(), plain);
    }
}

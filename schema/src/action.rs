//! Actions, the spaces that number them, and lists of them as users type them.

use serde::{Deserialize, Serialize};

/// The pipeline text of our own constant propagation, which LLVM no longer has.
pub const CONSTPROP: &str = "phasemill-constprop<v1>";

/// Each space's name, version and table. A version changes whenever its table does.
const SPACES: [(&str, u32, &str); 1] = [("optclang", 1, include_str!("../spaces/optclang.tsv"))];

/// A named transformation of a module.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Action {
    pub name: String,
    /// What `opt -passes=` takes, or [`CONSTPROP`].
    pub pipeline: String,
    /// False if two applications to one state can give two different states.
    pub deterministic: bool,
    /// False if it may change what a correct program does.
    pub preserves_behaviour: bool,
    /// Actions of one family tend to lead to the same code, and those of none seldom change any. It only
    /// decides which episodes share a job. Families that leave more code to work on have lower numbers, so
    /// that long jobs start first.
    pub family: Option<u8>,
    /// Attributes that every defined function gets first.
    #[serde(default)]
    pub attributes: Vec<String>,
}

impl Action {
    /// LLVM pipeline text as an action.
    pub fn llvm(text: &str) -> Self {
        // Without the option, instcombine aborts whenever one iteration is not a fixpoint.
        let working =
            text.split_inclusive([',', '(', ')']).map(|token| match token.trim_end_matches([',', ')']) {
                name @ "instcombine" => token.replacen(name, "instcombine<no-verify-fixpoint>", 1),
                _ => token.to_owned(),
            });
        Self {
            name: text.to_owned(),
            pipeline: working.collect(),
            deterministic: !text.contains("gvn-sink"),
            preserves_behaviour: true,
            family: None,
            attributes: Vec::new(),
        }
    }
}

/// The stock pipelines that a run's results are compared with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Baselines {
    pub o3: Action,
    pub oz: Action,
}

impl Default for Baselines {
    fn default() -> Self {
        let attributes = vec!["optsize".to_owned(), "minsize".to_owned()];
        Self { o3: Action::llvm("default<O3>"), oz: Action { attributes, ..Action::llvm("default<Oz>") } }
    }
}

/// A numbered, versioned list of actions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Space {
    pub name: String,
    pub version: u32,
    pub actions: Vec<Action>,
}

#[derive(Debug, thiserror::Error)]
pub enum ActionError {
    #[error("there is no action space `{0}`; the spaces are: {spaces}", spaces = SPACES.map(|space| space.0).join(", "))]
    UnknownSpace(String),
    #[error("there is no action `{name}`; the nearest is `{nearest}` (`phasemill actions` lists them)")]
    UnknownAction { name: String, nearest: String },
    #[error("the brackets in `{0}` do not match")]
    Brackets(String),
}

impl Space {
    pub fn named(name: &str) -> Result<Self, ActionError> {
        let (name, version, table) = SPACES
            .into_iter()
            .find(|space| space.0 == name)
            .ok_or_else(|| ActionError::UnknownSpace(name.to_owned()))?;
        let rows =
            csv::ReaderBuilder::new().delimiter(b'\t').from_reader(table.as_bytes()).into_deserialize();
        let actions = rows.collect::<Result<_, _>>().expect("the bundled spaces are well formed");
        Ok(Self { name: name.to_owned(), version, actions })
    }

    pub fn index(&self, name: &str) -> Result<u16, ActionError> {
        let index = self.actions.iter().position(|action| action.name == name);
        index.map(|index| index as u16).ok_or_else(|| {
            let names = self.actions.iter().map(|action| &action.name);
            let nearest = names.min_by_key(|known| strsim::damerau_levenshtein(known, name));
            ActionError::UnknownAction {
                name: name.to_owned(),
                nearest: nearest.cloned().unwrap_or_default(),
            }
        })
    }

    /// Reads a comma list in which each item is one step: an action of this space, or else LLVM pipeline
    /// text, which only an engine can check.
    pub fn pipeline(&self, text: &str) -> Result<Vec<Action>, ActionError> {
        let mut depth = 0i32;
        let items = text.split(|c| {
            depth += i32::from("(<".contains(c)) - i32::from(")>".contains(c));
            c == ',' && depth == 0
        });
        let items =
            items.map(|item| item.split_whitespace().collect::<String>()).filter(|item| !item.is_empty());
        let steps = items.map(|item| match self.index(&item) {
            Ok(index) => self.actions[usize::from(index)].clone(),
            Err(_) => Action::llvm(&item),
        });
        let steps = steps.collect();
        if depth == 0 { Ok(steps) } else { Err(ActionError::Brackets(text.to_owned())) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pipelines(text: &str) -> Vec<String> {
        let steps = Space::named("optclang").unwrap().pipeline(text).unwrap();
        steps.into_iter().map(|action| action.pipeline).collect()
    }

    #[test]
    fn optclang_keeps_its_numbering() {
        let space = Space::named("optclang").unwrap();
        assert_eq!(space.actions.len(), 34);
        for (name, index) in [("pgo-memop-opt", 0), ("gvn-sink", 9), ("constprop", 30), ("lower-expect", 33)]
        {
            assert_eq!(space.index(name).unwrap(), index);
        }
        assert_eq!(space.actions[30].pipeline, CONSTPROP);
        assert!(space.actions.iter().all(|action| action.deterministic == (action.name != "gvn-sink")));
    }

    #[test]
    fn a_misspelt_name_suggests_the_nearest() {
        let error = Space::named("optclang").unwrap().index("mem2rge").unwrap_err();
        assert!(error.to_string().contains("the nearest is `mem2reg`"), "{error}");
    }

    #[test]
    fn a_list_splits_at_top_level_commas_only() {
        assert_eq!(
            pipelines(" gvn, function(instcombine, dce),default<O3>,"),
            ["function(gvn)", "function(instcombine<no-verify-fixpoint>,dce)", "default<O3>"]
        );
        assert!(pipelines("").is_empty());
        assert!(Space::named("optclang").unwrap().pipeline("function(dce").is_err());
    }
}

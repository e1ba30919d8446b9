//! Actions, the spaces that number them, and what the names in a pipeline mean.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::config::MAX_LENGTH;
use crate::pipeline::{self, Form, MAX_ROUNDS, Pass, SyntaxError};
use crate::search::OWN_STEP;

/// The pipeline text of our own constant propagation, which LLVM no longer has.
pub const CONSTPROP: &str = "phasemill-constprop<v1>";

/// The name of our own pass that gives functions the attributes in its parameters.
pub const ATTRIBUTES: &str = "phasemill-attributes";

/// The name of our own pass that sets the processor, and then the features, in its parameters.
pub const TARGETING: &str = "phasemill-target";

/// Each space's name, version and table. A version changes whenever its table does. A name that is in several
/// tables has one pipeline.
const TABLES: [(&str, u32, &str); 4] = [
    ("optclang", 1, include_str!("../spaces/optclang.tsv")),
    ("compilergym", 1, include_str!("../spaces/compilergym.tsv")),
    ("llvm", 1, include_str!("../spaces/llvm.tsv")),
    (
        "speculative",
        1,
        concat!(include_str!("../spaces/llvm.tsv"), include_str!("../spaces/speculative.tsv")),
    ),
];

/// The name of the whole speculative loop, its rounds where none are stated, and the actions that it leaves out
/// where none are chosen.
pub const SPECULATE: &str = "speculate";
const SPECULATE_ROUNDS: u16 = 2;
const NOT_SPECULATED: [&str; 3] = ["inline-med", "inline-max", "cleanup"];

/// Our own passes that run the program.
const PROFILED: [&str; 2] = ["phasemill-prune-cold", "phasemill-specialize-value"];

/// LLVM's passes that can give two results for one input.
const NONDETERMINISTIC: [&str; 1] = ["gvn-sink"];

/// LLVM's passes that by design may change what a correct program does.
const UNFAITHFUL: [&str; 8] = [
    // They drop atomicity, and the clean-ups and handlers of exceptions.
    "lower-atomic",
    "lower-invoke",
    // It removes the markers of coroutines that have not been split yet.
    "coro-cleanup",
    // They hide symbols from other modules, or rename them.
    "internalize",
    "metarenamer",
    "rewrite-symbols",
    // They change how variable arguments are passed, and where thread-local variables live.
    "expand-variadics",
    "lower-emutls",
];

/// LLVM's passes that name the functions they make after blocks. A state has no local names, so these must
/// see none.
const NAMING: [&str; 4] = ["partial-inliner", "loop-extract", "extract-blocks", "iroutliner"];

static SPACES: LazyLock<[Space; 4]> = LazyLock::new(|| {
    TABLES.map(|(name, version, table)| {
        let rows =
            csv::ReaderBuilder::new().delimiter(b'\t').from_reader(table.as_bytes()).into_deserialize();
        let actions = rows.map(|row| {
            let (name, text, family): (_, String, _) = row.expect("the bundled spaces are well formed");
            Action { name, family, ..Action::llvm(&text) }
        });
        Space { name: name.to_owned(), version, actions: actions.collect() }
    })
});

/// A named transformation of a module.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Action {
    pub name: String,
    /// In the pipeline language. Its passes are LLVM's or our own, and never the names of other actions.
    pub pipeline: String,
    /// False if two applications to one state can give two different states.
    pub deterministic: bool,
    /// False if it may change what a correct program does.
    pub preserves_behaviour: bool,
    /// Actions of one family tend to lead to the same code, and those of none seldom change any. It only
    /// decides which episodes share a job. Families that leave more code to work on have lower numbers, so
    /// that long jobs start first. `store.agent_sides` knows these numbers too.
    pub family: Option<u8>,
    /// Attributes that every defined function gets first.
    #[serde(default)]
    pub attributes: Vec<String>,
}

impl Pass {
    /// Whether stock LLVM has it.
    pub fn is_stock(&self) -> bool {
        !self.name.starts_with("phasemill-")
    }

    pub fn reads_local_names(&self) -> bool {
        self.has_any(&NAMING)
    }

    /// Rewrites the spellings on which LLVM aborts. `parent` names the brackets that the pass is in.
    fn working(mut self, parent: &str) -> Self {
        let needs_memory = |pass: &Self| matches!(&*pass.name, "licm" | "lnicm");
        let inside =
            |name: &str, pass| Self { name: name.to_owned(), parameters: None, nested: Some(vec![pass]) };
        if self.name == "loop" && self.nested.iter().flatten().any(needs_memory) {
            self.name = "loop-mssa".to_owned();
        }
        self.nested =
            self.nested.map(|nested| nested.into_iter().map(|pass| pass.working(&self.name)).collect());
        match &self.parameters {
            // Without the option, instcombine aborts whenever its iterations do not reach a fixpoint.
            stated
                if self.name == "instcombine"
                    && !stated.iter().any(|all| all.contains("verify-fixpoint")) =>
            {
                let rest = stated.iter().filter(|all| !all.is_empty()).map(|all| format!(";{all}"));
                Self { parameters: Some(format!("no-verify-fixpoint{}", String::from_iter(rest))), ..self }
            }
            _ if !needs_memory(&self) || parent == "loop-mssa" => self,
            _ if parent == "function" => inside("loop-mssa", self),
            _ => inside("function", inside("loop-mssa", self)),
        }
    }
}

impl Action {
    /// `forms` name no actions.
    pub fn new(name: String, forms: &[Form]) -> Self {
        let passes: Vec<_> = forms.iter().flat_map(Form::walk).filter_map(Form::as_pass).collect();
        Self {
            name,
            pipeline: pipeline::print(forms),
            deterministic: !passes.iter().any(|pass| pass.has_any(&NONDETERMINISTIC)),
            preserves_behaviour: !passes.iter().any(|pass| pass.has_any(&UNFAITHFUL)),
            family: None,
            attributes: Vec::new(),
        }
    }

    /// Pipeline text of our own, which is well formed and names no actions.
    pub fn llvm(text: &str) -> Self {
        Self::new(text.to_owned(), &pipeline::parse(text).expect("our own pipelines are well formed"))
    }

    /// All that it does, its attributes included.
    pub fn forms(&self) -> Result<Vec<Form>, SyntaxError> {
        match &self.attributes[..] {
            [] => pipeline::parse(&self.pipeline),
            attributes => {
                pipeline::parse(&format!("{ATTRIBUTES}<{}>,{}", attributes.join(";"), self.pipeline))
            }
        }
    }

    /// The forms of one action after another.
    pub fn all_forms(actions: &[Self]) -> Result<Vec<Form>, SyntaxError> {
        Ok(actions.iter().map(Self::forms).collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn needs_profile(&self) -> bool {
        PROFILED.iter().any(|pass| self.pipeline.contains(pass))
    }

    /// Text that means this action in any bundled space, as one step or several.
    pub fn portable(&self) -> String {
        let bundled = SPACES[0].pipeline(&self.name);
        match bundled.as_deref() {
            Ok([same]) if same.forms() == self.forms() => self.name.clone(),
            _ => self.forms().map_or_else(|_| self.pipeline.clone(), pipeline::print),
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
    #[error("there is no action space `{0}`; use {spaces}, or a .toml file", spaces = TABLES.map(|space| space.0).join(", "))]
    UnknownSpace(String),
    #[error("there is no action `{name}`; the nearest is `{nearest}` (`phasemill actions` lists them)")]
    UnknownAction { name: String, nearest: String },
    #[error("a pipeline has at most {MAX_LENGTH} steps")]
    TooLong,
    #[error(
        "`{SPECULATE}` takes a number of rounds from 1 to {MAX_ROUNDS}, as in `{SPECULATE}<3>(prune-cold,prune)`"
    )]
    Rounds,
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
}

/// The one of `known` that `name` is likeliest to be a slip for.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> &'a str {
    let name: String = name.chars().take(200).collect();
    known
        .into_iter()
        .min_by_key(|known| strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase()))
        .unwrap_or_default()
}

impl Space {
    pub fn named(name: &str) -> Result<Self, ActionError> {
        let space = SPACES.iter().find(|space| space.name == name);
        space.cloned().ok_or_else(|| ActionError::UnknownSpace(name.to_owned()))
    }

    pub fn number(&self, name: &str) -> Option<u16> {
        self.actions.iter().position(|action| action.name == name).map(|index| index as u16)
    }

    /// Like [`Self::number`], for a name that a user has typed.
    pub fn index(&self, name: &str) -> Result<u16, ActionError> {
        self.number(name).ok_or_else(|| {
            let nearest = nearest(name, self.actions.iter().map(|action| &*action.name)).to_owned();
            ActionError::UnknownAction { name: name.to_owned(), nearest }
        })
    }

    /// The actions that a pipeline may name: this space's own, and then those of the bundled spaces.
    pub fn vocabulary(&self) -> impl Iterator<Item = &Action> {
        [self].into_iter().chain(&*SPACES).flat_map(|space| &space.actions)
    }

    fn find(&self, name: &str) -> Option<&Action> {
        self.vocabulary().find(|action| action.name == name)
    }

    /// What `speculate<rounds>(actions)` stands for.
    fn speculate(pass: &Pass) -> Result<Vec<Form>, ActionError> {
        let rounds = pass.parameters.as_deref().map_or(Ok(SPECULATE_ROUNDS), str::parse);
        let rounds =
            rounds.ok().filter(|rounds| (1..=MAX_ROUNDS).contains(rounds)).ok_or(ActionError::Rounds)?;
        let [.., llvm, speculative] = &*SPACES;
        let names = speculative.actions[llvm.actions.len()..].iter().map(|action| &*action.name);
        let usual = || pipeline::print(names.filter(|name| !NOT_SPECULATED.contains(name)));
        let round = pass.nested.as_ref().map_or_else(usual, pipeline::print) + ",cleanup";
        Ok(pipeline::parse(&format!("repeat({rounds},{round}),phasemill-drop-fallbacks<v1>,{round}"))?)
    }

    /// Replaces the names of actions by their pipelines, and adds those actions to `named`.
    fn resolve<'a>(&'a self, forms: &[Form], named: &mut Vec<&'a Action>) -> Result<Vec<Form>, ActionError> {
        let mut resolved = Vec::new();
        for form in forms {
            let body = self.resolve(form.body(), named)?;
            match form {
                Form::Pass(pass) => match self.find(&pass.to_string()) {
                    Some(action) => {
                        resolved.extend(action.forms()?);
                        named.push(action);
                    }
                    None if pass.name == SPECULATE => {
                        resolved.extend(self.resolve(&Self::speculate(pass)?, named)?);
                        // Loops within loops would double the text at each level.
                        if named.len() > MAX_LENGTH.into() {
                            return Err(ActionError::TooLong);
                        }
                    }
                    None => resolved.push(Form::Pass(pass.clone().working(""))),
                },
                &Form::Repeat { rounds, .. } => resolved.push(Form::Repeat { rounds, body }),
                &Form::Fixpoint { bound, .. } => resolved.push(Form::Fixpoint { bound, body }),
                Form::Only { function, .. } => resolved.push(Form::Only { function: function.clone(), body }),
            }
        }
        Ok(resolved)
    }

    /// One action that does all of `forms`. It is named by their text.
    pub fn action(&self, forms: &[Form]) -> Result<Action, ActionError> {
        let (name, mut named) = (pipeline::print(forms), Vec::new());
        if let Some(action) = self.find(&name) {
            return Ok(action.clone());
        }
        let mut action = Action::new(name, &self.resolve(forms, &mut named)?);
        action.deterministic &= named.iter().all(|action| action.deterministic);
        action.preserves_behaviour &= named.iter().all(|action| action.preserves_behaviour);
        // Names may have stood for more text, or more brackets, than can be read back.
        action.forms()?;
        Ok(action)
    }

    /// The name of an action in a stored sequence, which may be one of a program's own steps.
    pub fn brief(&self, number: usize) -> &str {
        self.actions.get(number).map_or(OWN_STEP, |action| &action.name)
    }

    /// This space, and then an action for each of `pipelines`.
    pub fn with(&self, pipelines: &[String]) -> Result<Self, ActionError> {
        let mut space = self.clone();
        for text in pipelines {
            space.actions.push(self.action(&pipeline::parse(text)?)?);
        }
        Ok(space)
    }

    /// Reads a pipeline, in which each outermost item is one step. What is not an action's name is taken for
    /// LLVM pipeline text, which only an engine can check.
    pub fn pipeline(&self, text: &str) -> Result<Vec<Action>, ActionError> {
        let forms = pipeline::parse(text)?;
        if forms.len() > MAX_LENGTH.into() {
            return Err(ActionError::TooLong);
        }
        forms.chunks(1).map(|form| self.action(form)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn steps(text: &str) -> Vec<Action> {
        Space::named("optclang").unwrap().pipeline(text).unwrap()
    }

    fn pipelines(text: &str) -> Vec<String> {
        steps(text).into_iter().map(|action| action.pipeline).collect()
    }

    #[test]
    fn the_spaces_keep_their_numbering() {
        for (space, length, places) in [
            (
                "optclang",
                34,
                [("pgo-memop-opt", 0), ("gvn-sink", 9), ("constprop", 30), ("lower-expect", 33)],
            ),
            ("compilergym", 124, [("adce", 1), ("instcombine", 53), ("mem2reg", 103), ("mergereturn", 123)]),
            ("llvm", 143, [("adce", 0), ("gvn", 21), ("licm", 99), ("lto<Oz>", 142)]),
            ("speculative", 158, [("adce", 0), ("lto<Oz>", 142), ("prune-cold", 143), ("cleanup", 157)]),
        ] {
            let space = Space::named(space).unwrap();
            assert_eq!(space.actions.len(), length);
            places.into_iter().for_each(|(name, index)| assert_eq!(space.index(name).unwrap(), index));
        }
    }

    #[test]
    fn a_name_means_the_same_in_every_space() {
        for action in SPACES.iter().flat_map(|space| &space.actions) {
            assert_eq!(steps(&action.name), std::slice::from_ref(action));
            assert_eq!(pipelines(&action.pipeline), [&*action.pipeline]);
        }
    }

    #[test]
    fn marks_follow_a_pass_into_any_form() {
        let marks = |text| steps(text).into_iter().map(|step| (step.deterministic, step.preserves_behaviour));
        assert!(marks("gvn-sink function(dce,gvn-sink) repeat(2,only(f,gvn-sink))").eq([(false, true); 3]));
        assert!(marks("lower-invoke fixpoint(lower-atomic) module(internalize)").eq([(true, false); 3]));
        assert!(marks("gvn default<O3> only(gvn-sink,sink)").eq([(true, true); 3]));
    }

    #[test]
    fn a_misspelt_name_suggests_the_nearest() {
        let error = Space::named("optclang").unwrap().index("mem2rge").unwrap_err();
        assert!(error.to_string().contains("the nearest is `mem2reg`"), "{error}");
    }

    #[test]
    fn each_outermost_item_is_a_step() {
        assert_eq!(
            pipelines(" gvn, function(instcombine, dce),default<O3>,repeat(2,constprop,inline),"),
            [
                "function(gvn)",
                "function(instcombine<no-verify-fixpoint>,dce)",
                "default<O3>",
                "repeat(2,phasemill-constprop<v1>,cgscc(inline))"
            ]
        );
        assert!(pipelines("").is_empty());
    }

    #[test]
    fn the_speculative_loop_has_its_rounds_and_one_more() {
        let written = |text| pipelines(text).join(",");
        assert_eq!(
            written("speculate<3>(prune-true,gvn)"),
            written("repeat(3,prune-true,gvn,cleanup) phasemill-drop-fallbacks<v1> prune-true gvn cleanup")
        );
        let usual = written("speculate");
        assert!(usual.starts_with("repeat(2,") && usual.contains(&written("inline-small")), "{usual}");
        assert!(!usual.contains(&written("inline-med")) && !usual.contains(&written("inline-max")));
        let space = Space::named("llvm").unwrap();
        assert_matches!(space.pipeline("speculate<0>"), Err(ActionError::Rounds));
        assert!(space.pipeline(&("speculate(".repeat(30) + "dce" + &")".repeat(30))).is_err());
    }

    #[test]
    fn spellings_that_abort_become_those_that_work() {
        assert_eq!(
            pipelines("instcombine<max-iterations=2> loop(licm,indvars) function(licm) cgscc(lnicm)"),
            [
                "instcombine<no-verify-fixpoint;max-iterations=2>",
                "loop-mssa(licm,indvars)",
                "function(loop-mssa(licm))",
                "cgscc(function(loop-mssa(lnicm)))"
            ]
        );
        assert_eq!(pipelines("instcombine<verify-fixpoint>"), ["instcombine<verify-fixpoint>"]);
    }
}

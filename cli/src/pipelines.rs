//! Reads the pipelines and action spaces that users write, and has LLVM check them before any work starts.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};
use phasemill_schema::action::{Action, ActionError, Space, nearest};
use phasemill_schema::pipeline::{self, Form, KEYWORDS, Pass};
use phasemill_worker::{Engine, Refusal};
use serde::Deserialize;

use crate::output::Table;

/// Actions are stored by number, as `smallint`.
const MAX_ACTIONS: usize = i16::MAX as usize;

#[derive(clap::Args)]
pub struct Steps {
    /// The pipeline to apply, such as 'sroa,fixpoint(instcombine,simplifycfg),only(main,gvn)'
    #[arg(
        long,
        default_value = "",
        hide_default_value = true,
        allow_hyphen_values = true,
        value_name = "PIPELINE"
    )]
    pub passes: String,
    /// Print a command line that gives the same state: with opt-22 if it can, and else with `phasemill eval`
    #[arg(long)]
    pub command: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SpaceFile {
    name: Option<String>,
    version: Option<u32>,
    /// A bundled space, whose actions come first.
    extends: Option<String>,
    #[serde(default)]
    actions: Vec<String>,
    #[serde(default)]
    action: Vec<Definition>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Definition {
    name: String,
    pipeline: Option<String>,
    deterministic: Option<bool>,
    #[serde(alias = "preserves_behavior")]
    preserves_behaviour: Option<bool>,
}

/// Turns LLVM's complaint about `action` into one that helps.
fn explain(space: &Space, action: &Action, complaint: &str) -> anyhow::Error {
    // LLVM says "unknown pass name 'x'", "unknown function pass 'x'" or "invalid use of 'x' pass as ...".
    let unknown = complaint.starts_with("unknown") || complaint.starts_with("invalid use");
    let Some(name) = complaint.split('\'').nth(1).filter(|_| unknown) else {
        return anyhow!("cannot use `{:.200}`: {}", action.name, complaint.trim());
    };
    let names = space.vocabulary().map(|action| &*action.name);
    match nearest(name, names.chain(KEYWORDS)) {
        same if same == name => {
            anyhow!("`{name}` cannot stand inside those brackets, in `{:.200}`", action.name)
        }
        other => ActionError::UnknownAction { name: name.to_owned(), nearest: other.to_owned() }.into(),
    }
}

/// Has LLVM check whatever in `actions` is not a known action of `space`.
pub async fn check(space: &Space, actions: &[Action], engine: &mut Engine) -> anyhow::Result<()> {
    let mut known: HashSet<_> = space.vocabulary().map(|action| &action.pipeline).collect();
    for action in actions.iter().filter(|action| known.insert(&action.pipeline)) {
        if let Err(error) = engine.check(action).await {
            return Err(explain(space, action, &error.downcast::<Refusal>()?.0));
        }
    }
    Ok(())
}

/// The steps of a pipeline.
pub async fn read(space: &Space, text: &str, engine: &mut Engine) -> anyhow::Result<Vec<Action>> {
    let actions = space.pipeline(text)?;
    check(space, &actions, engine).await?;
    Ok(actions)
}

impl Definition {
    async fn action(self, base: &Space, engine: &mut Engine) -> anyhow::Result<Action> {
        let name = self.name.trim().to_owned();
        let forms = pipeline::parse(self.pipeline.as_ref().unwrap_or(&name))?;
        let mut action = base.action(&forms)?;
        check(base, std::slice::from_ref(&action), engine).await?;
        if self.pipeline.is_some() {
            // A pipeline has to be able to name it.
            let read = pipeline::parse(&name).unwrap_or_default();
            let is_word = matches!(&read[..], [Form::Pass(pass @ Pass { nested: None, .. })] if pass.to_string() == name);
            ensure!(
                is_word,
                "a name is one word of letters, digits, `-`, `_` and `.`, other than {}",
                KEYWORDS.join(", ")
            );
            action.name = name;
        }
        ensure!(!action.name.is_empty(), "it is empty");
        for (key, stated, known) in [
            ("deterministic", self.deterministic, &mut action.deterministic),
            ("preserves_behaviour", self.preserves_behaviour, &mut action.preserves_behaviour),
        ] {
            ensure!(
                *known || stated != Some(true),
                "`{key}` cannot be true, since it is false for one of its passes"
            );
            *known = stated.unwrap_or(*known);
        }
        Ok(action)
    }
}

async fn space_from(path: &Path, engine: &mut Engine) -> anyhow::Result<Space> {
    let file: SpaceFile = toml::from_str(&phasemill_corpus::read_text(path)?)?;
    let name = file.name.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into());
    ensure!(!name.trim().is_empty() && !name.contains(char::is_control), "`name` takes one line of text");
    let inherited = file.extends.map(|base| Space::named(base.trim())).transpose()?;
    let mut space = Space { name, version: file.version.unwrap_or(1), actions: Vec::new() };
    let base = space.clone();
    space.actions.extend(inherited.into_iter().flat_map(|base| base.actions));

    let count = space.actions.len() + file.actions.len() + file.action.len();
    ensure!(
        (1..=MAX_ACTIONS).contains(&count),
        "a space has from 1 to {MAX_ACTIONS} actions, and this has {count}"
    );
    let listed = file.actions.into_iter();
    let listed = listed.map(|name| Definition {
        name,
        pipeline: None,
        deterministic: None,
        preserves_behaviour: None,
    });
    let mut names: HashSet<_> = space.actions.iter().map(|action| action.name.clone()).collect();
    for definition in listed.chain(file.action) {
        let place = format!("the action `{:.200}`", definition.name);
        let action = definition.action(&base, engine).await.context(place)?;
        if !names.insert(action.name.clone()) {
            bail!("it has two actions called `{}`", action.name);
        }
        space.actions.push(action);
    }
    Ok(space)
}

/// A bundled space, or the one in a TOML file.
pub async fn space(name: &str, engine: &mut Engine) -> anyhow::Result<Space> {
    let path = Path::new(name);
    match Space::named(name) {
        Err(_) if path.is_file() || path.extension().is_some() => {
            space_from(path, engine).await.with_context(|| format!("cannot use the space in {name}"))
        }
        bundled => Ok(bundled?),
    }
}

/// The command `actions`.
pub async fn list(name: &str) -> anyhow::Result<()> {
    let mut engine = Engine::default();
    let actions = space(name, &mut engine).await?.actions;
    engine.stop().await;
    let rows = actions.into_iter().enumerate().map(|(index, action)| {
        let Action { name, pipeline, deterministic, preserves_behaviour, .. } = action;
        [index.to_string(), name, pipeline, deterministic.to_string(), preserves_behaviour.to_string()]
    });
    Table::print(["index", "name", "pipeline", "deterministic", "preserves_behaviour"], rows)
}

/// Refuses an `only` that names no function of the module that `text` prints. Passes name the functions that
/// they make after the original, with a dot and a suffix.
pub fn check_functions(names: &[String], text: &[u8]) -> anyhow::Result<()> {
    let text = String::from_utf8_lossy(text);
    let defined = text.lines().filter_map(|line| match line.strip_prefix("define ")?.split_once('@')?.1 {
        rest if rest.starts_with('"') => rest.split('"').nth(1),
        rest => rest.split('(').next(),
    });
    let defined: Vec<_> = defined.collect();
    let exists = |name: &&String| {
        let rests = defined.iter().filter_map(|function| name.strip_prefix(function));
        rests.into_iter().any(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    match names.iter().find(|name| !exists(name)) {
        Some(name) => {
            bail!("the program defines no function `{name}`; the nearest is `{}`", nearest(name, defined))
        }
        None => Ok(()),
    }
}

/// The functions that `only` forms in `actions` name.
pub fn named_functions<'a>(actions: impl IntoIterator<Item = &'a Action>) -> Vec<String> {
    let forms: Vec<_> = actions.into_iter().flat_map(Action::forms).flatten().collect();
    let names = forms.iter().flat_map(Form::walk).filter_map(|form| match form {
        Form::Only { function, .. } => Some(function.clone()),
        _ => None,
    });
    names.collect()
}

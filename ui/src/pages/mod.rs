//! One module for each page, and the look-ups that they share.

mod code;
pub mod episode;
pub mod findings;
mod heat;
pub mod program;
mod progress;
pub mod run;
pub mod runs;

use std::sync::Arc;

use axum::extract::State;
use phasemill_schema::config::RunConfig;
use phasemill_services::store::{ProgramResult, RunOverview, Store};

use crate::App;
use crate::layout::{Answer, Problem};
use crate::link::Link;

type Given = State<Arc<App>>;

/// The rows of a list on one page.
const ROWS: usize = 50;

/// Postgres has no text with a NUL in it, and would take one for an error.
fn storable(name: &str) -> String {
    name.replace('\0', "\u{fffd}")
}

pub struct Run {
    overview: RunOverview,
    config: RunConfig,
}

impl Run {
    async fn find(store: &Store, name: &str) -> Answer<Self> {
        let missing = || Problem::Missing(format!("There is no run called “{name}”."));
        let overview = store.overview(&storable(name)).await?.ok_or_else(missing)?;
        Ok(Self { config: store.config(overview.key).await?, overview })
    }

    async fn program(&self, store: &Store, name: &str) -> Answer<ProgramResult> {
        let found = store.results(self.overview.key, Some(&storable(name)), 1).await?.pop();
        let missing = || Problem::Missing(format!("The run has no program called “{name}”."));
        found.filter(|program| program.name == name).ok_or_else(missing)
    }

    fn action_names<'a>(&'a self, numbers: &'a [i16]) -> impl ExactSizeIterator<Item = &'a str> {
        numbers.iter().map(|number| self.config.space.brief(*number as usize))
    }

    fn link(&self, path: &str, program: &str) -> Link {
        Link::program(path, &self.overview.name, program)
    }

    /// The page of a program's best episode, or of its winner in a tuning.
    fn best(&self, program: &ProgramResult) -> Option<Link> {
        let is_known = program.best_episode.is_some() || program.winner().is_some();
        is_known.then(|| self.link("/episode", &program.name).with_any("episode", program.best_episode))
    }

    /// The pages above those about one of its programs.
    fn trail(&self) -> Vec<(String, Link)> {
        vec![("Runs".to_owned(), Link::to("/")), (self.overview.name.clone(), Link::run(&self.overview.name))]
    }

    fn again(&self) -> Option<u32> {
        progress::is_live(&self.overview).then_some(3000)
    }
}

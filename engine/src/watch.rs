//! The engine's side of [`phasemill_schema::activity`]: it says what it is about to try.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::fs::File;

use anyhow::Context;
use memmap2::MmapMut;
use phasemill_schema::activity::{ACTIVITY_FILE, Activity, Attempt, Stage};
use phasemill_schema::engine::Fatal;
use phasemill_schema::id::StateId;
use phasemill_schema::outcome::Failure;

pub struct Watch {
    shared: RefCell<MmapMut>,
    pub fatal: Fatal,
}

impl Watch {
    pub fn open() -> anyhow::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .open(ACTIVITY_FILE)
            .context("opening the activity file")?;
        // SAFETY: the supervisor only reads the file, and never shortens it.
        let shared = unsafe { MmapMut::map_mut(&file) }?;
        Ok(Self { shared: shared.into(), fatal: Fatal::new() })
    }

    /// For a process that has no supervisor.
    pub fn unwatched() -> Self {
        let shared = MmapMut::map_anon(size_of::<Activity>()).expect("there is memory for one page");
        Self { shared: shared.into(), fatal: Fatal::new() }
    }

    /// Announces work whose state is not at hand, and restarts the supervisor's clock.
    pub fn note(&self, stage: Stage, action: u16) {
        self.announce(Attempt { stage, state: StateId::default(), action });
    }

    fn announce(&self, attempt: Attempt) {
        bytemuck::from_bytes_mut::<Activity>(&mut self.shared.borrow_mut()).begin(attempt);
    }

    /// Does `work`, unless it is known to end the process.
    pub fn attempt<T>(
        &self,
        attempt: Attempt,
        work: impl FnOnce() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        if let Some((_, failure)) = self.fatal.iter().find(|(fatal, _)| *fatal == attempt) {
            return Err(failure.clone().into());
        }
        self.announce(attempt);
        let result = work();
        self.note(Stage::Other, 0);
        result
    }
}

/// Tells a step's failure, which is a result, from an error of the machine, which is not.
pub fn verdict<T>(result: anyhow::Result<T>) -> anyhow::Result<Result<T, Failure>> {
    result.map(Ok).or_else(|error| error.downcast().map(Err))
}

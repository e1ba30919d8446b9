//! Keeps runners from one program for the next, since starting one costs as much as many short runs.
//!
//! That is safe because a program only ever runs in a runner's child. What outlasts the child is the shared
//! memory, the streams and the scratch folder, and those are wiped.

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};

use phasemill_schema::config::Limits;
use phasemill_schema::program::Inputs;

use super::engine::with_files;
use super::runner::{KEPT_BYTES, Runner};

/// An import holds two runners at once, beside the one that the last job may have left.
const MOST_IDLE: usize = 3;

/// All that a runner is set up with.
type Setup = (Inputs, Limits);

struct Kept {
    runner: Runner,
    /// `None` if the inputs are too large to keep.
    setup: Option<Setup>,
    /// The number of its latest lease.
    lease: u64,
}

#[derive(Default)]
struct Pool {
    /// The longest idle is first. The supervisor removes the folders of those that are left at the end.
    idle: Vec<Kept>,
    leases: u64,
}

thread_local!(static POOL: RefCell<Pool> = RefCell::default());

/// The use of a runner that is as good as new. Two leases in a row never get the same one, so what differs
/// between workers, such as the libraries' addresses, differs between them too.
pub struct Lease(Option<Kept>);

impl Lease {
    pub fn new(inputs: &Inputs, limits: Limits) -> anyhow::Result<Self> {
        let bytes: usize = inputs.files.values().chain([&inputs.stdin]).map(|content| content.len()).sum();
        let setup = (bytes <= KEPT_BYTES).then(|| (Inputs { args: Vec::new(), ..inputs.clone() }, limits));
        let (kept, lease) = POOL.with_borrow_mut(|Pool { idle, leases }| {
            let kept = idle.extract_if(.., |kept| kept.setup == setup && kept.lease != *leases).next();
            *leases += 1;
            (kept, *leases)
        });
        let runner = kept.and_then(|Kept { mut runner, .. }| runner.is_alive().then_some(runner));
        let runner = runner.map_or_else(|| Runner::new(inputs, limits), Ok)?;
        Ok(Self(Some(Kept { runner, setup, lease })))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = with_files(|| {
            let Some(mut kept) = self.0.take().filter(|kept| kept.setup.is_some()) else { return Ok(()) };
            kept.runner.wipe()?;
            POOL.with_borrow_mut(|Pool { idle, .. }| {
                idle.push(kept);
                idle.drain(..idle.len().saturating_sub(MOST_IDLE));
            });
            Ok(())
        });
    }
}

impl Deref for Lease {
    type Target = Runner;

    fn deref(&self) -> &Runner {
        &self.0.as_ref().expect("only `drop` takes it").runner
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Runner {
        &mut self.0.as_mut().expect("only `drop` takes it").runner
    }
}

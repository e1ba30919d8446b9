//! The main loop of an engine child. [`phasemill_schema::engine`] describes the conversation.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Context;
use phasemill_schema::action::Action;
use phasemill_schema::activity::Stage;
use phasemill_schema::config::Measure;
use phasemill_schema::engine::{Evaluation, Replay, Request, Response, Route, Slot};
use phasemill_schema::program::Program;
use phasemill_schema::search::{Ordered, Ordering};
use phasemill_schema::wire;
use rustc_hash::FxHashMap;

use crate::functions::{Functions, Orders, unless_inexact};
use crate::import;
use crate::llvm::Names;
use crate::modules::Modules;
use crate::trial;
use crate::watch::{Watch, verdict};

/// What is remembered of one program between jobs, for as long as they ask for the same work.
struct Session {
    actions: Vec<Action>,
    measure: Measure,
    /// The inner `None` means that the fast path cannot serve this program.
    functions: Option<Option<Functions>>,
    modules: Option<Modules>,
}

struct Open {
    program: Arc<Program>,
    /// The latest is last. Probing needs a second one beside the run's own.
    sessions: Vec<Session>,
    orders: Option<Orders>,
}

struct Server {
    output: File,
    watch: Watch,
    slots: FxHashMap<Slot, Open>,
}

fn send(mut output: &File, response: &Response) -> io::Result<()> {
    let bytes = wire::encode(response);
    output.write_all(&[&(bytes.len() as u32).to_le_bytes(), &bytes[..]].concat())
}

impl Server {
    fn evaluate(
        &mut self,
        slot: Slot,
        Evaluation { route, actions, episodes, measure, fatal }: Evaluation,
    ) -> anyhow::Result<()> {
        self.watch.fatal = fatal;
        let Open { program, sessions, .. } = self.slots.get_mut(&slot).context("no program is open")?;
        // An error leaves no session behind, since it may have struck in the middle of a change.
        let kept = sessions
            .extract_if(.., |session| session.actions == actions && session.measure == measure)
            .next();
        sessions.drain(..sessions.len().saturating_sub(1));
        let mut session = kept.unwrap_or(Session { actions, measure, functions: None, modules: None });
        match route {
            Route::Functions => {
                let functions = match &mut session.functions {
                    Some(functions) => functions,
                    vacant => vacant.insert(Functions::new(
                        &self.watch,
                        program,
                        &session.actions,
                        &session.measure,
                    )?),
                };
                match functions
                    .as_mut()
                    .map(|functions| functions.evaluate(&self.watch, &episodes))
                    .transpose()?
                    .flatten()
                {
                    Some(report) => send(&self.output, &Response::Partial(report))?,
                    None => *functions = None,
                }
                session.functions.take_if(|functions| functions.as_ref().is_some_and(Functions::is_spent));
            }
            Route::Modules | Route::Ends => {
                let modules = match &mut session.modules {
                    Some(modules) => modules,
                    vacant => {
                        vacant.insert(Modules::new(program.clone(), session.measure.clone(), Names::Discard)?)
                    }
                };
                for episode in &episodes {
                    let report = modules.episode(&self.watch, &session.actions, episode, route)?;
                    send(&self.output, &Response::Partial(report))?;
                }
            }
        }
        sessions.push(session);
        Ok(())
    }

    fn replay(&mut self, slot: Slot, replay: &Replay) -> anyhow::Result<Response> {
        self.watch.fatal = replay.fatal.clone();
        let Open { program, .. } = self.slots.get(&slot).context("no program is open")?;
        let names = if replay.emit.is_some() { Names::Keep } else { Names::Discard };
        let mut modules = Modules::new(program.clone(), replay.measure.clone(), names)?;
        Ok(Response::Replayed(verdict(modules.replay(&self.watch, replay))?.map(Box::new)))
    }

    fn order(&mut self, slot: Slot, ordering: &Ordering) -> anyhow::Result<Option<Ordered>> {
        let Open { program, orders: kept, .. } = self.slots.get_mut(&slot).context("no program is open")?;
        let orders =
            kept.take().map_or_else(|| Orders::new(&self.watch, program, ordering), |kept| Ok(Some(kept)));
        let Some(mut orders) = unless_inexact(orders)?.flatten() else { return Ok(None) };
        let ordered = unless_inexact(orders.take_turn(&self.watch))?;
        *kept = ordered.is_some().then_some(orders);
        Ok(ordered)
    }

    fn answer(&mut self, request: Request) -> anyhow::Result<Response> {
        self.watch.note(Stage::Other, 0);
        match request {
            Request::Load(files, architecture) => {
                return import::load(&files, architecture).map(Response::Loaded);
            }
            Request::Split(bitcode) => return import::split(&self.watch, &bitcode).map(Response::Split),
            Request::Trial { bitcode, inputs, expected, limits, patient } => {
                return trial::reference(&bitcode, &inputs, &expected, limits, patient).map(Response::Tried);
            }
            Request::Replay(slot, replay) => return self.replay(slot, &replay),
            Request::Order(slot, ordering) => return self.order(slot, &ordering).map(Response::Ordered),
            Request::Check(action) => crate::transform::check(&action)?,
            Request::Open(slot, program) => {
                _ = self.slots.insert(slot, Open { program, sessions: Vec::new(), orders: None })
            }
            Request::Evaluate(slot, evaluation) => self.evaluate(slot, evaluation)?,
        }
        Ok(Response::Done)
    }
}

/// Answers requests until standard input ends. The working folder is this process's own to write in.
pub fn serve() -> anyhow::Result<()> {
    // Only the supervisor can stop a pass that never ends.
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
    // Some passes print, so the conversation moves off standard output.
    let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    nix::unistd::dup2_stdout(io::stderr())?;
    let mut server = Server { output, watch: Watch::open()?, slots: FxHashMap::default() };
    crate::sandbox::confine_engine()?;
    let mut length = [0; 4];
    while io::stdin().read_exact(&mut length).is_ok() {
        let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
        io::stdin().read_exact(&mut bytes)?;
        let response = server.answer(wire::decode(&bytes)?);
        send(&server.output, &response.unwrap_or_else(|error| Response::Refused(format!("{error:#}"))))?;
    }
    Ok(())
}

//! A cluster that is kept busy with the same run over and over, and checks each one as it finishes.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::fault::Fault;
use super::tally::{Rows, Tally};
use crate::harness::{Node, Servers, assert_contains, eventually};

/// One program of several jobs, which share states, and many of one job each. A run is deleted once it has been
/// checked, so the next has nothing to take over.
const RUN: &str = "run copies large --name trial --episodes 8 --length 5 --without gvn-sink --detach";
const COPIES: usize = 80;

/// Slows each commit, so that a run lasts on little CPU, and many faults meet an open transaction.
const BRAKE: &str = "
    CREATE FUNCTION brake() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.1); RETURN NULL; END';
    CREATE TRIGGER brake AFTER INSERT ON store.episode EXECUTE FUNCTION brake()";

pub struct Trial {
    pub workers: [Node; 2],
    /// The first has been there longest.
    pub coordinators: Vec<Node>,
    pub servers: Servers,
    pub random: Xoshiro256PlusPlus,
    /// Messages that have passed through the queue.
    pub messages: Vec<Vec<u8>>,
    expected: Rows,
    tally: Tally,
    /// Whether another run follows when this one has finished.
    repeats: bool,
}

impl Trial {
    pub fn start(seed: u64) -> Self {
        let servers = Servers::start();
        let workers = [(); 2].map(|()| Node::start(&servers, "worker --workers 1"));
        let coordinators = vec![Node::start(&servers, "coordinator")];
        servers.home.add_copies(COPIES);
        servers.home.ok("corpus add builtin/max-flow --name large");
        servers.home.ok(RUN);
        servers.home.ok("wait trial");
        let expected = Rows::read(&servers.database, "trial");
        servers.database.column(BRAKE);
        let (random, messages, tally) =
            (Xoshiro256PlusPlus::seed_from_u64(seed), Vec::new(), Tally::default());
        let trial = Self { workers, coordinators, servers, random, messages, expected, tally, repeats: true };
        trial.start_again(RUN);
        trial
    }

    fn start_again(&self, run: &str) {
        self.servers.home.ok("delete trial");
        self.servers.home.ok(run);
    }

    /// Does what an orchestrator would, and no more: a process that could not start for want of a server is
    /// started again. Says whether the run has finished.
    fn look(&mut self) -> bool {
        for node in self.workers.iter_mut().chain(&mut self.coordinators) {
            if !node.is_running() {
                node.replace();
            }
        }
        let status = self.servers.database.column("SELECT concat_ws(': ', status, error) FROM runs").concat();
        assert!(status == "running" || status == "finished", "the run is {status}");
        status == "finished"
    }

    fn check(&mut self) {
        self.tally.add(&self.expected, &Rows::read(&self.servers.database, "trial"));
        assert_eq!(self.servers.database.number("SELECT count(*) FROM store.job"), 0);
    }

    /// Waits for something that takes work to bring about.
    #[track_caller]
    pub fn until<T>(&mut self, what: &str, mut look: impl FnMut(&mut Self) -> Option<T>) -> T {
        eventually(what, || {
            if self.look() && self.repeats {
                self.check();
                self.start_again(RUN);
            }
            look(self)
        })
    }

    /// Waits for a line with `text` past the first `seen` bytes of the log.
    #[track_caller]
    pub fn until_logged(&mut self, text: &str, seen: usize) {
        self.until(text, |trial| trial.servers.log()[seen..].contains(text).then_some(()));
    }

    /// Inflicts `faults` on a busy cluster. Returns the time from the last of them until every job then in flight
    /// has been stored, and new work too. What is frozen stays so until then.
    pub fn endure(&mut self, faults: &[Fault]) -> Duration {
        let busy =
            "(SELECT count(worker) = 2 FROM store.job) AND (SELECT episodes_done < episodes * 0.7 FROM runs)";
        self.until("both workers are busy", |trial| trial.servers.database.holds(busy).then_some(()));
        let seen = self.servers.log().len();
        eprintln!("inflicting {faults:?}");
        faults.iter().for_each(|fault| fault.inflict(self));

        let (began, database) = (Instant::now(), &self.servers.database);
        let job = database.number("SELECT store.new_job_id()");
        let cut = database
            .number("SELECT episodes_done + (SELECT coalesce(sum(episodes), 0) FROM store.job) FROM runs");
        let recovered = format!(
            "NOT EXISTS (SELECT FROM store.job WHERE id < {job} OR deaths > 0) AND (SELECT episodes_done > {cut} FROM runs)"
        );
        eventually("the run recovers", || {
            (self.look() || self.servers.database.holds(&recovered)).then_some(())
        });
        let time = began.elapsed();

        for node in self.workers.iter_mut().chain(&mut self.coordinators) {
            node.database.release();
            node.signal(Signal::SIGCONT);
        }
        if let [fault] = faults
            && let Some(symptom) = fault.symptom()
        {
            self.until_logged(symptom, seen);
        }
        time
    }

    /// Ends with a run that uses gvn-sink. Its rows may differ from time to time, but all its states must rebuild.
    pub fn finish(mut self) -> Tally {
        self.repeats = false;
        eventually("the run finishes", || self.look().then_some(()));
        self.check();

        let actions = self.servers.home.only(&["mem2reg", "gvn-sink"]);
        self.start_again(&format!(
            "run copies --name trial --episodes 2 --length 2 --reward ir-count {actions} --detach"
        ));
        self.servers.database.wait_until("EXISTS (SELECT FROM episodes)");
        for fault in [Fault::KillWorker, Fault::CutConnections, Fault::KillEngine] {
            fault.inflict(&mut self);
        }
        eventually("the run finishes", || self.look().then_some(()));
        assert!(
            self.servers.database.holds("EXISTS (SELECT FROM steps WHERE action = 'gvn-sink' AND changed)")
        );
        let verified = self.servers.home.ok("verify trial --episodes 1000").stdout;
        self.tally.rebuilt = 2 * COPIES as i64;
        assert_contains(&verified, &format!("Verified {0} of {0} episodes", self.tally.rebuilt));
        self.tally
    }
}

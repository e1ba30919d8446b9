//! The coordinator and the worker that a command runs in its own process. Local mode, `up` and a cluster's
//! processes differ only in which of the two they have, and in the queue between them.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{OptionFuture, try_join};
use phasemill_coordinator::{Coordinator, Dispatcher};
use phasemill_services::queue::{Broker, Inbox, Publisher};
use phasemill_services::store::{ProcessId, Role, RunKey, Store};
use phasemill_worker::{Engine, Worker};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use crate::args::Workers;
use crate::interruption;

/// How long a process that is ending waits for Postgres to take its work back.
const FAREWELL: Duration = Duration::from_secs(3);

/// One engine for each core in use.
pub struct Engines(pub Vec<Engine>);

impl Engines {
    pub fn new(count: u16) -> Self {
        Self::of(count, Engine::default)
    }

    pub fn of(count: u16, make: fn() -> Engine) -> Self {
        Self((0..count).map(|_| make()).collect())
    }

    pub async fn stop(&mut self) {
        futures::future::join_all(self.0.iter_mut().map(Engine::stop)).await;
    }
}

#[derive(Default)]
pub struct Workforce {
    pub coordinator: Option<ProcessId>,
    pub workers: Option<(Workers, Engines)>,
    /// Without one, jobs go through a channel to this process's own worker.
    pub broker: Option<Broker>,
    /// The one run to serve. A workforce that serves all is listed, so that others can count on it.
    pub only: Option<RunKey>,
}

/// Both ends of a queue, and the future that fills the inbox of a worker with `cores` from `broker`.
fn queue(
    broker: Option<&Broker>,
    cores: Option<usize>,
    home: Option<ProcessId>,
) -> (Publisher, Inbox, impl Future) {
    let (local_publisher, local_inbox) = Publisher::local();
    let consumer =
        broker.zip(cores).map(|(broker, cores)| broker.consume(cores as u16, home.map(ProcessId::number)));
    let (inbox, relay) = consumer.unzip();
    let publisher = broker.cloned().map_or(local_publisher, Publisher::through);
    (publisher, inbox.unwrap_or(local_inbox), OptionFuture::from(relay))
}

impl Workforce {
    /// Works until `end` returns, and then hands on whatever is unfinished. If SIGTERM has come, the jobs in hand
    /// first get the grace period, which another signal cuts short.
    pub async fn work_until<T>(
        self,
        store: &Store,
        end: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let mut terminate = signal(SignalKind::terminate())?;
        let Self { coordinator, mut workers, broker, only } = self;
        crate::monitor::watch(store, broker.as_ref());
        let cores = workers.as_ref().map(|(_, engines)| engines.0.len());
        let worker = ProcessId::random();
        let agents_broker = broker.as_ref().map(Broker::for_agents);
        let (publisher, inbox, relay) = queue(broker.as_ref(), cores, None);
        let (agents_publisher, agents_inbox, agents_relay) =
            queue(agents_broker.as_ref(), cores, Some(worker));
        // Their processes start only when an agent has a job.
        let mut lanes = Engines::of(cores.filter(|_| only.is_none()).unwrap_or(0) as u16, Engine::for_agents);
        let listing = |id, role| async move {
            if only.is_none() { store.stay_listed(id, role).await } else { pending().await }
        };

        let coordinating = async {
            let Some(id) = coordinator else { return pending().await };
            let dispatcher = Dispatcher { store: store.clone(), publisher: agents_publisher, id };
            let coordinator = Coordinator {
                store: store.clone(),
                publisher,
                id,
                only,
                cores: cores.filter(|_| broker.is_none()),
            };
            tokio::select! {
                biased;
                never = listing(id, Role::Coordinator) => never,
                never = dispatcher.serve(), if only.is_none() => never,
                never = coordinator.serve() => never,
            }
        };
        // It lasts until the jobs have been handed on, so that nobody takes this worker for dead.
        let mut relay = pin!(futures::future::join(relay, agents_relay).then(|_| pending()));
        let listed = async {
            let Some(cores) = cores else { return pending().await };
            listing(worker, Role::Worker { cores }).await
        };
        let grace = workers.as_ref().map_or(0, |(settings, _)| settings.grace_seconds);

        let result = {
            let mut working = pin!(async {
                let Some((settings, Engines(engines))) = &mut workers else { return pending().await };
                let serving = Worker::new(store.clone(), worker, settings.memory_mib());
                tokio::select! {
                    () = &mut relay => unreachable!("a relay never ends"),
                    result = try_join(serving.serve_agents(&agents_inbox, &mut lanes.0), serving.serve(&inbox, engines)) => result.map(drop),
                }
            });
            let (result, can_drain) = tokio::select! {
                biased;
                result = end => (result, grace > 0),
                () = listed => unreachable!("a listing never ends"),
                () = coordinating => unreachable!("a coordinator never ends"),
                result = &mut working => (Err(result.expect_err("the inbox is open")), false),
            };
            inbox.close();
            agents_inbox.close();
            if can_drain && terminate.recv().now_or_never().is_some() {
                tracing::info!("finishing the jobs in hand, for up to {grace} s");
                tokio::select! {
                    _ = timeout(Duration::from_secs(grace.into()), working) => {}
                    _ = interruption() => {}
                }
            }
            result
        };

        lanes.stop().await;
        if let Some((_, engines)) = &mut workers {
            engines.stop().await;
        }
        let retire = async {
            for id in cores.map(|_| worker).into_iter().chain(coordinator) {
                store.retire(id).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = timeout(FAREWELL, retire).await.map_err(anyhow::Error::from).flatten() {
            tracing::warn!("unfinished work will be taken over only when its lease ends: {error:#}");
        }
        result
    }
}

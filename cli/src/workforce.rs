//! The coordinator and the worker that a command runs in its own process. Local mode, `up` and a cluster's
//! processes differ only in which of the two they have, and in the queue between them.

use std::future::pending;

use phasemill_coordinator::Coordinator;
use phasemill_services::queue::{Broker, Publisher};
use phasemill_services::store::{ProcessId, Role, RunKey, Store};
use phasemill_worker::{Engine, Worker};

use crate::args::Workers;

/// One engine for each core in use.
pub struct Engines(pub Vec<Engine>);

impl Engines {
    pub fn new(count: u16) -> Self {
        Self((0..count).map(|_| Engine::default()).collect())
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

impl Workforce {
    /// Works until `end` returns, and then hands on whatever is unfinished.
    pub async fn work_until<T>(self, store: &Store, end: impl Future<Output = T>) -> T {
        let Self { coordinator, mut workers, broker, only } = self;
        let cores = workers.as_ref().map(|(_, engines)| engines.0.len());
        let (local_publisher, local_inbox) = Publisher::local();
        let worker = ProcessId::random();
        let listing = |id, role| async move {
            if only.is_none() { store.stay_listed(id, role).await } else { pending().await }
        };

        let coordinating = async {
            let Some(id) = coordinator else { return pending().await };
            let publisher = broker.clone().map_or(local_publisher, Publisher::through);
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
                never = coordinator.serve() => never,
            }
        };
        let working = async {
            let Some((settings, Engines(engines))) = &mut workers else { return pending().await };
            let (inbox, relay) = broker.as_ref().map(|broker| broker.consume(engines.len() as u16)).unzip();
            let (inbox, role) = (inbox.unwrap_or(local_inbox), Role::Worker { cores: engines.len() });
            let serving = Worker { store: store.clone(), id: worker, memory_mib: settings.worker_memory_mib };
            tokio::join!(
                listing(worker, role),
                futures::future::OptionFuture::from(relay),
                serving.serve(&inbox, engines)
            )
            .0
        };
        let result = tokio::select! {
            biased;
            result = end => result,
            () = coordinating => unreachable!("a coordinator never ends"),
            () = working => unreachable!("a worker never ends"),
        };

        if let Some((_, engines)) = &mut workers {
            engines.stop().await;
        }
        for id in cores.map(|_| worker).into_iter().chain(coordinator) {
            if let Err(error) = store.retire(id).await {
                tracing::warn!("unfinished work will be taken over only when its lease ends: {error:#}");
            }
        }
        result
    }
}

//! The faults. Each is brought about from outside: by a signal, a proxy or the broker's own interface.

use lapin::Channel;
use lapin::options::BasicGetOptions;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use phasemill_services::private::Server;
use phasemill_services::queue::MAX_MESSAGE_BYTES;
use rand::RngExt;
use strum::{Display, VariantArray};

use super::trial::Trial;
use crate::harness::{Node, Proxy};

/// The class and method of AMQP's `basic.ack`, after the length of its frame.
const ACK: &[u8] = &[0, 0, 0, 13, 0, 60, 0, 80];
const COMMIT: &[u8] = b"COMMIT\0";

#[derive(Clone, Copy, Debug, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    KillWorker,
    KillWorkerBeforeCommit,
    KillWorkerBeforeAck,
    KillEngine,
    KillCoordinator,
    KillBroker,
    KillPostgres,
    PurgeQueue,
    DeleteQueue,
    DuplicateMessages,
    CorruptMessages,
    WrongVersionMessage,
    /// It holds a job, and the locks on the rows that every other worker has to write.
    FreezeWorker,
    CutConnections,
    MemoryAlarm,
    /// One that was frozen until another had taken over wakes up beside it, and both stay.
    TwoCoordinators,
}

impl Trial {
    /// Stops the bytes that contain `bait` on their way from a worker. Only worker 0 is ever frozen.
    fn intercept(&mut self, worker: usize, proxy: fn(&Node) -> &Proxy, bait: &'static [u8]) {
        proxy(&self.workers[worker]).trap(bait);
        self.until("a worker stores a job", |trial| {
            proxy(&trial.workers[worker]).has_trapped().then_some(())
        });
    }

    /// Takes a waiting message out of the queue.
    fn steal_message(&mut self) -> Vec<u8> {
        let get = async |channel: &Channel, queue: &str| {
            Ok(channel
                .basic_get(queue.into(), BasicGetOptions { no_ack: true })
                .await?
                .map(|got| got.delivery.data))
        };
        let is_job =
            |message: &Vec<u8>| phasemill_schema::wire::decode::<phasemill_schema::job::Job>(message).is_ok();
        let message = self.until("a message waits", |trial| trial.servers.on_queue(get)?.filter(is_job));
        self.messages.push(message.clone());
        message
    }
}

impl Fault {
    /// What the log has to show, so that a fault that does nothing cannot pass.
    pub fn symptom(self) -> Option<&'static str> {
        match self {
            Self::KillEngine => Some("ended from outside"),
            Self::KillBroker | Self::CutConnections => Some("lost the queue"),
            Self::KillPostgres => Some("Postgres"),
            Self::DeleteQueue => Some("the queue was deleted"),
            Self::CorruptMessages => Some("passes the limit of 4 MiB"),
            Self::WrongVersionMessage => Some("is not of version"),
            _ => None,
        }
    }

    pub fn inflict(self, trial: &mut Trial) {
        match self {
            Self::KillWorker => trial.workers[trial.random.random_range(0..2)].replace(),
            Self::KillWorkerBeforeCommit => {
                trial.intercept(1, |node| &node.database, COMMIT);
                trial.workers[1].replace();
            }
            Self::KillWorkerBeforeAck => {
                trial.intercept(1, |node| &node.broker, ACK);
                trial.workers[1].replace();
            }
            Self::KillEngine => {
                let engines = trial.until("an engine runs", |trial| {
                    let engines: Vec<_> = trial.workers.iter().flat_map(Node::engines).collect();
                    (!engines.is_empty()).then_some(engines)
                });
                engines.iter().for_each(|engine| _ = kill(Pid::from_raw(engine.pid), Signal::SIGKILL));
            }
            Self::KillCoordinator => {
                trial.coordinators.truncate(1);
                trial.coordinators[0].replace();
            }
            Self::KillBroker => trial.servers.kill(Server::RabbitMq),
            Self::KillPostgres => trial.servers.kill(Server::Postgres),
            Self::PurgeQueue => {
                let purge = async |channel: &Channel, queue: &str| {
                    channel.queue_purge(queue.into(), Default::default()).await
                };
                trial.until("messages are purged", |trial| {
                    trial.servers.on_queue(purge).filter(|count| *count > 0)
                });
            }
            Self::DeleteQueue => {
                let delete = async |channel: &Channel, queue: &str| {
                    channel.queue_delete(queue.into(), Default::default()).await
                };
                trial.until("the queue is deleted", |trial| trial.servers.on_queue(delete));
            }
            Self::DuplicateMessages => {
                let message = trial.steal_message();
                trial.servers.publish(&[&vec![message; 3], &trial.messages[..]].concat());
            }
            Self::CorruptMessages => {
                let message = trial.steal_message();
                let (mut flipped, place) = (message.clone(), trial.random.random_range(1..message.len()));
                flipped[place] ^= 1 << trial.random.random_range(0..8);
                let huge = [&message[..], &vec![0; MAX_MESSAGE_BYTES]].concat();
                trial.servers.publish(&[flipped, message[..place].to_vec(), Vec::new(), huge]);
            }
            Self::WrongVersionMessage => {
                let mut message = trial.steal_message();
                message[0] += 1;
                trial.servers.publish(&[message]);
            }
            Self::FreezeWorker => {
                trial.intercept(0, |node| &node.database, COMMIT);
                trial.workers[0].signal(Signal::SIGSTOP);
            }
            Self::CutConnections => {
                // The worker cannot tell whether this commit was made.
                trial.intercept(1, |node| &node.database, COMMIT);
                trial.workers[1].database.release();
                for node in trial.workers.iter().chain(&trial.coordinators) {
                    node.broker.cut();
                    node.database.cut();
                }
            }
            Self::MemoryAlarm => {
                let seen = trial.servers.log().len();
                trial.servers.control_broker("set_vm_memory_high_watermark absolute 1MB");
                trial.until_logged("RabbitMQ is short of memory", seen);
                trial.servers.control_broker("set_vm_memory_high_watermark 0.4");
            }
            Self::TwoCoordinators => {
                trial.coordinators.truncate(1);
                trial.coordinators[0].signal(Signal::SIGSTOP);
                trial.coordinators.push(Node::start(&trial.servers, "coordinator"));
            }
        }
    }
}

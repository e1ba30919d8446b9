//! Carries jobs from coordinators to workers: through RabbitMQ, or through a channel within one process.
//!
//! Postgres knows which jobs are due, and the coordinator publishes again any that go unclaimed. So the
//! queue may lose or repeat messages, and is a plain classic queue whose messages never touch the disk.
//!
//! Agents' jobs have a queue of their own. Beside it each worker has a private one, which ends with its
//! connection, for the jobs whose home it is.

mod pulse;

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::StreamExt;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, BasicQosOptions};
use lapin::options::{ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::uri::AMQPUri;
use lapin::{Acker, BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer};
use phasemill_schema::job::Job;
use phasemill_schema::wire;

/// A broker can accept a call and never answer it, so each has a deadline.
const DEADLINE: Duration = Duration::from_secs(10);

/// The longest message. The largest job that a coordinator cuts takes about a tenth of this.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// For each core. Jobs for a lane that is busy must not keep those for the others in the broker.
const PRIVATE_PREFETCH: u16 = 64;

async fn promptly<T>(call: impl Future<Output = lapin::Result<T>>) -> anyhow::Result<T> {
    Ok(tokio::time::timeout(DEADLINE, call).await.context("RabbitMQ did not answer")??)
}

fn decode(message: &[u8]) -> anyhow::Result<Job> {
    ensure!(message.len() <= MAX_MESSAGE_BYTES, "it passes the limit of {} MiB", MAX_MESSAGE_BYTES >> 20);
    Ok(wire::decode(message)?)
}

pub struct Delivery {
    pub job: Job,
    /// The broker gave it to a worker before, and then lost that worker.
    pub redelivered: bool,
    acker: Option<Acker>,
}

impl Delivery {
    /// Tells the broker that the job needs no more from it. If that fails, the job merely comes again.
    pub async fn ack(self) {
        if let Some(acker) = self.acker {
            let _ = promptly(acker.ack(BasicAckOptions::default())).await;
        }
    }
}

/// Where a worker's cores take their jobs from. Closing it stops the flow, and leaves those in hand alone.
pub type Inbox = async_channel::Receiver<Delivery>;

/// One queue on one broker.
#[derive(Clone)]
pub struct Broker {
    uri: AMQPUri,
    queue: String,
}

pub struct Link {
    channel: Channel,
    connection: Connection,
}

impl Link {
    /// Makes the queue if it is missing, and returns how many messages wait in it.
    async fn declare(&self, queue: &str) -> anyhow::Result<usize> {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("classic".into()));
        let declared = self.channel.queue_declare(queue.into(), QueueDeclareOptions::durable(), arguments);
        Ok(promptly(declared).await?.message_count() as usize)
    }

    async fn consume(&self, queue: &str, prefetch: u16) -> anyhow::Result<Consumer> {
        promptly(self.channel.basic_qos(prefetch, BasicQosOptions::default())).await?;
        let options = BasicConsumeOptions::default();
        promptly(self.channel.basic_consume(queue.into(), "".into(), options, FieldTable::default())).await
    }

    /// Says whether the queue took the message.
    async fn send(&self, queue: &str, message: &[u8]) -> anyhow::Result<bool> {
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let sent =
            self.channel.basic_publish("".into(), queue.into(), options, message, BasicProperties::default());
        Ok(matches!(promptly(promptly(sent).await?).await?, Confirmation::Ack(None)))
    }
}

impl Broker {
    /// Checks that the broker can be reached, so that a wrong URL fails at the start.
    pub async fn connect(url: &str, queue: String) -> anyhow::Result<Self> {
        let broker = Self { uri: url.parse().map_err(|_| anyhow!("the AMQP URL is malformed"))?, queue };
        broker.link().await?;
        Ok(broker)
    }

    /// The queue of agents' jobs.
    pub fn for_agents(&self) -> Self {
        Self { queue: format!("{}.steps", self.queue), ..self.clone() }
    }

    fn private_queue(&self, worker: i64) -> String {
        format!("{}.{worker:016x}", self.queue)
    }

    /// Publishers and consumers never share a connection: under a memory alarm, one that publishes stops
    /// acknowledging too.
    async fn link(&self) -> anyhow::Result<Link> {
        let place = &self.uri.authority;
        let connection =
            promptly(Connection::connect_uri(self.uri.clone(), ConnectionProperties::default())).await;
        let connection = connection
            .with_context(|| format!("cannot connect to RabbitMQ at {}:{}", place.host, place.port))?;
        let link = Link { channel: promptly(connection.create_channel()).await?, connection };
        link.declare(&self.queue).await?;
        Ok(link)
    }

    /// Makes a call on a publisher's link. After an error the link is dropped, and the next declares the queue
    /// again. But one that an alarm has blocked is kept, since the broker would block a new one too.
    async fn call<T>(
        &self,
        kept: &mut Option<Box<Link>>,
        call: impl AsyncFnOnce(&Link) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let link = match kept.take().filter(|link| link.channel.status().connected()) {
            Some(link) => link,
            None => {
                let link = self.link().await?;
                promptly(link.channel.confirm_select(ConfirmSelectOptions::default())).await?;
                Box::new(link)
            }
        };
        let is_blocked = || link.connection.status().blocked();
        let result = if is_blocked() { Err(anyhow!("it takes no messages")) } else { call(&link).await };
        let blocked = is_blocked();
        *kept = (result.is_ok() || blocked).then_some(link);
        if blocked { result.context("RabbitMQ is short of memory or disk") } else { result }
    }

    async fn relay(
        &self,
        cores: u16,
        home: Option<i64>,
        outbox: &async_channel::Sender<Delivery>,
    ) -> anyhow::Result<()> {
        let link = self.link().await?;
        let mut consumers = vec![link.consume(&self.queue, cores).await?];
        if let Some(queue) = home.map(|worker| self.private_queue(worker)) {
            let private = QueueDeclareOptions::exclusive();
            promptly(link.channel.queue_declare(queue.as_str().into(), private, FieldTable::default()))
                .await?;
            consumers.push(link.consume(&queue, cores.saturating_mul(PRIVATE_PREFETCH)).await?);
        }
        loop {
            let next = futures::future::select_all(consumers.iter_mut().map(StreamExt::next));
            let message = tokio::select! {
                biased;
                () = outbox.closed() => break,
                (message, ..) = next => message.context("the queue was deleted")??,
            };
            match decode(&message.data) {
                Ok(job) => {
                    let (redelivered, acker) = (message.redelivered, Some(message.acker));
                    let _ = outbox.send(Delivery { job, redelivered, acker }).await;
                }
                Err(error) => {
                    tracing::warn!(%error, "dropping a message");
                    promptly(message.ack(BasicAckOptions::default())).await?;
                }
            }
        }
        // The connection stays, or the broker would give the jobs in hand to others.
        for consumer in &consumers {
            let _ = promptly(link.channel.basic_cancel(consumer.tag(), Default::default())).await;
        }
        std::future::pending().await
    }

    /// An inbox for `cores` cores, and the future that fills it and reconnects for as long as it is polled.
    /// It also gets the jobs whose `home` is that worker.
    pub fn consume(&self, cores: u16, home: Option<i64>) -> (Inbox, impl Future<Output = ()>) {
        let (outbox, inbox) = async_channel::unbounded();
        let relay = async move {
            while let Err(error) = self.relay(cores, home, &outbox).await {
                tracing::warn!("lost the queue, and will try again: {error:#}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        (inbox, relay)
    }
}

pub enum Publisher {
    Local(async_channel::Sender<Delivery>),
    Broker(Box<Broker>, Option<Box<Link>>),
}

impl Publisher {
    pub fn local() -> (Self, Inbox) {
        let (outbox, inbox) = async_channel::unbounded();
        (Self::Local(outbox), inbox)
    }

    pub fn through(broker: Broker) -> Self {
        Self::Broker(Box::new(broker), None)
    }

    /// How many messages wait for a worker.
    pub async fn waiting(&mut self) -> anyhow::Result<usize> {
        match self {
            Self::Local(outbox) => Ok(outbox.len()),
            Self::Broker(broker, kept) => {
                broker.call(kept, async |link| link.declare(&broker.queue).await).await
            }
        }
    }

    pub async fn publish(&mut self, job: Job) -> anyhow::Result<()> {
        let (broker, kept) = match self {
            Self::Local(outbox) => {
                let sent = outbox.send(Delivery { job, redelivered: false, acker: None }).await;
                return sent.ok().context("the workers have stopped");
            }
            Self::Broker(broker, kept) => (broker, kept),
        };
        let (home, bytes) =
            (job.affinity.home.map(|worker| broker.private_queue(worker)), wire::encode(&job));
        let publish = async |link: &Link| {
            for queue in home.iter().chain([&broker.queue]) {
                if link.send(queue, &bytes).await? {
                    return Ok(());
                }
            }
            Err(anyhow!("RabbitMQ did not take the job"))
        };
        broker.call(kept, publish).await
    }
}

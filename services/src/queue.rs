//! Carries jobs from coordinators to workers: through RabbitMQ, or through a channel within one process.
//!
//! Postgres knows which jobs are due, and the coordinator publishes again any that go unclaimed. So the
//! queue may lose or repeat messages, and is a plain classic queue whose messages never touch the disk.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::StreamExt;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, BasicQosOptions};
use lapin::options::{ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::uri::AMQPUri;
use lapin::{Acker, BasicProperties, Channel, Confirmation, Connection, ConnectionProperties};
use phasemill_schema::job::Job;
use phasemill_schema::wire;

/// A broker can accept a call and never answer it, so each has a deadline.
const DEADLINE: Duration = Duration::from_secs(10);

async fn promptly<T>(call: impl Future<Output = lapin::Result<T>>) -> anyhow::Result<T> {
    Ok(tokio::time::timeout(DEADLINE, call).await.context("RabbitMQ did not answer")??)
}

pub struct Delivery {
    pub job: Job,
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

/// Where a worker's cores take their jobs from.
pub type Inbox = async_channel::Receiver<Delivery>;

/// One queue on one broker.
#[derive(Clone)]
pub struct Broker {
    uri: AMQPUri,
    queue: String,
}

pub struct Link {
    channel: Channel,
    _connection: Connection,
}

impl Broker {
    /// Checks that the broker can be reached, so that a wrong URL fails at the start.
    pub async fn connect(url: &str, queue: String) -> anyhow::Result<Self> {
        let broker = Self { uri: url.parse().map_err(|_| anyhow!("the AMQP URL is malformed"))?, queue };
        broker.link().await?;
        Ok(broker)
    }

    /// Publishers and consumers never share a connection: under a memory alarm, one that publishes stops
    /// acknowledging too.
    async fn link(&self) -> anyhow::Result<Link> {
        let place = &self.uri.authority;
        let connection =
            promptly(Connection::connect_uri(self.uri.clone(), ConnectionProperties::default())).await;
        let connection = connection
            .with_context(|| format!("cannot connect to RabbitMQ at {}:{}", place.host, place.port))?;
        let channel = promptly(connection.create_channel()).await?;
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("classic".into()));
        promptly(channel.queue_declare(
            self.queue.as_str().into(),
            QueueDeclareOptions::durable(),
            arguments,
        ))
        .await?;
        Ok(Link { channel, _connection: connection })
    }

    async fn relay(&self, cores: u16, outbox: &async_channel::Sender<Delivery>) -> anyhow::Result<()> {
        let link = self.link().await?;
        promptly(link.channel.basic_qos(cores, BasicQosOptions::default())).await?;
        let options = BasicConsumeOptions::default();
        let mut messages = promptly(link.channel.basic_consume(
            self.queue.as_str().into(),
            "".into(),
            options,
            FieldTable::default(),
        ))
        .await?;
        while let Some(message) = messages.next().await {
            let message = message?;
            match wire::decode(&message.data) {
                Ok(job) => outbox
                    .send(Delivery { job, acker: Some(message.acker) })
                    .await
                    .ok()
                    .context("the worker has stopped")?,
                Err(error) => {
                    tracing::warn!(%error, "dropping a message");
                    promptly(message.ack(BasicAckOptions::default())).await?;
                }
            }
        }
        Err(anyhow!("the queue was deleted"))
    }

    /// An inbox for `cores` cores, and the future that fills it and reconnects for as long as it is polled.
    pub fn consume(&self, cores: u16) -> (Inbox, impl Future<Output = ()>) {
        let (outbox, inbox) = async_channel::unbounded();
        let relay = async move {
            while let Err(error) = self.relay(cores, &outbox).await {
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

    pub async fn publish(&mut self, job: Job) -> anyhow::Result<()> {
        let (broker, kept) = match self {
            Self::Local(outbox) => {
                return outbox
                    .send(Delivery { job, acker: None })
                    .await
                    .ok()
                    .context("the workers have stopped");
            }
            Self::Broker(broker, kept) => (broker, kept),
        };
        // After any error the link is dropped, and the next one declares the queue again.
        let link = match kept.take().filter(|link| link.channel.status().connected()) {
            Some(link) => link,
            None => {
                let link = broker.link().await?;
                promptly(link.channel.confirm_select(ConfirmSelectOptions::default())).await?;
                Box::new(link)
            }
        };
        let (options, bytes) =
            (BasicPublishOptions { mandatory: true, ..Default::default() }, wire::encode(&job));
        let sent = link.channel.basic_publish(
            "".into(),
            broker.queue.as_str().into(),
            options,
            &bytes,
            BasicProperties::default(),
        );
        let confirmation = promptly(promptly(sent).await?).await?;
        ensure!(matches!(confirmation, Confirmation::Ack(None)), "RabbitMQ did not take the job");
        *kept = Some(link);
        Ok(())
    }
}

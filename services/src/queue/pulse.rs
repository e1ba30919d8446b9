//! Tells whether the broker answers, over a connection that is kept, since opening one costs a broker dearly.

use lapin::options::BasicQosOptions;

use super::{Broker, Link, promptly};

pub struct Pulse {
    broker: Broker,
    link: Option<Link>,
}

impl Broker {
    pub fn pulse(&self) -> Pulse {
        Pulse { broker: self.clone(), link: None }
    }
}

impl Pulse {
    pub async fn check(&mut self) -> anyhow::Result<()> {
        let link = match self.link.take() {
            Some(link) => link,
            None => self.broker.link().await?,
        };
        // This needs an answer, and means nothing on a channel without a consumer.
        promptly(link.channel.basic_qos(1, BasicQosOptions::default())).await?;
        self.link = Some(link);
        Ok(())
    }
}

//! Postgres and RabbitMQ access, and the private local servers. No other crate speaks to either server.

pub mod private;
pub mod queue;
pub mod store;

//! Makes each client of a real cluster, so that none is left without its tokens.

use std::sync::Arc;

use rdkafka::ClientConfig;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::BaseConsumer;
use rdkafka::error::KafkaResult;

use super::error_reporter::ErrorReporter;
use super::raw::{Client, Native, TokenHolders};

pub type ConsumerClient = Client<BaseConsumer<ErrorReporter>>;

pub struct ClientBuilder {
    pub(super) config: ClientConfig,
    pub(super) token_holders: Option<Arc<TokenHolders>>,
}

impl ClientBuilder {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.config.get(name)
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) -> &mut Self {
        self.config.set(name, value);
        self
    }

    pub fn build<T>(&self, reporter: ErrorReporter) -> KafkaResult<Client<T>>
    where
        T: FromClientConfigAndContext<ErrorReporter> + Native,
    {
        Ok(Client::new(self.config.create_with_context(reporter)?, self.token_holders.clone()))
    }
}

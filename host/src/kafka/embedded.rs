//! librdkafka's mock cluster, on loopback. It has no admin calls, and keeps only 5 MiB of each partition.

use std::mem::ManuallyDrop;

use anyhow::{Context, Result};
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, Producer};

use super::error_reporter::ErrorReporter;
use super::{Settings, raw};

pub struct Embedded {
    /// The cluster lives as long as this client. Clients that are still closing would report its end as trouble.
    owner: ManuallyDrop<BaseProducer<ErrorReporter>>,
}

impl Embedded {
    pub fn start() -> Result<Self> {
        let owner: BaseProducer<_> = ClientConfig::new()
            .set("test.mock.num.brokers", "1")
            .create_with_context(ErrorReporter::quiet())
            .context("cannot start the embedded broker")?;
        raw::let_mock_groups_form_at_once(owner.client());
        Ok(Self { owner: ManuallyDrop::new(owner) })
    }

    pub fn settings(&self) -> Settings {
        Settings::for_mock(self.cluster().bootstrap_servers())
    }

    pub(super) fn create_topic(&self, name: &str, partitions: i32) -> Result<()> {
        Ok(self.cluster().create_topic(name, partitions, 1)?)
    }

    fn cluster(&self) -> MockCluster<'_, ErrorReporter> {
        self.owner.client().mock_cluster().expect("the client was made with one")
    }
}

//! The audit events of what people do to a whole route. They go to the audit topic of its first source.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::clock::now;
use crate::config::{Mask, Route};
use crate::dlt::RecordId;
use crate::dlt::audit::AUDIT_PARTITION;
use crate::kafka::{Cluster, Producer};
use crate::letter::event::{AuditStep, VERSION};
use crate::letter::{AuditAction, AuditEvent};
use crate::masking::masked_remark;

const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct RouteAudit {
    cluster: Arc<Cluster>,
    topic: String,
    group: String,
    mask: Option<Mask>,
}

impl RouteAudit {
    pub fn new(cluster: &Arc<Cluster>, route: &Route) -> Self {
        Self {
            cluster: cluster.clone(),
            topic: route.audit_topic(&route.topics[0]),
            group: route.group().into(),
            mask: route.mask().cloned(),
        }
    }

    /// Nothing may be shown unless this succeeds. It blocks.
    pub fn record_reveal(&self, operator: &str, reason: &str, id: Option<&RecordId>) -> Result<()> {
        let id = id.map(RecordId::to_string);
        let event = AuditEvent { id, ..self.event(AuditAction::Reveal, operator, Some(reason)) };
        let producer = Producer::new(self.cluster.settings(), None, None);
        let written = block_in_place(|| Handle::current().block_on(self.write(&producer, &event)));
        producer.abandon_all();
        written.context("nothing is revealed without its audit event")
    }

    pub(super) fn event(&self, action: AuditAction, operator: &str, reason: Option<&str>) -> AuditEvent {
        AuditEvent {
            version: VERSION,
            action,
            step: Some(AuditStep::Done),
            at: now(),
            operator: Some(operator.into()),
            principal: self.cluster.settings().principal().map(String::from),
            reason: reason.map(|reason| self.masked(reason)),
            consumer_group: Some(self.group.clone()),
            ..AuditEvent::default()
        }
    }

    pub(super) fn masked(&self, reason: &str) -> String {
        masked_remark(self.mask.as_ref(), reason)
    }

    pub(super) async fn write(&self, producer: &Producer, event: &AuditEvent) -> Result<()> {
        let topic = &self.topic;
        let delivery = producer.send_to(topic, AUDIT_PARTITION, &event.route_record());
        let answer = tokio::time::timeout(WRITE_TIMEOUT, delivery).await.ok();
        let answer = answer.with_context(|| format!("`{topic}` does not answer; check that it has a leader"))?;
        answer.map(drop).with_context(|| format!("cannot write to `{topic}`"))
    }
}

//! Turns librdkafka's errors and logs into log lines that name the fix.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::cluster::RETRY_BACKOFF;
use super::raw::PartitionOffset;
use crate::open_files::RAISE_OPEN_FILES;

const NOT_READY_TIMEOUT: Duration = Duration::from_secs(30);
/// A broker that is down gives the same error several times a second.
const REPEAT_AFTER: Duration = Duration::from_secs(10);

pub struct ErrorReporter {
    /// With no route, an error is only remembered, for the one message that a command ends with.
    route: Option<String>,
    last_error: Mutex<Option<(RDKafkaErrorCode, String)>>,
    warned: Mutex<Vec<(RDKafkaErrorCode, Instant)>>,
}

impl ErrorReporter {
    pub fn quiet() -> Self {
        Self { route: None, last_error: Mutex::default(), warned: Mutex::default() }
    }

    pub fn for_route(route: &str) -> Self {
        Self { route: Some(route.into()), ..Self::quiet() }
    }

    pub fn last_error(&self) -> Option<(RDKafkaErrorCode, String)> {
        self.last_error.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn report_error(&self, code: RDKafkaErrorCode, reason: &str) {
        // It follows each error that says why.
        if code == RDKafkaErrorCode::AllBrokersDown {
            return;
        }
        *self.last_error.lock().unwrap_or_else(PoisonError::into_inner) = Some((code, reason.into()));
        let Some(route) = &self.route else { return };
        let mut warned = self.warned.lock().unwrap_or_else(PoisonError::into_inner);
        warned.retain(|(_, at)| at.elapsed() < REPEAT_AFTER);
        if warned.iter().all(|(earlier, _)| *earlier != code) {
            warned.push((code, Instant::now()));
            tracing::warn!(route, cause = reason, mend = fix_for(code, reason), "trouble with Kafka");
        }
    }
}

impl ClientContext for ErrorReporter {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, line: &str) {
        // CONFWARN is about a consumer's property on a producer. FAIL also comes as an error.
        let is_news = level as i32 <= RDKafkaLogLevel::Warning as i32 && !matches!(facility, "CONFWARN" | "FAIL");
        match &self.route {
            Some(route) if is_news => tracing::warn!(route, facility, line, "librdkafka says"),
            route => tracing::debug!(route, facility, line, "librdkafka says"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.report_error(code(&error), reason);
    }
}

impl ConsumerContext for ErrorReporter {}

pub fn code(error: &KafkaError) -> RDKafkaErrorCode {
    match error {
        KafkaError::AdminOp(code) => *code,
        _ => error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail),
    }
}

/// Says why a batch cannot be read, if that is the error. librdkafka would read on behind it.
pub fn undecodable(code: RDKafkaErrorCode, reason: &str, at: &PartitionOffset) -> Option<String> {
    use RDKafkaErrorCode::*;
    let PartitionOffset { topic, partition, offset, .. } = at;
    matches!(code, BadMessage | BadCompression | NotImplemented).then(|| {
        format!("{topic}:{partition}:{offset} cannot be read: {reason}; restore the partition from a sound replica")
    })
}

/// Repeats a request while the broker says that it is not ready for it, as it does after a start.
pub fn retrying<T>(mut request: impl FnMut() -> Result<T, RDKafkaErrorCode>) -> Result<T, RDKafkaErrorCode> {
    use RDKafkaErrorCode::*;
    let deadline = Instant::now() + NOT_READY_TIMEOUT;
    loop {
        match request() {
            Err(CoordinatorLoadInProgress | CoordinatorNotAvailable | NotCoordinator | LeaderNotAvailable)
                if Instant::now() < deadline =>
            {
                std::thread::sleep(2 * RETRY_BACKOFF)
            }
            answer => return answer,
        }
    }
}

/// librdkafka reports a lack of file descriptors as a fault of the connection.
pub fn fix_for(code: RDKafkaErrorCode, reason: &str) -> &'static str {
    if reason.contains("Too many open files") { RAISE_OPEN_FILES } else { fix(code) }
}

pub fn fix(code: RDKafkaErrorCode) -> &'static str {
    use RDKafkaErrorCode::*;
    match code {
        BrokerTransportFailure | Resolve | OperationTimedOut | RequestTimedOut | WaitingForCoordinator => {
            "check `kafka.brokers`, that the brokers run, and `security.protocol` under [kafka.properties]"
        }
        Authentication | SaslAuthenticationFailed => "check the `sasl.*` properties",
        SSL => "check `security.protocol` and the `ssl.*` properties",
        TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => {
            "grant the ACLs that `nixie topics` lists"
        }
        UnknownTopic | UnknownTopicOrPartition | UnknownPartition => {
            "create the topic; `nixie topics --create` makes nixie's own"
        }
        UnsupportedCompressionType | UnsupportedForMessageFormat => {
            r#"the broker may not take lz4, so set "compression.type" = "none" under [kafka.properties]"#
        }
        MessageSizeTooLarge | MessageBatchTooLarge => "raise the topic's `max.message.bytes`",
        OffsetMetadataTooLarge => "raise the brokers' `offset.metadata.max.bytes` to 200 or more",
        InvalidRecord => "set the topic's `cleanup.policy` to `delete`",
        NotEnoughReplicas | NotEnoughReplicasAfterAppend => "bring the topic's replicas back in sync",
        InconsistentGroupProtocol => "stop the group's other consumers, or give the route another `group`",
        FencedInstanceId => {
            "give each instance its own `group.instance.id`; if it has one and a coordinator has failed, start it again"
        }
        UnreleasedInstanceId => {
            "give each instance its own `group.instance.id`; after a crash, start it again when its session has timed out"
        }
        _ => "see the brokers' logs",
    }
}

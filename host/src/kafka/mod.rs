//! The only user of rdkafka.

mod blocking;
mod client_builder;
mod cluster;
mod consumer;
mod copy_reader;
mod embedded;
mod error_reporter;
mod follow;
mod groups;
mod inbox_reader;
mod offsets;
mod producer;
mod raw;
mod settings;
mod sign_in;
mod tail;
mod topic_creation;

pub use cluster::{Cluster, Denied, TopicConfig, TopicLookup, TopicMetadata};
pub use consumer::{CommitEvent, Consumer, ConsumerEvent, Subscription};
pub use copy_reader::CopyReader;
pub use embedded::Embedded;
pub use follow::Followed;
pub use groups::GroupDenied;
pub use inbox_reader::{InboxEvent, InboxReader};
pub use offsets::{Commits, OffsetGap, OpenTransaction};
pub use producer::{DeliveryFuture, Producer, RecordMetadata, SendError};
pub use raw::usual_partitions;
pub use settings::Settings;
pub use tail::Tail;
pub use topic_creation::{CreationRefused, TopicSpec};

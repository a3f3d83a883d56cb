//! The stored formats. `delivery`'s tests and its simulator cover the recovery.

use super::*;
use crate::record::{Content, Header, OffsetCommit, Origin, Record, Timestamp};

const CHECKPOINT_SAMPLE: &str = include_str!("samples/v1-checkpoint.hex");
const COMMAND_SAMPLE: &str = include_str!("samples/v1-command.json");
const LINK: Link =
    Link { epoch: Some(40), sequence: 3, first: Some(44), parent: Some(51), is_snapshot: false, is_complete: true };

fn names() -> RouteNames {
    RouteNames {
        group: "billing".into(),
        checkpoint_topic: "billing.checkpoints".into(),
        sources: vec!["orders".into()],
    }
}

fn read(content: Content) -> Option<(PartitionId, LogRecord)> {
    let here = Origin { topic: names().checkpoint_topic, partition: 0, offset: 52, timestamp: None };
    LogRecord::read(&names(), here, content, 0)
}

fn body() -> CheckpointBody {
    let copy = CopyLocation { retry_tier: 2, partition: 5, offset: 900 };
    let follower = StoredEntry {
        key_hash: 0xfedc_ba98_7654_3210,
        fingerprint: 0x0a0b_0c0d,
        copy,
        copied_at: 1_700_000_002_000,
        joined_at: 1_700_000_000_000,
        progress: None,
    };
    let progress = StoredProgress {
        attempts: 4,
        failures: 6,
        delays_used: 2,
        first_failure_at: 1_700_000_001_000,
        due_at: 1_700_000_009_000,
        suspect_for: Some(800),
        given_up_type: Some(u32::MAX),
        has_retry_after: true,
        must_give_up: false,
    };
    let failing = StoredEntry { progress: Some(Box::new(progress)), ..follower.clone() };
    let changes = vec![
        (Position::of_source(7), None),
        (Position::of_source(258), Some(failing)),
        (Position { offset: 300, rank: -2 }, Some(follower)),
    ];
    let source = OffsetCommit::new(290, [292..294, 295..600]);
    let state = PartitionState {
        source,
        topic_id: Some([9; 16]),
        base: 10,
        inbox_offset: 50,
        waiting: 2,
        migrated: vec![copy],
    };
    CheckpointBody { changes, state: Some(state) }
}

#[test]
fn version_1_of_a_checkpoint_is_frozen() {
    let CheckpointBody { changes, state } = body();
    let written = encode_record("orders:5", LINK, &encode_bodies(changes, &state.unwrap())[0]);
    assert_eq!(hex::encode(written.value().unwrap()), CHECKPOINT_SAMPLE.trim());

    let value = hex::decode(CHECKPOINT_SAMPLE.trim()).unwrap();
    let sample =
        Content::new(Some(b"orders:5"), Some(&value), [Header { name: b"x-nixie-checkpoint", value: Some(b"1") }]);
    assert!(
        matches!(read(sample), Some((PartitionId { topic: 0, index: 5 }, LogRecord::Checkpoint(it))) if it == written)
    );
    let (link, rest) = Link::decode(&value).unwrap();
    assert_eq!((link, CheckpointBody::decode(rest).unwrap()), (LINK, body()));
}

#[test]
fn version_1_of_a_command_is_frozen() {
    let targets = vec![RetryTarget { key_hash: u64::MAX, position: Position::of_source(258) }];
    let command = RetryCommand { action: RetryAction::GiveUp, targets };
    let header = Header { name: b"x-nixie-command", value: Some(b"1") };
    let sample = Content::new(Some(b"orders:5"), Some(COMMAND_SAMPLE.trim().as_bytes()), [header]);
    assert_eq!(command.encode("orders:5"), sample);
    assert!(matches!(read(sample), Some((_, LogRecord::Command(it))) if it == command));
}

#[test]
fn the_stored_hashes_are_frozen() {
    let timestamp = Some(Timestamp { millis: 1_700_000_000_000, log_append: false });
    let origin = Origin { topic: "orders".into(), partition: 5, offset: 258, timestamp };
    let record = Record::fresh(origin, Content::new(Some(b"key"), None, []));
    assert_eq!(
        (key_hash(None), key_hash(Some(b"key")), fingerprint(&record)),
        (0, 13_540_649_951_185_429_987, 3_726_565_084)
    );
}

#[test]
fn a_checkpoint_of_a_later_version_is_not_taken_for_none() {
    let newer =
        Content::new(Some(b"orders:5"), Some(b"?"), [Header { name: b"x-nixie-checkpoint", value: Some(b"2") }]);
    assert!(matches!(read(newer), Some((_, LogRecord::NewerCheckpoint))));
}

#[test]
fn a_users_record_cannot_pass_for_a_checkpoint() {
    let forged = encode_record("orders:5", LINK, &[]);
    let origin = Origin { topic: "orders".into(), partition: 5, offset: 1, timestamp: None };
    let copy = crate::letter::follower_copy(&Record::fresh(origin, forged), "billing", "billing.checkpoints");
    assert!(read(copy).is_none());
}

#[test]
fn a_damaged_body_is_refused_or_read_without_a_panic() {
    let value = hex::decode(CHECKPOINT_SAMPLE.trim()).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..20_000 {
        let mut damaged = value[..random.usize(1..=value.len())].to_vec();
        let at = random.usize(..damaged.len());
        damaged[at] = random.u8(..);
        refused += usize::from(Link::decode(&damaged).and_then(|(_, body)| CheckpointBody::decode(body)).is_none());
    }
    assert!(refused > 10_000);
}

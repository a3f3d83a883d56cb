//! How far a group has come, by the metadata of its commits: `nixie2:OFFSET:INBOX:CHAIN:WAITING:RUNS`.

use nixie_tests::Client;

struct Progress {
    offset: i64,
    /// `None` if the commit has no such metadata.
    inbox_offset: Option<i64>,
    waiting: u64,
}

/// For each partition of the source, how many records wait on Kafka.
pub fn waiting(kafka: &Client, group: &str, source: &str) -> Vec<u64> {
    read(kafka, group, source).iter().map(|progress| progress.waiting).collect()
}

/// Whether the group has read the whole source and taken in every redrive, and no record waits.
pub fn is_done(kafka: &Client, group: &str, source: &str) -> bool {
    // The commits are read first, so that whatever they have led to shows in the ends.
    let partitions = read(kafka, group, source);
    let inbox_end = kafka.count(&format!("{group}.checkpoints"));
    let is_done = |(progress, end): (&Progress, i64)| {
        progress.offset == end && progress.waiting == 0 && progress.inbox_offset == Some(inbox_end)
    };
    partitions.iter().zip(kafka.ends(source)).all(is_done)
}

fn read(kafka: &Client, group: &str, source: &str) -> Vec<Progress> {
    let parse = |(offset, metadata): (i64, String)| match Vec::from_iter(metadata.split(':'))[..] {
        ["nixie2", _, inbox, _, waiting, _] => Progress {
            offset,
            inbox_offset: Some(inbox.parse().unwrap()),
            waiting: waiting.split_terminator(',').map(|count| count.parse::<u64>().unwrap()).sum(),
        },
        _ => Progress { offset, inbox_offset: None, waiting: 0 },
    };
    kafka.commits(group, source, kafka.partitions(source)).into_iter().map(parse).collect()
}

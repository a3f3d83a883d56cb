//! A release's component, in chunks on the control topic.

use std::ops::ControlFlow;

use anyhow::{Result, anyhow, ensure};

use super::ControlTopic;
use crate::clock::now;
use crate::config::PluginSettings;
use crate::control::{Chunks, ControlRecord, Release, Stage, Stamp};
use crate::letter::overflow::{Pieces, chunks};
use crate::plugin::{Component, ComponentSource, MAX_COMPONENT_BYTES};
use crate::record::Content;

const CHUNK_BYTES: usize = 512 * 1024;
const MIN_CHUNK_BYTES: usize = 4096;

/// Kafka did not give the chunks, and may later.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct Unfetched(anyhow::Error);

/// Still to be uploaded. With no settings, each instance takes those of its config.
pub fn new_release(
    component: &Component,
    source: &ComponentSource,
    settings: Option<PluginSettings>,
    stage: Stage,
    stamp: Stamp,
) -> Release {
    Release {
        stamp,
        id: format!("{:08x}", fastrand::u32(..)),
        name: component.name.clone(),
        sha256: component.digest.clone(),
        size: source.bytes.len(),
        roles: component.roles(),
        settings,
        stage,
        chunks: Chunks::default(),
    }
}

impl ControlTopic {
    /// Fills in `release.chunks`. The release itself is still to be written.
    pub async fn upload(&self, release: &mut Release, bytes: &[u8]) -> Result<()> {
        let limit = self.cluster.configs(&[&self.topic]).await?.remove(&self.topic).map(|it| it.max_message_bytes);
        let size = limit.map_or(CHUNK_BYTES, |limit| (limit / 2).clamp(MIN_CHUNK_BYTES, CHUNK_BYTES));
        let partition = self.partitions - 1;
        release.chunks = Chunks { count: bytes.len().div_ceil(size), partition, first_offset: 0 };
        self.write(&ControlRecord::Release(Box::new(Release { stage: Stage::Uploading, ..release.clone() }))).await?;

        let send = |chunk| self.producer.send_to(&self.topic, partition, &chunk);
        let receipts: Vec<_> = chunks(bytes, size, |index| release.chunk_key(index)).map(send).collect();
        for (index, receipt) in receipts.into_iter().enumerate() {
            let offset = self.landed(receipt).await?;
            if index == 0 {
                release.chunks.first_offset = offset;
            }
        }
        Ok(())
    }

    /// Verified by its digest. Blocks.
    pub fn download(&self, release: &Release) -> Result<ComponentSource> {
        ensure!(release.size <= MAX_COMPONENT_BYTES, "it is larger than 256 MiB; strip its debug information");
        let Chunks { partition, first_offset, .. } = release.chunks;
        let (mut pieces, first_key) = (Pieces::new(release.size), release.chunk_key(0));
        let prefix = first_key.strip_suffix('0').unwrap_or(&first_key);
        let take = |_, chunk: Content| match chunk.key() {
            Some(key) if key.starts_with(prefix.as_bytes()) => pieces.add(&chunk),
            _ => ControlFlow::Continue(()),
        };
        self.cluster.scan(&self.group, &self.topic, &[(partition, first_offset)], take).map_err(Unfetched)?;
        let bytes = pieces.whole(&release.sha256).map_err(|cause| anyhow!("{cause}; deploy it again"))?;
        Ok(ComponentSource { name: release.name.clone(), bytes: bytes.into() })
    }

    /// Erases the chunks that no rollback can need, old releases, and instances long gone.
    pub async fn tidy(&self) -> Result<()> {
        let litter = self.board.borrow().litter(now());
        // Chunks first: once its release has gone, nobody knows of them.
        for release in &litter.chunks_of {
            let erase = |index| {
                let tombstone = Content::new(Some(release.chunk_key(index).as_bytes()), None, []);
                self.producer.send_to(&self.topic, release.chunks.partition, &tombstone)
            };
            for receipt in Vec::from_iter((0..release.chunks.count).map(erase)) {
                self.landed(receipt).await?;
            }
        }
        for receipt in Vec::from_iter(litter.keys.iter().map(|key| self.erase(key))) {
            self.landed(receipt).await?;
        }
        Ok(())
    }
}

//! A release's component, in chunks on the control topic.

use std::ops::ControlFlow;

use anyhow::{Result, anyhow, ensure};

use super::ControlTopic;
use crate::clock::now;
use crate::config::PluginSettings;
use crate::control::{Attribution, ChunkLocation, ControlRecord, Deployment, Release, Stage};
use crate::letter::overflow::{ChunkAssembler, chunks};
use crate::plugin::{Component, ComponentSource, MAX_COMPONENT_BYTES};
use crate::record::Content;

const CHUNK_BYTES: usize = 512 * 1024;
const MIN_CHUNK_BYTES: usize = 4096;

/// Kafka did not give the chunks, and may later.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
pub struct DownloadError(anyhow::Error);

/// Makes a release that has yet to be uploaded. With no settings, each instance takes those of its config.
pub fn new_release(
    component: &Component,
    source: &ComponentSource,
    settings: Option<PluginSettings>,
    stage: Stage,
    deployed: Deployment,
) -> Release {
    Release {
        attribution: Attribution { at: now(), by: deployed.by.clone() },
        id: format!("{:08x}", fastrand::u32(..)),
        name: component.name.clone(),
        sha256: component.digest.clone(),
        size: source.bytes.len(),
        roles: component.roles(),
        settings,
        stage,
        chunks: ChunkLocation::default(),
        deployed: Some(deployed),
    }
}

impl ControlTopic {
    /// Fills in `release.chunks`. The release itself is still to be written.
    pub async fn upload(&self, release: &mut Release, bytes: &[u8]) -> Result<()> {
        let limit = self.cluster.configs(&[&self.topic]).await?.remove(&self.topic).map(|it| it.max_message_bytes);
        let size = limit.map_or(CHUNK_BYTES, |limit| (limit / 2).clamp(MIN_CHUNK_BYTES, CHUNK_BYTES));
        let partition = self.partitions - 1;
        release.chunks = ChunkLocation { count: bytes.len().div_ceil(size), partition, first_offset: 0 };
        self.write(&ControlRecord::Release(Box::new(Release { stage: Stage::Uploading, ..release.clone() }))).await?;

        let send = |chunk| self.producer.send_to(&self.topic, partition, &chunk);
        let deliveries: Vec<_> = chunks(bytes, size, |index| release.chunk_key(index)).map(send).collect();
        for (index, delivery) in deliveries.into_iter().enumerate() {
            let offset = self.await_ack(delivery).await?;
            if index == 0 {
                release.chunks.first_offset = offset;
            }
        }
        Ok(())
    }

    /// Reads the component and verifies its digest. It blocks.
    pub fn download(&self, release: &Release) -> Result<ComponentSource> {
        ensure!(release.size <= MAX_COMPONENT_BYTES, "it is larger than 256 MiB; strip its debug information");
        let ChunkLocation { partition, first_offset, .. } = release.chunks;
        let mut assembler = ChunkAssembler::new(release.size);
        let first_key = release.chunk_key(0);
        let prefix = first_key.strip_suffix('0').unwrap_or(&first_key);
        let take = |_, chunk: Content| match chunk.key() {
            Some(key) if key.starts_with(prefix.as_bytes()) => assembler.add(&chunk),
            _ => ControlFlow::Continue(()),
        };
        self.cluster.scan(&self.group, &self.topic, &[(partition, first_offset)], take).map_err(DownloadError)?;
        let bytes = assembler.finish(&release.sha256).map_err(|cause| anyhow!("{cause}; deploy it again"))?;
        Ok(ComponentSource { name: release.name.clone(), bytes: bytes.into() })
    }

    /// Deletes the chunks that no rollback can need, old releases, and the reports of instances long gone.
    pub async fn collect_garbage(&self) -> Result<()> {
        let garbage = self.state.borrow().garbage(now());
        // Chunks go first: once their release has gone, nobody knows of them.
        for release in &garbage.chunks_of {
            let delete = |index| {
                let tombstone = Content::new(Some(release.chunk_key(index).as_bytes()), None, []);
                self.producer.send_to(&self.topic, release.chunks.partition, &tombstone)
            };
            for delivery in Vec::from_iter((0..release.chunks.count).map(delete)) {
                self.await_ack(delivery).await?;
            }
        }
        for delivery in Vec::from_iter(garbage.keys.iter().map(|key| self.delete(key))) {
            self.await_ack(delivery).await?;
        }
        Ok(())
    }
}

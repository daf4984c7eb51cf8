//! A request of more than 2,048 processes, whose list and report are files beside its traces.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_api::manifest::{Manifest, Page, PageRef, StoredReport, unpack};
use gputrace_protocol::storage::FileKey;
use gputrace_protocol::{NodeEntry, TraceEntry};
use serde::de::DeserializeOwned;

use super::gateway::{Gateway, file_route};

const PAGES_AT_ONCE: usize = 4;

#[derive(Clone)]
pub struct LargeRequest {
    /// Of any file in its folder.
    key: FileKey,
    pub status: Status,
    pub manifest: Manifest,
}

/// Which of a request's processes are wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Wanted {
    /// Of a large request the suspects and their peers, and of any other all.
    #[default]
    Usual,
    Ranks(BTreeSet<i32>),
    /// Those on one page of a large request's manifest, counted from 0.
    Page(usize),
    All,
}

impl LargeRequest {
    /// Gives `None` for a status that has no manifest.
    pub fn of(namespace: &str, folder: &str, status: &Status) -> Option<Self> {
        let key = FileKey { namespace: namespace.into(), folder: folder.into(), file: String::new() };
        Some(Self { key, manifest: status.manifest.clone()?, status: status.clone() })
    }

    pub fn key(&self, file: &str) -> FileKey {
        FileKey { file: file.into(), ..self.key.clone() }
    }

    /// Reads only the pages that have the wanted processes, and gives their nodes' entries without any others.
    pub async fn entries(&self, gateway: &Gateway, wanted: &Wanted) -> anyhow::Result<Vec<NodeEntry>> {
        let (pages, highlights) = (&self.manifest.pages, &self.status.highlights);
        ensure!(
            !pages.is_empty(),
            "the operator could not store the list of its processes. {}",
            self.manifest.message
        );
        let is_needed = |(index, page): &(usize, &PageRef)| match wanted {
            Wanted::Usual => highlights.iter().any(|one| one.rank.is_none_or(|rank| page.may_have(rank))),
            Wanted::Ranks(ranks) => ranks.iter().any(|&rank| page.may_have(rank)),
            Wanted::Page(wanted) => index == wanted,
            Wanted::All => true,
        };
        let names: Vec<_> =
            pages.iter().enumerate().filter(is_needed).map(|(_, page)| page.file.clone()).collect();
        let read = stream::iter(names).map(|name| async move { self.read::<Page>(gateway, &name).await });
        let read: Vec<_> = read
            .buffered(PAGES_AT_ONCE)
            .try_collect()
            .await
            .context("cannot read the list of its processes")?;
        let is_wanted = |trace: &TraceEntry| match wanted {
            Wanted::Usual => highlights.iter().any(|one| one.file == trace.file_name()),
            Wanted::Ranks(ranks) => trace.rank.is_some_and(|rank| ranks.contains(&rank)),
            Wanted::Page(_) | Wanted::All => true,
        };
        let mut entries: Vec<_> = read.into_iter().flat_map(|page| page.nodes).collect();
        for entry in &mut entries {
            entry.traces.retain(is_wanted);
        }
        Ok(entries)
    }

    pub async fn report(&self, gateway: &Gateway) -> anyhow::Result<StoredReport> {
        ensure!(!self.manifest.report.is_empty(), "it has no report");
        let mut report: StoredReport =
            self.read(gateway, &self.manifest.report).await.context("cannot read its report")?;
        if let Some(inspection) = &mut report.inspection {
            inspection.profile = std::mem::take(&mut report.profile);
        }
        Ok(report)
    }

    /// Reads one file from the first place that has it whole.
    async fn read<T: DeserializeOwned>(&self, gateway: &Gateway, name: &str) -> anyhow::Result<T> {
        let mut found = Err(anyhow!("no place has it"));
        for place in self.manifest.places() {
            let bytes = gateway.bytes(&file_route(&self.key(name), &place)?).await;
            found = bytes.and_then(|bytes| Ok(unpack(name, &bytes)?));
            if found.is_ok() {
                break;
            }
        }
        found
    }
}

//! Stores a large request's lists and report, before the status that names their files is written.

use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_api::manifest::{Manifest, Packed, Page, PageRef, pack};
use gputrace_protocol::clip;
use gputrace_protocol::limits::MAX_MESSAGE;
use gputrace_protocol::storage::{MANIFEST_STATUS, Place, TraceInfo};
use tokio::task::block_in_place;

use super::status::pages;
use crate::results::ManifestStore;

/// Notes in the status, which is without its lists, where the files are. If no place takes them, it goes on naming
/// the earlier files, and marks them as outdated.
pub async fn store(
    store: &ManifestStore<'_>,
    info: &TraceInfo,
    status: &mut Status,
    lists: &Page,
    report: Option<&Packed>,
) -> std::io::Result<()> {
    let own: Vec<_> =
        lists.nodes.iter().map(|entry| &entry.name).chain(&lists.target_nodes).map(String::as_str).collect();
    let places = |status: &Status| {
        status.manifest.as_ref().map(|manifest| store.places(manifest, &own)).unwrap_or_default()
    };
    let first = places(status);
    store_in(store, first.clone(), info, status, lists, report).await?;
    // A keeper that has only now turned out to be gone is replaced at once: a finished request may never be written again.
    let second = places(status);
    if second.iter().any(|place| !first.contains(place)) {
        store_in(store, second, info, status, lists, report).await?;
    }
    Ok(())
}

async fn store_in(
    store: &ManifestStore<'_>,
    places: Vec<Place>,
    info: &TraceInfo,
    status: &mut Status,
    lists: &Page,
    report: Option<&Packed>,
) -> std::io::Result<()> {
    let Some(before) = status.manifest.clone() else { return Ok(()) };
    let report = match report {
        Some(report) => Some(report.clone()),
        None => report_for_new_places(store, &before, &places).await,
    };
    let (mut references, mut files) = (Vec::new(), Vec::from_iter(report.clone()));
    block_in_place(|| {
        for page in pages(lists) {
            let ranks = || page.nodes.iter().flat_map(|entry| &entry.traces).filter_map(|trace| trace.rank);
            let packed = pack(&page)?;
            references.push(PageRef {
                file: packed.name.clone(),
                first_rank: ranks().min(),
                last_rank: ranks().max(),
            });
            files.push(packed);
        }
        std::io::Result::Ok(())
    })?;
    let lacking = |place: &Place| {
        let has_it = |file: &Packed| {
            let mut stored = before.pages.iter().map(|page| &page.file).chain([&before.report]);
            before.places().contains(place) && stored.any(|name| *name == file.name)
        };
        files.iter().filter(|file| !has_it(file)).cloned().collect()
    };
    let (places, error) = store.store(places, info, lacking).await;
    if places.is_empty() {
        let cause =
            error.as_deref().unwrap_or("There is no bucket, and no agent of this release to hold it.");
        status.manifest = Some(Manifest { outdated: true, message: clip(cause, MAX_MESSAGE), ..before });
        return Ok(());
    }
    status.manifest = Some(Manifest {
        pages: references,
        report: report.map_or(before.report.clone(), |report| report.name),
        keepers: places.iter().filter_map(Place::node).map(Into::into).collect(),
        in_bucket: places.contains(&Place::Bucket),
        outdated: false,
        message: clip(&error.unwrap_or_default(), MAX_MESSAGE),
        ..before
    });
    if status.phase.is_finished() {
        // It only serves a request that is deleted, so a failure costs nothing now.
        let copy = Packed { name: MANIFEST_STATUS.into(), bytes: serde_json::to_vec(status)? };
        store.store(places, info, |_| vec![copy.clone()]).await;
    }
    Ok(())
}

/// Reads the stored report back, if a place that lacks it is to hold the manifest from now on.
async fn report_for_new_places(
    store: &ManifestStore<'_>,
    before: &Manifest,
    places: &[Place],
) -> Option<Packed> {
    if before.report.is_empty() || places.iter().all(|place| before.places().contains(place)) {
        return None;
    }
    store.file(before, &before.report).await.ok()
}

//! The table of the operator's calls to an agent. Both sides take their routes and types from it.
//!
//! Calls travel as JSON, over HTTP/2 with mutual TLS. Every call can be repeated.

use gputrace_analysis::Digested;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::capability::Capability;
use crate::live::Live;
use crate::node_entry::NodeEntry;
use crate::order::{Order, Withdrawal};
use crate::pace::StepHistory;
use crate::process_list::{ProcessList, ProcessListRequest};
use crate::reduction::{FileSelection, ManifestFile};
use crate::reference::{NamespaceName, RequestName, RequestRef};
use crate::roster::Assignment;
use crate::storage::{FolderSummary, StoredFolder, StoredRequest};
use crate::survey::{Survey, SurveyRequest};

/// The first part of every route's path.
pub const VERSION: &str = "v1";
/// The largest body of a call or an answer, and the longest event, in bytes.
pub const MAX_BODY: usize = 4 << 20;

/// `POST /v1/file` takes a [`Fetch`](crate::storage::Fetch), and streams the file's bytes. It
/// answers 404 only when the agent does not have the file.
pub const FILE: &str = "file";
/// `GET /v1/events` streams one [`Event`](crate::Event) a line, for as long as the caller listens.
pub const EVENTS: &str = "events";

/// A call that is sent as `POST /v1/NAME`, and has one answer.
pub trait Call: 'static {
    const NAME: &'static str;
    type Body: Serialize + DeserializeOwned + Send + Sync + 'static;
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    /// What an agent must list in its `GpuNode` to be sent this body. `None` means that every agent takes it.
    fn needs(body: &Self::Body) -> Option<Capability>;
}

macro_rules! calls {
    ($($(#[$doc:meta])* $call:ident = $name:literal, $body:ty => $answer:ty, needs $needs:expr;)*) => {$(
        $(#[$doc])*
        pub struct $call;

        impl Call for $call {
            const NAME: &'static str = $name;
            type Body = $body;
            type Answer = $answer;

            fn needs(body: &$body) -> Option<Capability> {
                let needs: fn(&$body) -> Option<Capability> = $needs;
                needs(body)
            }
        }
    )*};
}

calls! {
    /// Finds the processes that a request can trace.
    TakeSurvey = "survey", SurveyRequest => Survey, needs |_| Some(Capability::Trace);
    /// Starts a capture, and gives the node's entry.
    PlaceOrder = "order", Order => NodeEntry, needs |order| Some(order.kind.capability());
    /// Finds the processes that a request can inspect.
    TakeInspectionSurvey = "inspection-survey", SurveyRequest => Survey, needs |_| Some(Capability::Inspection);
    /// Starts an inspection. It has a route of its own, since an agent of release 1 would trace for any order.
    PlaceInspectionOrder = "inspection-order", Order => NodeEntry, needs |_| Some(Capability::Inspection);
    /// Takes a request back, and gives the node's entry if it has one.
    Withdraw = "withdraw", Withdrawal => Option<NodeEntry>, needs |_| None;
    /// Lists a target's processes, for `ps` and `doctor`.
    ListProcesses = "inspect", ProcessListRequest => ProcessList, needs |_| None;
    /// Finds the stored folders of the requests that had a name.
    FindFolders = "kept", RequestName => Vec<StoredFolder>, needs |_| None;
    /// Reads the live figures of a namespace's workers, and of the node's GPUs.
    ReadLive = "live", NamespaceName => Live, needs |_| None;
    /// Names the GPU logs of some pods.
    AssignLogs = "assign", Vec<Assignment> => (), needs |_| None;
    /// Lists the requests that still hold a process on the node.
    ListOpenOrders = "open-orders", () => Vec<RequestRef>, needs |()| Some(Capability::Listing);
    /// Lists every request's folder on the node.
    ListFolders = "folders", () => Vec<FolderSummary>, needs |()| Some(Capability::Listing);
    /// Lists the newest requests of a namespace that have files on the node.
    ListStored = "stored", NamespaceName => Vec<StoredRequest>, needs |_| Some(Capability::Watching);
    /// Reads the history of the step of each of a namespace's pods.
    ReadSteps = "steps", NamespaceName => Vec<StepHistory>, needs |_| Some(Capability::Watching);
    /// Reduces the digests of some traces to outlines, in their order. It fails if the node lacks one.
    OutlineTraces = "outline", FileSelection => Vec<Digested>, needs |_| Some(Capability::Reducing);
    /// Reduces the one digest that lies beside some inspections to an outline.
    OutlineInspections = "inspection-outline", FileSelection => gputrace_inspect::Digest, needs |_| Some(Capability::Reducing);
    /// Deletes these traces of a request, and lets its others go on to the bucket. It gives the node's entry if it has one.
    Discard = "discard", FileSelection => Option<NodeEntry>, needs |_| Some(Capability::Reducing);
    /// Stores a page of a request's manifest, or its report.
    KeepManifestFile = "manifest-file", ManifestFile => (), needs |_| Some(Capability::Reducing);
}

//! Every item that release 1 exported from a module whose contents have moved. If one is lost, the
//! tests do not compile.

#![expect(unused_imports, reason = "the imports are the test")]

use crate::agent::{
    Assignment, Candidate, Cause, Event, Fetch, Inquiry, MAX_BODY, Member, Order, Pacing, PodRef, Problem,
    ProcessRef, Purpose, Question, RequestRef, Roster, RosterPod, Survey, Window, Withdrawal, since,
};
use crate::gateway::{
    About, AgentCheck, GpuShare, Inspection, Live, LiveGpu, LiveWorker, ProcessInfo, SERVICE, Tenant,
};
use crate::limits::{
    DEFAULT_DURATION, DEFAULT_TIMEOUT, DEFAULT_WARMUP, MAX_ATTEMPTS, MAX_DURATION, MAX_ITERATIONS,
    MAX_MESSAGE, MAX_PIDS, MAX_PROCESSES, MAX_WAIT, MAX_WARMUP,
};
use crate::run::Worker;
use crate::schedule::start_time;
use crate::storage::{
    DIGEST, FileKey, GPU_SAMPLES, INFO, Kept, MAX_NAME, SIDECARS, StorageState, StorageStatus, TRACE,
    TraceInfo, folder, is_name, short, split_folder,
};
use crate::{Failure, Missing, NodeEntry, Reason, Record, TraceEntry, TraceState, clip};

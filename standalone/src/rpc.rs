//! dynolog's RPC, one call on each connection.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use anyhow::{bail, ensure};
use gputrace_kineto::rpc::{self, Call, OnDemand, Reply};
use gputrace_kineto::wire::NpuSubject;
use gputrace_node::capture::kineto::listing;
use gputrace_node::daemon::registry::Polling;
use gputrace_node::pods::LOCAL_NAMESPACE;
use gputrace_node::processes::software;
use gputrace_node::telemetry::gpus::Gpus;
use gputrace_protocol::{RequestRef, SurveyRequest};
use serde_json::{Value, json};

use crate::connections::Incoming;
use crate::request::Tracer;

/// Calls at work, and those that wait for a trace.
const MAX_CALLS: usize = 128;

pub struct Rpc {
    tracer: Tracer,
    gpus: Gpus,
    /// Each call at work holds a clone.
    calls: Arc<()>,
}

impl Rpc {
    pub fn new(tracer: Tracer, gpus: Gpus) -> Self {
        Self { tracer, gpus, calls: Arc::default() }
    }

    /// Reads one call, and answers it.
    pub fn answer(&self, mut incoming: Incoming) {
        let call = read(&mut incoming);
        let stream = incoming.into_stream();
        if let Err(error) = call.and_then(|call| self.carry_out(call, &stream)) {
            // The caller may have left.
            let _ = send(&stream, &json!({"status": format!("failed: {error}")}));
        }
    }

    fn carry_out(&self, call: Call, stream: &TcpStream) -> anyhow::Result<()> {
        let at_work = Arc::clone(&self.calls);
        ensure!(Arc::strong_count(&at_work) - 1 <= MAX_CALLS, "{MAX_CALLS} calls are at work already");
        let reply = match call {
            Call::GetStatus => status(&self.tracer.registry.pollers()),
            Call::GetVersion => json!({"version": env!("CARGO_PKG_VERSION")}),
            Call::GetGpus => {
                json!({"inventory": self.gpus.watcher.inventory(), "sample": self.gpus.watcher.sample()})
            }
            Call::GetProcesses => {
                let request = RequestRef { namespace: LOCAL_NAMESPACE.into(), ..RequestRef::default() };
                let groups = self.tracer.find(&SurveyRequest { request, ..SurveyRequest::default() });
                let builds = software::builds(&groups, &self.tracer.census.watchdog).wait();
                json!({"processes": listing::list(&groups, &builds), "warnings": software::version_warnings(&builds)})
            }
            Call::Other => bail!(
                "gputrace does not offer that call. It has getStatus, getVersion, setKinetOnDemandRequest, getProcesses \
                 and getGpus, and uses no DCGM that would have to be paused"
            ),
            Call::SetKinetOnDemandRequest(call) => return self.trace(&call, stream, at_work),
        };
        send(stream, &reply)
    }

    /// Begins a trace and replies. It then sees the trace through, also when the caller leaves.
    fn trace(&self, call: &OnDemand, stream: &TcpStream, at_work: Arc<()>) -> anyhow::Result<()> {
        // dynolog's client panics at a reply that lacks the usual fields.
        let refusal = |error| (Reply { status: Some(format!("failed: {error}")), ..Reply::default() }, None);
        let (reply, running) = self.tracer.begin(call).unwrap_or_else(refusal);
        let sent = send(stream, &reply);
        let Some(running) = running else { return sent };
        if call.gputrace.is_some_and(|wishes| wishes.wait) {
            return send(stream, &running.finish());
        }
        drop((at_work, stream.shutdown(std::net::Shutdown::Both)));
        running.finish();
        Ok(())
    }
}

fn read(incoming: &mut Incoming) -> anyhow::Result<Call> {
    let mut prefix = [0; 4];
    incoming.read_exact(&mut prefix)?;
    let mut body = vec![0; rpc::length(prefix)?];
    incoming.read_exact(&mut body)?;
    Ok(rpc::decode(&body)?)
}

fn send(mut stream: &TcpStream, message: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(stream.write_all(&rpc::frame(message))?)
}

/// The reply to `getStatus`. It has msMonitor's fields once one of its clients has reported.
fn status(pollers: &[Polling]) -> Value {
    let mut reply = json!({"status": 1});
    let latest = |subject: NpuSubject| {
        pollers.iter().filter_map(|poller| poller.client.npu[subject as usize]).max_by_key(|(at, _)| *at)
    };
    let [trace, monitor] =
        [NpuSubject::Trace, NpuSubject::Monitor].map(|subject| latest(subject).map(|(_, status)| status));
    if trace.or(monitor).is_some() {
        let [trace, monitor] = [trace, monitor].map(Option::unwrap_or_default);
        (reply["nputrace"], reply["npumonitor"]) = (trace.name().into(), monitor.name().into());
        reply["current_step"] = trace.current_step.into();
        if trace.has_steps() {
            (reply["start_step"], reply["stop_step"]) = (trace.start_step.into(), trace.stop_step.into());
        }
    }
    reply
}

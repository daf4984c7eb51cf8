//! Each node's agent and GPUs.

use std::collections::{BTreeSet, HashMap};

use kube::ResourceExt;
use maud::{Markup, html};

use super::widgets::{badge, bytes, message, number, percent, table};
use crate::ui::models::NodesModel;

pub fn nodes(model: &NodesModel) -> Markup {
    if model.nodes.is_empty() {
        return message(
            "No agent runs",
            html! { p { "Check the chart's " code { "agent.nodeSelector" } " and " code { "agent.tolerations" } ", and the agents' pods." } },
        );
    }
    let samples: HashMap<_, _> = model
        .live
        .iter()
        .flat_map(|live| &live.gpus)
        .map(|gpu| ((gpu.node.as_str(), gpu.sample.index), gpu))
        .collect();
    html! {
        div.heading {
            h1 { "Nodes" }
            form.filters { label { "Pods of namespace" input name="namespace" value=(model.namespace) size="14"; } button { "Show" } }
        }
        div { @if let Some(error) = &model.live_error { p.notice.warn { b { "No live figures. " } (error) } } }
        @for node in &model.nodes {
            @let (name, inventory) = (node.name_any(), node.status.as_ref().and_then(|status| status.inventory.clone()).unwrap_or_default());
            @let gap = model.live.as_ref().map(|live| live.gaps.iter().find(|gap| gap.node == name));
            section {
                h2 { (name) " " (badge(gap.map_or("Unknown", |gap| gap.map_or("Ready", |_| "Unreachable")))) }
                p.soft {
                    "Agent " (number(node.agent().map(|agent| &agent.version))) " · " (inventory.cpus) " CPUs · " (bytes(inventory.memory_bytes.try_into().ok()))
                    @if !inventory.driver_version.is_empty() { " · driver " (inventory.driver_version) }
                    @if !inventory.cuda_version.is_empty() { " · CUDA " (inventory.cuda_version) }
                }
                @if let Some(Some(gap)) = gap { p.notice.bad { (gap.message) } }
                @if !inventory.message.is_empty() { p.notice { (inventory.message) } }
                @if !inventory.gpus.is_empty() {
                    (table(&["#GPU", "Type", "Health", "#Use", "#Memory", "#Temperature", "#Power", "Pods"], html! {
                        @for gpu in &inventory.gpus {
                            @let now = samples.get(&(name.as_str(), gpu.index));
                            @let sample = now.map(|now| now.sample.clone()).unwrap_or_default();
                            @let pods: BTreeSet<_> = now.iter().flat_map(|now| &now.tenants).map(|tenant| tenant.pod.as_deref().unwrap_or("(others)")).collect();
                            tr {
                                th.number scope="row" { (gpu.index) }
                                td title=(gpu.uuid) { (gpu.accelerator_type) @if !gpu.mig_instances.is_empty() { small { (gpu.mig_instances.len()) " MIG instances" } } }
                                td { (badge(&format!("{:?}", sample.health))) small { (sample.message) } }
                                td.number { (percent(sample.utilization_percent)) }
                                td.number { (bytes(sample.memory.map(|memory| memory.used_bytes))) span.soft { " of " (bytes(gpu.memory_bytes.map(i64::unsigned_abs))) } }
                                td.number {
                                    (number(sample.temperature_celsius.map(|degrees| format!("{degrees} °C"))))
                                    @if sample.throttle.is_some_and(gputrace_gpu::Throttle::is_throttled) { small.alert { "! throttled" } }
                                }
                                td.number { (number(sample.power_milliwatts.map(|power| format!("{} W", power / 1000)))) }
                                td.wide { (Vec::from_iter(pods).join(", ")) }
                            }
                        }
                    }))
                }
            }
        }
    }
}

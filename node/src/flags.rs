//! The flags that both agents have.

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use jiff::SignedDuration;

pub const DEFAULT_SAMPLER_PERCENT: u16 = 100;

#[derive(clap::Args, Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct NodeFlags {
    /// libkineto's settings that are the defaults of a request. It is read again when it changes.
    #[arg(long, env = "KINETO_CONFIG", default_value = "/etc/libkineto.conf")]
    pub base_config: PathBuf,

    /// The folder for traces, GPU logs and the journal [default: /var/lib/gputrace, or standalone
    /// /var/tmp/gputrace-UID-PORT].
    #[arg(long, env = "GPUTRACE_DATA_DIR")]
    pub data_dir: Option<PathBuf>,

    /// Refuse a trace whose JSON is larger than this many MiB.
    #[arg(long, default_value_t = 8192)]
    pub max_trace_mib: u32,

    /// Store no trace that would leave fewer MiB than this free on the node's disk.
    #[arg(long, default_value_t = 1024)]
    pub min_free_mib: u32,

    /// The time between samples of the GPUs. 0s leaves only the inventory.
    #[arg(long, default_value = "5s", value_parser = parse_duration)]
    pub gpu_interval: Duration,

    /// NVML's file name, or its path.
    #[arg(long, default_value = "libnvidia-ml.so.1")]
    pub gpu_library: PathBuf,

    /// A driver's folder, to look for that name in.
    #[arg(long)]
    pub gpu_driver_dir: Option<PathBuf>,

    /// Also export dcgm-exporter's metric names.
    #[arg(long)]
    pub dcgm_metrics: bool,

    /// Keep no GPU log for runs.
    #[arg(long)]
    pub no_gpu_log: bool,

    /// Refuse inspections, and sample no stacks beside a trace.
    #[arg(long)]
    pub no_inspection: bool,

    /// The most CPU that sampling stacks takes on this node, in percent of one core. A busy node gives it less.
    #[arg(long, default_value_t = DEFAULT_SAMPLER_PERCENT, value_parser = clap::value_parser!(u16).range(1..))]
    pub max_sampler_cpu_percent: u16,

    /// Only delete the data folder with every trace in it, turn ready, and wait to be stopped.
    #[arg(long)]
    pub purge: bool,
}

/// Reads a duration as Go writes it, such as `500ms` or `1.5h30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    // jiff takes a fraction only in the last part, so each part is read by itself.
    let mut parts =
        text.as_bytes().chunk_by(|before, after| !(before.is_ascii_alphabetic() && after.is_ascii_digit()));
    let add = |sum: Duration, part| {
        sum.checked_add(str::from_utf8(part).ok()?.parse::<SignedDuration>().ok()?.try_into().ok()?)
    };
    (parts.try_fold(Duration::ZERO, add).filter(|_| !text.is_empty()))
        .ok_or_else(|| "write a duration such as 500ms, 5s or 1h30m".to_owned())
}

/// Makes what a log filter says of `gputrace_agent` hold for this crate too, which does most of an agent's work.
pub fn widen_log_filter(filter: &str) -> Result<String, Infallible> {
    let rests = filter.split(',').filter_map(|directive| directive.strip_prefix("gputrace_agent"));
    Ok(rests
        .fold(filter.to_owned(), |all, rest| format!("{all},gputrace_node{rest},gputrace_standalone{rest}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        let millis = |text| parse_duration(text).ok().map(|duration| duration.as_millis());
        assert_eq!(
            ["0", "0s", "500ms", "168h", "1.5h30m"].map(millis),
            [0, 0, 500, 604_800_000, 7_200_000].map(Some)
        );
        assert_eq!(["", "5", "-1s", "soon"].map(millis), [None; 4]);
    }

    #[test]
    fn a_filter_for_the_agent_reaches_its_libraries() {
        assert_eq!(widen_log_filter("warn").unwrap(), "warn");
        let filter = widen_log_filter("info,gputrace_agent::capture=debug").unwrap();
        assert!(filter.split(',').any(|directive| directive == "gputrace_node::capture=debug"), "{filter}");
    }
}

//! The age of a GPU log, which notes no namespace's uid.

use futures::TryStreamExt;
use gputrace_protocol::calls::MAX_BODY;
use gputrace_service::Download;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};
use tokio_util::io::StreamReader;

/// The format of the last field of a sample's row, which is in UTC.
const SAMPLE_TIME: &str = "%Y/%m/%d %H:%M:%S%.f";

/// Gives the time of a log's earliest sample. It reads every line, since a process can choose its own
/// name, and so make an earlier line look like a sample.
pub async fn earliest_sample(log: Download) -> anyhow::Result<Option<Timestamp>> {
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".to_vec(), Vec::new(), MAX_BODY);
    let (mut lines, mut earliest) = (FramedRead::new(StreamReader::new(log.bytes), codec), None);
    while let Some(line) = lines.try_next().await? {
        earliest = earliest.into_iter().chain(sample_time(&line)).min();
    }
    Ok(earliest)
}

fn sample_time(line: &[u8]) -> Option<Timestamp> {
    let field = line.rsplit(|&byte| byte == b',').next()?;
    Offset::UTC.to_timestamp(DateTime::strptime(SAMPLE_TIME, field).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use futures::{StreamExt, stream};
    use gputrace_gpu::{GpuLog, GpuProcess, GpuSample, Inventory, Sample};

    use super::*;

    #[tokio::test]
    async fn a_log_is_as_old_as_its_first_sample_whatever_its_processes_are_called() {
        let (folder, first) = (tempfile::tempdir().unwrap(), "2026-03-04T05:06:07.089Z".parse().unwrap());
        let path = folder.path().join("log.csv");
        let mut log = GpuLog::new(&path, GpuLog::DEFAULT_MAX_BYTES);
        for time in [first, "2026-03-05T00:00:00Z".parse().unwrap()] {
            let process =
                GpuProcess { pid: 1, name: "\n,2099/01/01 00:00:00.000\n".into(), ..GpuProcess::default() };
            let gpu = GpuSample { processes: Some(vec![process]), ..GpuSample::default() };
            log.append(&Inventory::default(), &Sample { time, gpus: vec![gpu], ..Sample::default() }, &[1])
                .unwrap();
        }
        let bytes = stream::iter([Ok(std::fs::read(path).unwrap().into())]).boxed();
        assert_eq!(earliest_sample(Download { length: 0, bytes }).await.unwrap(), Some(first));
    }
}

//! Writes the traces of many ranks as one, on the wall clock.

mod survey;

use std::hash::BuildHasher;
use std::io::{self, BufWriter, Write};
use std::ops::RangeInclusive;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use itertools::Itertools;

use survey::{correct_clocks, survey};

use crate::files::{Input, MERGED_MARK, in_parallel};
use crate::read::event::{Event, microseconds};
use crate::read::file::{Cause, FileError, read_file};
use crate::read::number::plainly_spelled;
use crate::read::{Sink, json};
use crate::render::wording::merging::{self, Remark};
use crate::render::wording::values;
use crate::text::clipped;

/// A trace has a process for each GPU and a few more. Further ones share the last number.
const PROCESSES: usize = 1000;
/// Of a process or a thread, in bytes.
const MAX_NAME: usize = 64;
const MAX_NAMED_THREADS: usize = 10_000;

/// What to keep. The default keeps everything.
#[derive(Clone, Debug, Default)]
pub struct MergeFilter {
    pub ranks: Vec<RangeInclusive<i32>>,
    /// Events that touch the time between these, counted from the start of the earliest chosen trace.
    pub from: Option<Duration>,
    pub to: Option<Duration>,
    pub categories: Vec<String>,
    pub without_categories: Vec<String>,
    pub min_duration: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct Merged {
    pub traces: usize,
    /// Not counting the names of processes and threads.
    pub events: u64,
    /// The files that were left out.
    pub errors: Vec<FileError>,
    /// Sentences on events that were left out, and on clocks that disagree.
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error("cannot write the merged trace: {0}")]
    Write(#[from] io::Error),
    #[error("{0} (it changed while it was merged)")]
    Changed(FileError),
}

/// Streams the merged trace to `output` as plain JSON. Each file is read twice: its base time and
/// rank may follow its events, and a broken one must be known before any of it is written.
pub fn merge(inputs: &[Input], filter: &MergeFilter, output: &mut dyn Write) -> Result<Merged, MergeError> {
    let is_wanted = |rank: Option<i32>| {
        filter.ranks.is_empty()
            || rank.is_some_and(|rank| filter.ranks.iter().any(|range| range.contains(&rank)))
    };
    let may_be_wanted = |input: &&Input| input.context.rank.is_none() || is_wanted(input.context.rank);
    let inputs = inputs.iter().filter(may_be_wanted).cloned().collect_vec();
    let (surveys, errors): (Vec<_>, Vec<_>) = in_parallel(&inputs, survey).into_iter().partition_result();
    let chosen = surveys.into_iter().filter(|survey| is_wanted(survey.rank));
    let mut chosen = chosen.sorted_by_key(|survey| (survey.rank.is_none(), survey.rank)).collect_vec();
    let mut remarks = correct_clocks(&mut chosen);
    let origin = chosen.iter().filter_map(|survey| Some(survey.base + survey.extent?.0)).min().unwrap_or(0);

    let mut output: BufWriter<&mut dyn Write> = BufWriter::with_capacity(64 << 10, output);
    write!(
        output,
        r#"{MERGED_MARK}, "displayTimeUnit": "ms", "baseTimeNanoseconds": {origin}, "traceEvents": ["#
    )?;
    let mut writer =
        Writer { output, filter, is_first: true, events: 0, damaged: 0, trace: Trace::default() };
    let ranks = chosen.iter().map(|survey| survey.rank).counts();
    for (index, survey) in chosen.iter().enumerate() {
        let file = survey.input.path.file_name().unwrap_or_default().to_string_lossy();
        let label = match survey.rank {
            Some(rank) if ranks[&survey.rank] == 1 => format!("rank {rank}"),
            Some(rank) => format!("rank {rank} of {file}"),
            None => file.into_owned(),
        };
        writer.trace = Trace {
            index,
            label,
            shift: survey.base.saturating_sub(origin),
            earliest: survey.earliest,
            ..Trace::default()
        };
        match read_file(&survey.input.path, &mut writer) {
            Ok(_) => writer.name_processes()?,
            Err(Cause::Output(error)) => return Err(error.into()),
            Err(cause) => return Err(MergeError::Changed(cause.at(&survey.input.path))),
        }
    }
    writer.output.write_all(b"\n]}\n")?;
    writer.output.flush()?;
    remarks.extend((writer.damaged > 0).then_some(Remark::Damaged(writer.damaged)));
    let unusable =
        chosen.iter().map(|survey| (survey.input.path.to_string_lossy(), &survey.unusable)).collect_vec();
    let ignored = values::notes(unusable.iter().map(|(file, members)| (file.as_ref(), members.as_slice())));
    Ok(Merged {
        traces: chosen.len(),
        events: writer.events,
        errors,
        notes: remarks.iter().map(merging::note).chain(ignored).collect(),
    })
}

#[derive(Default)]
struct Trace {
    index: usize,
    label: String,
    shift: i64,
    /// Events that begin earlier are damaged.
    earliest: i64,
    processes: Vec<Process>,
    /// Viewers want numbers, and old traces give `stream 7`.
    named_threads: HashMap<(usize, Vec<u8>), usize>,
}

#[derive(Default)]
struct Process {
    pid: Vec<u8>,
    /// `CPU` or `GPU 3`.
    label: String,
    has_events: bool,
}

struct Writer<'a> {
    output: BufWriter<&'a mut dyn Write>,
    filter: &'a MergeFilter,
    is_first: bool,
    events: u64,
    damaged: u64,
    trace: Trace,
}

fn name_of(value: &[u8]) -> String {
    clipped(&json::unescaped(value), MAX_NAME)
}

impl Writer<'_> {
    fn keeps(&self, event: &Event<'_>, start: i64) -> bool {
        let filter = self.filter;
        let nanos = |time: Duration| i64::try_from(time.as_nanos()).unwrap_or(i64::MAX);
        let is_among =
            |names: &[String]| names.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(event.cat));
        start.saturating_add(event.duration()) >= filter.from.map_or(0, nanos)
            && filter.to.is_none_or(|to| start <= nanos(to))
            && (filter.categories.is_empty() || is_among(&filter.categories))
            && !is_among(&filter.without_categories)
            && filter.min_duration.is_none_or(|least| event.duration() >= nanos(least))
    }

    fn process(&mut self, pid: &[u8]) -> usize {
        let (processes, pid) = (&mut self.trace.processes, json::unquoted(pid));
        let key = &pid[..pid.len().min(MAX_NAME)];
        let known = processes.iter().position(|process| process.pid == key);
        if known.is_none() && processes.len() < PROCESSES {
            processes.push(Process { pid: key.to_vec(), label: name_of(pid), has_events: false });
        }
        known.unwrap_or(processes.len() - 1)
    }

    fn pid(&self, process: usize) -> usize {
        (self.trace.index + 1) * PROCESSES + process
    }

    fn begin(&mut self, process: usize) -> io::Result<()> {
        let comma = if std::mem::take(&mut self.is_first) { "" } else { "," };
        write!(self.output, "{comma}\n{{\"pid\":{}", self.pid(process))
    }

    fn metadata(
        &mut self,
        process: usize,
        tid: usize,
        name: &str,
        args: &serde_json::Value,
    ) -> io::Result<()> {
        self.begin(process)?;
        write!(self.output, r#","tid":{tid},"ph":"M","name":"{name}","args":{args}}}"#)
    }

    /// None for a thread whose id can stay as it is.
    fn renumbered_thread(&mut self, process: usize, tid: &[u8]) -> io::Result<Option<usize>> {
        // Perfetto takes thread 0 of every process for the same, and ROCm runs kernels on stream 0.
        if (1..10).contains(&tid.len()) && tid.iter().all(u8::is_ascii_digit) && tid != b"0" {
            return Ok(None);
        }
        let tid = json::unquoted(tid);
        let key = (process, tid[..tid.len().min(MAX_NAME)].to_vec());
        let next = 1_000_000_000 + self.trace.named_threads.len();
        if !self.trace.named_threads.contains_key(&key) && self.trace.named_threads.len() < MAX_NAMED_THREADS
        {
            // Perfetto counts an empty name as an error.
            if !key.1.is_empty() {
                let name = serde_json::json!({"name": name_of(tid)});
                self.metadata(process, next, "thread_name", &name)?;
            }
            self.trace.named_threads.insert(key.clone(), next);
        }
        Ok(Some(self.trace.named_threads.get(&key).copied().unwrap_or(next)))
    }

    fn name_processes(&mut self) -> io::Result<()> {
        let processes = std::mem::take(&mut self.trace.processes);
        for (index, process) in processes.into_iter().enumerate().filter(|(_, process)| process.has_events) {
            let name = format!("{} {}", self.trace.label, process.label);
            self.metadata(index, 0, "process_name", &serde_json::json!({"name": name.trim_end()}))?;
            self.metadata(
                index,
                0,
                "process_sort_index",
                &serde_json::json!({"sort_index": self.pid(index)}),
            )?;
        }
        Ok(())
    }
}

impl Sink for Writer<'_> {
    fn event(&mut self, event: &Event<'_>) -> io::Result<()> {
        let process = self.process(&plainly_spelled(event.pid));
        let start = event.start().map(|start| start.saturating_add(self.trace.shift));
        if event.ph == b"M" {
            if event.name == b"process_labels" {
                let [label] = event.arguments(["labels"]);
                self.trace.processes[process].label = name_of(label);
            }
            if event.name.starts_with(b"process_") {
                return Ok(());
            }
        } else if event.start().is_some_and(|start| start < self.trace.earliest) {
            self.damaged += u64::from(event.category().is_some());
            return Ok(());
        } else if start.is_some_and(|start| self.keeps(event, start)) {
            self.trace.processes[process].has_events = true;
            self.events += 1;
        } else {
            return Ok(());
        }
        let own_tid = plainly_spelled(event.tid);
        let tid = self.renumbered_thread(process, &own_tid)?;
        // Viewers drop what begins before their time zero, so that part is cut off.
        let (start, early) = start.map_or((0, 0), |start| (start.max(0), start.min(0)));
        self.begin(process)?;
        tid.map_or(Ok(()), |tid| write!(self.output, r#","tid":{tid}"#))?;
        for (key, value) in json::members(event.text) {
            match key {
                b"pid" => {}
                b"tid" if tid.is_some() => {}
                b"tid" => {
                    [b",\"tid\":", &*own_tid].iter().try_for_each(|piece| self.output.write_all(piece))?;
                }
                b"ts" => write!(self.output, r#","ts":{}"#, microseconds(start))?,
                b"dur" => write!(
                    self.output,
                    r#","dur":{}"#,
                    microseconds(event.duration().saturating_add(early).max(0))
                )?,
                // Every rank numbers its arrows from 1. Below 2^53, so that JavaScript keeps them apart.
                b"id" => {
                    let id = FixedState::default()
                        .hash_one((self.trace.index, json::unquoted(&plainly_spelled(value))))
                        >> 11;
                    write!(self.output, r#","id":{id}"#)?;
                }
                _ => {
                    [b",\"", key, b"\":", value].iter().try_for_each(|piece| self.output.write_all(piece))?;
                }
            }
        }
        self.output.write_all(b"}")
    }
}

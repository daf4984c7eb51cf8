//! Checks that a file is one whole trace, while it is copied.

use std::io::{self, BufWriter, Read, Write};
use std::time::{Duration, SystemTime};

use crate::read::event::{Event, microseconds, nanoseconds};
use crate::read::number::whole;
use crate::read::{Header, Sink, VerifyError, json, read};

/// What a whole trace holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// Operators, kernels and other work. The profiler's notes about itself do not count.
    pub events: u64,
    /// Kernels, copies and fills on a GPU.
    pub gpu_events: u64,
    /// When the profiler says that it began to record.
    pub started: Option<SystemTime>,
    /// When it says that it stopped. A trace with no events says only this.
    pub ended: Option<SystemTime>,
    /// The length of the window that the profiler says it recorded.
    pub recorded: Option<Duration>,
    /// PyTorch 2.5 writes none.
    pub trace_id: Option<String>,
    /// The global rank that the trace itself gave. An on-demand one does so only with a GPU collective.
    pub rank: Option<i32>,
    /// Bytes and tokens that were not valid JSON, and were replaced in the copy.
    pub repairs: u64,
}

/// Copies a trace to `copy` as strict JSON, and says what it holds. The copy gets `rank` if the
/// trace names none.
///
/// After an error the copy is partial, and must be thrown away.
pub fn copy_verified(trace: impl Read, copy: impl Write, rank: Option<i32>) -> Result<Contents, VerifyError> {
    let output = BufWriter::with_capacity(64 << 10, copy);
    let mut copier = Copier { output, rank: rank.filter(|&rank| rank >= 0), has_info: false };
    let header = read(trace, &mut copier)?;
    copier.rank = copier.rank.or(header.rank);
    copier.finish().map_err(VerifyError::Write)?;
    Ok(Contents::of(header))
}

impl Contents {
    pub(crate) fn of(header: Header) -> Self {
        Self {
            events: header.events,
            gpu_events: header.gpu_events,
            started: header.window.and_then(|(start, _)| header.wall_time(start?)),
            ended: header.window_end.and_then(|end| header.wall_time(end)),
            recorded: header.window.and_then(|(_, length)| length.try_into().ok()).map(Duration::from_nanos),
            trace_id: header.trace_id,
            rank: header.rank,
            repairs: header.repairs,
        }
    }
}

struct Copier<W: Write> {
    output: BufWriter<W>,
    rank: Option<i32>,
    has_info: bool,
}

impl<W: Write> Copier<W> {
    fn finish(mut self) -> io::Result<()> {
        // Only now is it known to be missing: libkineto writes it after the events of an on-demand trace.
        if let (Some(rank), false) = (self.rank, self.has_info) {
            write!(self.output, r#", "distributedInfo": {{"rank": {rank}}}"#)?;
        }
        self.output.write_all(b"}")?;
        self.output.into_inner().map(drop).map_err(io::IntoInnerError::into_error)
    }

    fn member(&mut self, before: &[u8], key: &[u8], value: &[u8]) -> io::Result<()> {
        [before, b"\"", key, b"\": ", value].iter().try_for_each(|piece| self.output.write_all(piece))
    }
}

impl<W: Write> Sink for Copier<W> {
    fn event(&mut self, event: &Event<'_>) -> io::Result<()> {
        if !event.ts.starts_with(b"\"") && !event.dur.starts_with(b"\"") {
            return self.between(event.text);
        }
        // HTA does arithmetic on times, so they must be numbers.
        for (index, (key, value)) in json::members(event.text).into_iter().enumerate() {
            let time = nanoseconds(value).filter(|_| matches!(key, b"ts" | b"dur")).map(microseconds);
            let value = time.as_ref().map_or(value, String::as_bytes);
            self.member(if index == 0 { b"{" } else { b", " }, key, value)?;
        }
        self.between(b"}")
    }

    fn field(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        if key != b"distributedInfo" {
            return self.between(value);
        }
        self.has_info = true;
        let members = json::members(value);
        let written = members.iter().rfind(|(key, _)| key == b"rank").map(|&(_, rank)| rank);
        let own = written.and_then(whole::<i32>);
        let Some(rank) = own.filter(|&rank| rank >= 0).or(self.rank) else { return self.between(value) };
        // HTA looks for this very text, space included.
        let wanted = format!(r#""rank": {rank}"#);
        if written == Some(rank.to_string().as_bytes())
            && value.windows(wanted.len()).any(|text| text == wanted.as_bytes())
        {
            return self.between(value);
        }
        write!(self.output, "{{{wanted}")?;
        for (key, value) in members.into_iter().filter(|(key, _)| key != b"rank") {
            self.member(b", ", key, value)?;
        }
        self.between(b"}")
    }

    fn between(&mut self, text: &[u8]) -> io::Result<()> {
        self.output.write_all(text)
    }
}

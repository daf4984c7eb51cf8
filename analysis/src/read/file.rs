//! Opens a trace file, plain or gzip, and says what is wrong with it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;

use super::{Header, Sink, VerifyError};
use crate::text::printable;

/// What went wrong, and with which file.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", printable(&path.to_string_lossy()))]
pub struct FileError {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("cannot read it: {0}. Check the path and the file, or fetch it again")]
    Unreadable(io::Error),
    #[error(
        "the file is empty. The process may have ended, or its disk filled, before it wrote; trace again"
    )]
    Empty,
    #[error(
        "the file is cut off before the trace ends. Fetch it again, or trace again with room on the disk"
    )]
    CutOff,
    #[error("not a trace: {0}. Give a PyTorch profiler's JSON file, plain or gzip")]
    NotATrace(String),
    #[error("the folder holds no traces. Their names must end in .json or .gz")]
    NoTraces,
    #[error("the trace has more than {0} GPU events, the most that is analyzed here. Trace a shorter time")]
    TooManyGpuEvents(u64),
    #[error("the sidecar is not valid: {0}. Download it again, or delete it")]
    BadSidecar(String),
    #[error("cannot write the output: {0}")]
    Output(io::Error),
}

impl Cause {
    pub(crate) fn at(self, path: &Path) -> FileError {
        FileError { path: path.to_owned(), cause: self }
    }
}

pub(crate) fn open(path: &Path) -> Result<Box<dyn Read>, Cause> {
    let mut file = BufReader::with_capacity(64 << 10, File::open(path).map_err(Cause::Unreadable)?);
    // No JSON begins with gzip's first byte, and a pipe may give no more than one.
    Ok(match file.fill_buf().map_err(Cause::Unreadable)? {
        [] => return Err(Cause::Empty),
        [0x1f, ..] => Box::new(MultiGzDecoder::new(file)),
        _ => Box::new(file),
    })
}

pub(crate) fn read_file(path: &Path, sink: &mut impl Sink) -> Result<Header, Cause> {
    super::read(open(path)?, sink).map_err(|error| match error {
        VerifyError::CutOff => Cause::CutOff,
        VerifyError::Invalid(why) => Cause::NotATrace(why),
        VerifyError::Read(error) => Cause::Unreadable(error),
        VerifyError::Write(error) => Cause::Output(error),
    })
}

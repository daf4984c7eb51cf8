//! libkineto's datagrams: a 40-byte header and a body, in native byte order.

use std::ops::BitOr;

use crate::process::JobId;

/// The daemon's name in the abstract socket namespace. The trailing NUL is part of it.
pub const DAEMON_NAME: &[u8] = b"dynolog\0";

/// How the name of every client's socket begins.
pub const CLIENT_PREFIX: &str = "dynoconfigclient";

/// No client sends a longer datagram than this.
pub const MAX_DATAGRAM: usize = 1024;

const TYPE_LEN: usize = 32;
const POLL: &str = "req";
const CONTEXT: &str = "ctxt";
const NPU_TRACE: &str = "npuTraceStatus";
const NPU_MONITOR: &str = "npuMonitorStatus";

/// The kinds of config that a client can take now, or that a request is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kinds(i32);

impl Kinds {
    pub const NONE: Self = Self(0);
    /// The GPU event profiler of old builds.
    pub const EVENTS: Self = Self(1);
    /// Traces. A client clears this bit while its profiler is in use.
    pub const ACTIVITIES: Self = Self(2);

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Kinds {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A datagram from a client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    /// `req`: "is there a config for me?"
    Poll {
        kinds: Kinds,
        job: JobId,
        /// The process and its ancestors, as it numbers them. Anyone can claim any pid.
        claimed_pids: Vec<i32>,
    },
    /// `ctxt`: "I use this GPU; how many of my job do?"
    Context { gpu: i32, claimed_pid: i32, job: JobId },
    /// From Ascend's msMonitor, which expects no reply.
    Npu { subject: NpuSubject, status: NpuStatus, claimed_pid: i32, job: JobId },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NpuSubject {
    Trace,
    Monitor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NpuStatus {
    pub state: i32,
    pub current_step: i32,
    pub start_step: i32,
    pub stop_step: i32,
}

impl Default for NpuStatus {
    fn default() -> Self {
        Self { state: -1, current_step: -1, start_step: -1, stop_step: -1 }
    }
}

impl NpuStatus {
    pub fn name(self) -> &'static str {
        match self.state {
            -1 => "Uninitialized",
            0 => "Idle",
            1 => "Running",
            2 => "Ready",
            _ => "unknown",
        }
    }

    /// Whether its first and last step mean anything.
    pub fn has_steps(self) -> bool {
        matches!(self.state, 1 | 2)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the datagram ends before its last field")]
    Truncated,
    #[error("the header announces {announced} bytes, but {actual} follow")]
    WrongLength { announced: u64, actual: usize },
    #[error("the poll announces {announced} pids, but {bytes} bytes follow")]
    WrongPidCount { announced: i32, bytes: usize },
    #[error("unknown message type {0:?}")]
    UnknownType(String),
}

impl Message {
    pub fn decode(mut datagram: &[u8]) -> Result<Self, DecodeError> {
        let rest = &mut datagram;
        let announced = u64::from_ne_bytes(take(rest)?);
        let padded: [u8; TYPE_LEN] = take(rest)?;
        if usize::try_from(announced) != Ok(rest.len()) {
            return Err(DecodeError::WrongLength { announced, actual: rest.len() });
        }
        let name = padded.split(|&byte| byte == 0).next().unwrap_or_default();
        match String::from_utf8_lossy(name).as_ref() {
            POLL => {
                let kinds = Kinds(i32::from_ne_bytes(take(rest)?));
                let announced = i32::from_ne_bytes(take(rest)?);
                let job = JobId(i64::from_ne_bytes(take(rest)?));
                let (pids, spare) = rest.as_chunks();
                if usize::try_from(announced) != Ok(pids.len()) || !spare.is_empty() {
                    return Err(DecodeError::WrongPidCount { announced, bytes: rest.len() });
                }
                Ok(Self::Poll {
                    kinds,
                    job,
                    claimed_pids: pids.iter().copied().map(i32::from_ne_bytes).collect(),
                })
            }
            CONTEXT => Ok(Self::Context {
                gpu: i32::from_ne_bytes(take(rest)?),
                claimed_pid: i32::from_ne_bytes(take(rest)?),
                job: JobId(i64::from_ne_bytes(take(rest)?)),
            }),
            name @ (NPU_TRACE | NPU_MONITOR) => {
                let mut number = || take(rest).map(i32::from_ne_bytes);
                let status = NpuStatus {
                    state: number()?,
                    current_step: number()?,
                    start_step: number()?,
                    stop_step: number()?,
                };
                let (claimed_pid, _padding) = (number()?, number()?);
                let subject = if name == NPU_TRACE { NpuSubject::Trace } else { NpuSubject::Monitor };
                // Newer clients append fields.
                Ok(Self::Npu { subject, status, claimed_pid, job: JobId(i64::from_ne_bytes(take(rest)?)) })
            }
            other => Err(DecodeError::UnknownType(other.to_owned())),
        }
    }

    /// The datagram as a client sends it.
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Poll { kinds, job, claimed_pids } => {
                let count = i32::try_from(claimed_pids.len()).unwrap_or(i32::MAX);
                let mut body =
                    [&kinds.0.to_ne_bytes()[..], &count.to_ne_bytes(), &job.0.to_ne_bytes()].concat();
                body.extend(claimed_pids.iter().flat_map(|pid| pid.to_ne_bytes()));
                frame(POLL, &body)
            }
            Self::Npu { subject, status, claimed_pid, job } => {
                let numbers =
                    [status.state, status.current_step, status.start_step, status.stop_step, *claimed_pid, 0];
                let body = [numbers.map(i32::to_ne_bytes).as_flattened(), &job.0.to_ne_bytes()].concat();
                frame(if *subject == NpuSubject::Trace { NPU_TRACE } else { NPU_MONITOR }, &body)
            }
            Self::Context { gpu, claimed_pid, job } => frame(
                CONTEXT,
                &[&gpu.to_ne_bytes()[..], &claimed_pid.to_ne_bytes(), &job.0.to_ne_bytes()].concat(),
            ),
        }
    }
}

/// The answer to a poll. With no config it is a bare header, never an empty datagram, which
/// would leave the client deaf for the rest of its life.
pub fn poll_reply(config: &str) -> Vec<u8> {
    // A lone newline counts as a config, and starts a trace with libkineto's defaults.
    frame(POLL, if config.trim().is_empty() { &[] } else { config.as_bytes() })
}

/// The answer to `ctxt`.
pub fn context_reply(count: usize) -> Vec<u8> {
    frame(CONTEXT, &i32::try_from(count).unwrap_or(i32::MAX).to_ne_bytes())
}

fn frame(name: &str, body: &[u8]) -> Vec<u8> {
    let mut datagram = (body.len() as u64).to_ne_bytes().to_vec();
    datagram.extend(name.bytes().chain(std::iter::repeat(0)).take(TYPE_LEN));
    datagram.extend(body);
    datagram
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], DecodeError> {
    let (field, tail) = rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
    *rest = tail;
    Ok(*field)
}

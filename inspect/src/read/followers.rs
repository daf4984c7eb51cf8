//! Starts a follower for a process, and asks several for their heartbeats at once.

use std::io::{self, ErrorKind, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::ioctl_fionbio;

use super::follower::{Answer, FOLLOWER_ARGUMENT};

const MAX_ANSWER_BYTES: usize = 1024;

/// A child that follows one process. The kernel ends it with the thread that started it.
pub struct Follower {
    child: Child,
    input: ChildStdin,
    output: ChildStdout,
    /// What has come of an answer that is not whole.
    unread: Vec<u8>,
    is_asked: bool,
}

impl Follower {
    /// `start_time` is in clock ticks since the boot.
    pub fn start(pid: i32, start_time: u64) -> io::Result<Self> {
        let mut command = Command::new("/proc/self/exe");
        // The agent's environment has the bucket's credentials.
        command.arg(FOLLOWER_ARGUMENT).env_clear();
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (mut input, output) = child.stdin.take().zip(child.stdout.take()).ok_or(ErrorKind::BrokenPipe)?;
        // A child that cannot take it has ended, which the first answer shows.
        let _ = input.write_all(format!("[{pid}, {start_time}]\n").as_bytes());
        ioctl_fionbio(&input, true)?;
        ioctl_fionbio(&output, true)?;
        Ok(Self { child, input, output, unread: Vec::new(), is_asked: true })
    }

    /// Asks for a heartbeat, unless the last question is still open.
    pub fn ask(&mut self) {
        self.is_asked = self.is_asked || self.input.write(b"\n").is_ok();
    }

    /// Gives the answer if it comes by then. An error means that the follower is of no more use.
    pub fn answer_by(&mut self, deadline: Instant) -> io::Result<Option<Answer>> {
        while !self.unread.ends_with(b"\n") {
            let mut buffer = [0; MAX_ANSWER_BYTES];
            match self.output.read(&mut buffer) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(length) if self.unread.len() < MAX_ANSWER_BYTES => self.unread.extend(&buffer[..length]),
                Ok(_) => return Err(ErrorKind::InvalidData.into()),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    let left = deadline.saturating_duration_since(Instant::now());
                    if left == Duration::ZERO {
                        return Ok(None);
                    }
                    let _ =
                        poll(&mut [PollFd::new(&self.output, PollFlags::IN)], left.try_into().ok().as_ref());
                }
                Err(error) => return Err(error),
            }
        }
        self.is_asked = false;
        Ok(Some(serde_json::from_slice(&std::mem::take(&mut self.unread))?))
    }

    /// Tells it to end, and says whether it has. One that is stuck in the kernel ends later.
    pub fn stop(&mut self) -> bool {
        let _ = self.child.kill();
        !matches!(self.child.try_wait(), Ok(None))
    }
}

//! Starts a node's readers, gives each its share of the CPU, and gives up one that is stuck.

use std::io::{self, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};

use super::assignment::{Assignment, READER_ARGUMENT, ReadError};
use super::budget::{self, Budget};
use crate::reading::Reading;

/// The most readers of a node at one time. Each takes a few megabytes of the agent's memory limit.
pub const MAX_READERS: usize = 32;
/// The time that a reader gets beside its sampling, to attach and to answer.
const GRACE: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 8 << 20;

pub struct Readers {
    budget: Mutex<Budget>,
    /// Those that have not ended, also after they were given up.
    running: AtomicUsize,
}

/// A reader at work. Dropping it tells it to finish.
pub struct Reader {
    control: Arc<Mutex<Control>>,
    answer: Receiver<Result<Reading, ReadError>>,
}

struct Control {
    input: Option<ChildStdin>,
    deadline: Instant,
}

/// One of the [`MAX_READERS`] places, which is free again when this is dropped.
struct Place(Arc<Readers>);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.running.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Readers {
    /// Together they use `most_cores` at most, and less on a busy node.
    pub fn new(most_cores: f64) -> Arc<Self> {
        Arc::new(Self { budget: Mutex::new(Budget::new(most_cores)), running: AtomicUsize::new(0) })
    }

    /// How many more can start now.
    pub fn room(&self) -> usize {
        MAX_READERS.saturating_sub(self.running.load(Ordering::Relaxed))
    }

    pub fn start(self: &Arc<Self>, assignment: &Assignment) -> Result<Reader, ReadError> {
        let (earlier, place) = (self.running.fetch_add(1, Ordering::Relaxed), Place(Arc::clone(self)));
        if earlier >= MAX_READERS {
            return Err(ReadError::TooMany(MAX_READERS));
        }
        let deadline = Instant::now() + assignment.duration + GRACE;
        let (control, assignment) =
            (Arc::new(Mutex::new(Control { input: None, deadline })), assignment.clone());
        let ((answered, answer), (began, has_begun)) = (sync_channel(1), sync_channel(1));
        let shared = Arc::clone(&control);
        // The child is this thread's own, so the kernel ends it if the thread or the program ends.
        let supervise = move || {
            let started = spawn(&assignment, &shared);
            let _ = began.send(());
            let mut child = match started {
                Ok(child) => child,
                Err(error) => return drop(answered.send(Err(failed(&error)))),
            };
            let _ = answered.send(follow(&mut child, &place.0, &shared));
            let _ = child.kill();
            // One that is stuck in the kernel keeps its place, and nobody else waits for it.
            let _ = child.wait();
        };
        std::thread::Builder::new().name("reader".into()).spawn(supervise).map_err(|error| failed(&error))?;
        let _ = has_begun.recv();
        Ok(Reader { control, answer })
    }

    fn allowance(&self) -> f64 {
        self.budget.lock().cores() / self.running.load(Ordering::Relaxed).max(1) as f64
    }
}

impl Reader {
    /// Tells it to stop sampling, and to answer within this time.
    pub fn finish_within(&self, time: Duration) {
        let mut control = self.control.lock();
        (control.input, control.deadline) = (None, control.deadline.min(Instant::now() + time));
    }

    /// Gives its answer, if that comes within this time. It has one answer.
    pub fn answer_within(&self, time: Duration) -> Option<Result<Reading, ReadError>> {
        match self.answer.recv_timeout(time) {
            Err(std::sync::mpsc::RecvTimeoutError::Timeout) => None,
            answer => Some(answer.unwrap_or_else(|_| Err(ReadError::Failed("its thread ended".to_owned())))),
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.finish_within(Duration::ZERO);
    }
}

fn failed(error: &io::Error) -> ReadError {
    ReadError::Failed(error.to_string())
}

fn spawn(assignment: &Assignment, control: &Mutex<Control>) -> io::Result<Child> {
    let line = serde_json::to_string(assignment)? + "\n";
    // The agent's environment has the bucket's credentials.
    let mut command = Command::new("/proc/self/exe");
    command
        .arg(READER_ARGUMENT)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn()?;
    if let Some(mut input) = child.stdin.take() {
        // A child that cannot take it has ended, and its exit status says why.
        let _ = input.write_all(line.as_bytes());
        rustix::io::ioctl_fionbio(&input, true)?;
        control.lock().input = Some(input);
    }
    Ok(child)
}

fn follow(child: &mut Child, readers: &Readers, control: &Mutex<Control>) -> Result<Reading, ReadError> {
    let (mut answer, mut output) = (Vec::new(), child.stdout.take().ok_or(ReadError::Stuck)?);
    loop {
        let allowance = format!("{}\n", readers.allowance());
        let left = {
            let Control { input, deadline } = &mut *control.lock();
            // A full pipe means that the child is stuck, which the deadline deals with.
            let _ = input.as_mut().map(|input| input.write(allowance.as_bytes()));
            deadline.checked_duration_since(Instant::now()).ok_or(ReadError::Stuck)?
        };
        if read_some(&mut output, &mut answer, left.min(budget::INTERVAL)).map_err(|error| failed(&error))?
            == Some(0)
        {
            break;
        }
        if answer.len() > MAX_ANSWER_BYTES {
            return Err(ReadError::Failed(format!(
                "its answer is longer than {} MiB",
                MAX_ANSWER_BYTES >> 20
            )));
        }
    }
    let Ok(answer) = serde_json::from_slice::<Result<Reading, ReadError>>(&answer) else {
        let _ = child.kill();
        let status = child.wait().map_err(|error| failed(&error))?;
        return Err(ReadError::Failed(format!("it ended with {status}")));
    };
    answer.map(|mut reading| {
        reading.clean();
        reading
    })
}

/// Reads what comes within the timeout, and gives its length.
fn read_some(output: &mut ChildStdout, answer: &mut Vec<u8>, timeout: Duration) -> io::Result<Option<usize>> {
    match poll(&mut [PollFd::new(output, PollFlags::IN)], timeout.try_into().ok().as_ref()) {
        Ok(0) | Err(rustix::io::Errno::INTR) => return Ok(None),
        ready => ready?,
    };
    let mut buffer = [0; 16 << 10];
    let length = output.read(&mut buffer)?;
    answer.extend(&buffer[..length]);
    Ok(Some(length))
}

//! A TCP server with one request on each connection, and a thread for each.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// The time that a request has to arrive, and each part of a reply has to leave.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(5);
/// Connections that have not yet sent their request. A further one closes the oldest, so the
/// silent ones cannot keep a caller out.
const MAX_READING: usize = 128;
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A connection whose request is being read. Reads fail with `TimedOut` once its time is up.
pub struct Incoming {
    stream: Arc<TcpStream>,
    /// Lives for as long as the connection may be closed to make room.
    _reading: Arc<Weak<TcpStream>>,
    deadline: Instant,
}

impl Incoming {
    /// Says that the request has been read, and gives the stream for the reply.
    pub fn into_stream(self) -> Arc<TcpStream> {
        self.stream
    }
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let late = || io::Error::new(io::ErrorKind::TimedOut, "the request did not come in time");
        let left = self.deadline.checked_duration_since(Instant::now()).ok_or_else(late)?;
        self.stream.set_read_timeout(Some(left))?;
        (&*self.stream)
            .read(buffer)
            .map_err(|error| if error.kind() == io::ErrorKind::WouldBlock { late() } else { error })
    }
}

/// Accepts connections for good, and calls `answer` for each on a thread of its own.
pub fn serve(listener: &TcpListener, answer: impl Fn(Incoming) + Clone + Send + 'static) -> ! {
    let mut all_reading = VecDeque::<Weak<Weak<TcpStream>>>::new();
    loop {
        let Ok((stream, _)) = listener.accept() else {
            std::thread::sleep(ACCEPT_RETRY_PAUSE);
            continue;
        };
        all_reading.retain(|reading| reading.strong_count() > 0);
        if all_reading.len() >= MAX_READING
            && let Some(oldest) = all_reading.pop_front().and_then(|reading| reading.upgrade()?.upgrade())
        {
            // It fails only if the peer has closed it already.
            let _ = oldest.shutdown(Shutdown::Both);
        }
        let (stream, answer) = (Arc::new(stream), answer.clone());
        let reading = Arc::new(Arc::downgrade(&stream));
        all_reading.push_back(Arc::downgrade(&reading));
        let started = stream.set_write_timeout(Some(TRANSFER_TIMEOUT)).and_then(|()| {
            let incoming =
                Incoming { stream, _reading: reading, deadline: Instant::now() + TRANSFER_TIMEOUT };
            std::thread::Builder::new().name("connection".into()).spawn(move || answer(incoming))
        });
        if let Err(error) = started {
            tracing::warn!(%error, "cannot take a connection");
        }
    }
}

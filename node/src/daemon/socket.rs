//! The daemon's socket in one network namespace, or in one folder.
//!
//! A reply from any other address than the one that the client wrote to aborts the job. So every
//! reply leaves through this socket, and goes only to a client that has our own kind of address.

use std::io::{self, IoSliceMut};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicBool, Ordering};

use gputrace_kineto::HostPid;
use gputrace_kineto::wire::{CLIENT_PREFIX, DAEMON_NAME, MAX_DATAGRAM, Message};
use jiff::Timestamp;
use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, UnixAddr, UnixCredentials, recvmsg, sendto, setsockopt, sockopt,
};
use nix::sys::time::{TimeVal, TimeValLike};

/// Each reply that its client has not read yet counts against it.
const SEND_BUFFER_BYTES: usize = 4 << 20;

pub struct Socket {
    socket: UnixDatagram,
    folder: Option<String>,
    is_closed: AtomicBool,
}

/// A well-formed message from a libkineto client, with what the kernel says of it.
pub struct Datagram {
    pub message: Message,
    pub from: UnixAddr,
    /// The name of the client's socket.
    pub client: String,
    pub pid: HostPid,
    pub sent: Timestamp,
}

/// The path of the daemon's socket in a folder.
pub fn socket_file(folder: &str) -> String {
    format!("{folder}/dynolog")
}

impl Socket {
    /// Binds in the calling thread's network namespace, or in a folder that is named exactly as its clients name it.
    pub fn bind(folder: Option<&str>) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&match folder {
            None => SocketAddr::from_abstract_name(DAEMON_NAME)?,
            Some(folder) => SocketAddr::from_pathname(socket_file(folder))?,
        })?;
        setsockopt(&socket, sockopt::PassCred, &true)?;
        setsockopt(&socket, sockopt::ReceiveTimestamp, &true)?;
        setsockopt(&socket, sockopt::SndBufForce, &SEND_BUFFER_BYTES)
            .or_else(|_| setsockopt(&socket, sockopt::SndBuf, &SEND_BUFFER_BYTES))?;
        Ok(Self { socket, folder: folder.map(Into::into), is_closed: AtomicBool::new(false) })
    }

    /// Waits for a datagram. Gives `None` for one that is malformed or must get no reply, and once the socket is closed.
    pub fn receive(&self) -> io::Result<Option<Datagram>> {
        let mut buffer = [0; MAX_DATAGRAM];
        let mut parts = [IoSliceMut::new(&mut buffer)];
        // There is no room for descriptors, so the kernel closes any that are passed.
        let mut control = nix::cmsg_space!(TimeVal, UnixCredentials);
        let received =
            recvmsg::<UnixAddr>(self.socket.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::empty())?;
        let (mut pid, mut sent) = (None, None);
        for message in received.cmsgs().into_iter().flatten() {
            match message {
                ControlMessageOwned::ScmCredentials(credentials) => pid = Some(HostPid(credentials.pid())),
                ControlMessageOwned::ScmTimestamp(time) => {
                    sent = Timestamp::from_microsecond(time.num_microseconds()).ok();
                }
                _ => {}
            }
        }
        let (from, length) = (received.address, received.bytes);
        let whole = || {
            Some(Datagram {
                message: Message::decode(&buffer[..length]).ok()?,
                client: self.client_name(&from?)?,
                from: from?,
                pid: pid?,
                sent: sent.unwrap_or_else(Timestamp::now),
            })
        };
        Ok(whole())
    }

    /// Sends without waiting: a client that reads nothing must not hold up the others.
    pub fn send(&self, datagram: &[u8], to: &UnixAddr) -> io::Result<()> {
        sendto(self.socket.as_raw_fd(), datagram, to, MsgFlags::MSG_DONTWAIT)?;
        Ok(())
    }

    /// Wakes the thread that waits in [`Self::receive`].
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Release);
        // It fails only for what is no socket.
        let _ = self.socket.shutdown(Shutdown::Read);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Acquire)
    }

    /// The name of a client that our reply cannot abort.
    fn client_name(&self, from: &UnixAddr) -> Option<String> {
        let name = match &self.folder {
            None => str::from_utf8(from.as_abstract()?).ok()?.trim_end_matches('\0'),
            Some(folder) => from.path()?.to_str()?.strip_prefix(folder)?.strip_prefix('/')?,
        };
        (name.starts_with(CLIENT_PREFIX) && !name.contains('/')).then(|| name.to_owned())
    }
}

//! Answers the polls of one socket, on a thread that does nothing else.
//!
//! A socket queues only about ten datagrams, and further clients sleep until there is room. So in
//! a burst, whatever delays this thread delays every client that has not been answered. It
//! therefore makes two system calls for each poll, and leaves `/proc` to the [`Lookups`].

use std::io;
use std::sync::Arc;

use gputrace_kineto::ProcessId;
use gputrace_kineto::wire::{self, Message};
use gputrace_protocol::since;
use jiff::Timestamp;
use nix::sys::socket::UnixAddr;

use crate::daemon::cadence::SURELY_READ;
use crate::daemon::lookups::Lookups;
use crate::daemon::registry::{Poll, Registry};
use crate::daemon::socket::{Datagram, Socket};
use crate::host::process;
use crate::metrics::{DatagramOutcome, Metrics};
use crate::supervisor::Supervisor;

/// In a burst the thread competes with every client that it wakes, and at their priority it waits behind them.
const NICENESS: i32 = -10;

/// Answers polls, on any number of sockets.
#[derive(Clone)]
pub struct Responder {
    pub registry: Arc<Registry>,
    pub lookups: Arc<Lookups>,
    pub metrics: Metrics,
    pub supervisor: Supervisor,
}

/// A socket that is answered until this is dropped. An open one would keep a deleted pod's network alive.
pub struct Served(Arc<Socket>);

impl Drop for Served {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Responder {
    /// Starts a thread that answers this socket.
    pub fn serve(&self, socket: Socket) -> io::Result<Served> {
        let (responder, socket) = (self.clone(), Arc::new(socket));
        let served = Served(Arc::clone(&socket));
        self.supervisor.spawn("responder", move || {
            raise_priority();
            responder.run(&socket);
            Ok(())
        })?;
        Ok(served)
    }

    fn run(&self, socket: &Arc<Socket>) {
        loop {
            match socket.receive() {
                _ if socket.is_closed() => return,
                Ok(Some(datagram)) => self.answer(socket, datagram),
                Ok(None) => self.metrics.count_datagram(DatagramOutcome::Malformed),
                // An error belongs to one datagram, or to one call.
                Err(error) => tracing::debug!(%error, "cannot receive a poll"),
            }
        }
    }

    fn answer(&self, socket: &Arc<Socket>, datagram: Datagram) {
        let known = self.registry.recognize(datagram.pid, &datagram.client);
        let outcome = match datagram.message {
            Message::Poll { kinds, job, .. } => {
                let poll =
                    known.map(|id| Poll { id, job, kinds, sent: datagram.sent, socket: &datagram.client });
                self.answer_poll(socket, poll.as_ref(), &datagram)
            }
            Message::Npu { .. } => DatagramOutcome::Answered,
            Message::Context { gpu, job, .. } => {
                let outcome = process::stat(datagram.pid).map_or(DatagramOutcome::UnknownSender, |stat| {
                    let count = self.registry.context(process::id_of(&stat), job, gpu).unwrap_or(0);
                    send(socket, &wire::context_reply(count), &datagram.from)
                });
                return self.metrics.count_datagram(outcome);
            }
        };
        self.metrics.count_datagram(outcome);
        self.lookups.defer(datagram, known);
    }

    /// Replies to a poll. `poll` is absent for a process that is not known yet.
    fn answer_poll(
        &self,
        socket: &Arc<Socket>,
        poll: Option<&Poll<'_>>,
        datagram: &Datagram,
    ) -> DatagramOutcome {
        let &Datagram { from, sent, .. } = datagram;
        match poll.and_then(|poll| Some((poll.id, self.registry.poll(poll).ok()?))) {
            // Nothing can be waiting for a process that we do not know.
            None if since(sent, Timestamp::now()) <= SURELY_READ => {
                send(socket, &wire::poll_reply(""), &from)
            }
            None | Some((_, None)) => DatagramOutcome::Late,
            Some((id, Some(answer))) if answer.hold_back.is_zero() => {
                self.reply(socket, id, &answer.config, &from, sent)
            }
            Some((id, Some(answer))) => {
                let (responder, socket) = (self.clone(), Arc::clone(socket));
                let later = self.supervisor.spawn("held-reply", move || {
                    std::thread::sleep(since(Timestamp::now(), sent + answer.hold_back));
                    responder.reply(&socket, id, &answer.config, &from, sent);
                    Ok(())
                });
                later.map_or(DatagramOutcome::Undeliverable, |()| DatagramOutcome::Answered)
            }
        }
    }

    /// Sends a known process its config. One that cannot be sent shows as one that libkineto dropped, and is tried again.
    fn reply(
        &self,
        socket: &Socket,
        id: ProcessId,
        config: &str,
        to: &UnixAddr,
        polled: Timestamp,
    ) -> DatagramOutcome {
        let outcome = send(socket, &wire::poll_reply(config), to);
        self.registry.update(id, |client| client.cadence.answered(since(polled, Timestamp::now())));
        outcome
    }
}

fn send(socket: &Socket, datagram: &[u8], to: &UnixAddr) -> DatagramOutcome {
    socket.send(datagram, to).map_or(DatagramOutcome::Undeliverable, |()| DatagramOutcome::Answered)
}

/// Raises the calling thread's priority. Without `CAP_SYS_NICE` it stays as it is.
fn raise_priority() {
    let thread = Some(rustix::thread::gettid());
    if rustix::process::getpriority_process(thread).is_ok_and(|niceness| niceness > NICENESS) {
        let _ = rustix::process::setpriority_process(thread, NICENESS);
    }
}

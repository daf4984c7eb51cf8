//! A machine without Kubernetes: a network of its own, with the agent linked as `dynolog` and `dyno`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;
use std::process::Stdio;

use gputrace_kineto::wire::{CLIENT_PREFIX, DAEMON_NAME, Message};
use serde_json::Value;

use crate::command::{Background, Program, program, repository, until};

pub const GET_STATUS: &str = r#"{"fn":"getStatus"}"#;

/// Everyone may write to its folder.
pub struct Host {
    folder: tempfile::TempDir,
}

impl Host {
    /// Moves this thread, and so all that it starts, into a new network namespace.
    pub fn enter() -> Self {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
        program("ip").args(["link", "set", "lo", "up"]).run();
        let host = Self { folder: tempfile::tempdir().unwrap() };
        fs::set_permissions(host.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        for name in ["dynolog", "dyno"] {
            std::os::unix::fs::symlink(built("gputrace-agent"), host.path(name)).unwrap();
        }
        host
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `line` begins with a program of this folder, which it runs in.
    pub fn command(&self, line: &str) -> Program {
        let (name, words) = line.split_once(' ').unwrap_or((line, ""));
        let mut program = program(self.path(name)).args(words.split_whitespace());
        program.command.current_dir(self.path("")).env("KINETO_CONFIG", self.path("base.conf"));
        program.command.env("GPUTRACE_DATA_DIR", self.path("data"));
        program
    }

    /// Puts a program in the folder, where any user can run it.
    pub fn copy(&self, name: &str) {
        program("cp").args([built(name), self.path(name)]).run();
    }

    pub fn spawn(&self, mut program: Program) -> Background {
        let log = || fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        Background(program.command.stdin(Stdio::null()).stdout(log()).stderr(log()).spawn().unwrap())
    }

    /// Starts a daemon, and waits until it answers a call. A connection would prove too little: the daemon binds
    /// its port first of all, and libkineto's socket later.
    pub fn serve(&self, daemon: Program, port: u16) -> Background {
        let daemon = self.spawn(daemon);
        until("the daemon", || try_call(port, GET_STATUS).ok());
        daemon
    }

    /// The agent as `dynolog`, on the default port.
    pub fn agent(&self, flags: &str) -> Background {
        self.serve(self.command(&format!("dynolog --enable_ipc_monitor {flags}")), 1778)
    }

    /// `tests/workloads/trainer.py` on real PyTorch, with a 1 s poll.
    pub fn pytorch(&self, modes: &str) -> Program {
        let mut python =
            program("python").args(["tests/workloads/trainer.py"]).args(modes.split_whitespace());
        python.command.env("KINETO_USE_DAEMON", "1").env("KINETO_ONDEMAND_TRACE_DIR", self.path(""));
        python.command.env("KINETO_CONFIG", repository().join("examples/job/libkineto.conf"));
        python
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// The files whose names begin so.
    pub fn files(&self, start: &str) -> Vec<PathBuf> {
        let entries = self.path("").read_dir().unwrap().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(start))
            .map(|entry| entry.path())
            .collect()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.log());
        }
    }
}

/// A program or library of the build under test.
pub fn built(name: &str) -> PathBuf {
    PathBuf::from(program("sh").args(["-c", "command -v gputrace-agent"]).run()).with_file_name(name)
}

/// One call of dynolog's RPC. Gives the reply's text.
pub fn call(request: &str) -> String {
    try_call(1778, request).unwrap()
}

pub fn reply(stream: TcpStream) -> String {
    try_reply(stream).unwrap()
}

fn try_call(port: u16, request: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.write_all(&[&u32::try_from(request.len()).unwrap().to_ne_bytes(), request.as_bytes()].concat())?;
    try_reply(stream)
}

fn try_reply(mut stream: TcpStream) -> std::io::Result<String> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    std::io::read_to_string(stream.take(u32::from_ne_bytes(length).into()))
}

pub fn read_json(path: &std::path::Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// A socket named as libkineto names its own.
pub fn client_socket() -> UnixDatagram {
    let name = format!("{CLIENT_PREFIX}{}\0", std::process::id());
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap()
}

pub fn send(socket: &UnixDatagram, message: &Message) -> std::io::Result<usize> {
    socket.send_to_addr(&message.encode(), &SocketAddr::from_abstract_name(DAEMON_NAME)?)
}

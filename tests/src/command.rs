//! Runs programs.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

/// The longest wait. It is far below a request's default timeout, so a cause that shows only then fails its test.
/// On an emulated machine, `GPUTRACE_TEST_PATIENCE` multiplies it.
pub(crate) fn wait_timeout() -> Duration {
    let patience = std::env::var("GPUTRACE_TEST_PATIENCE").map_or(1, |times| times.parse().unwrap());
    Duration::from_secs(150) * patience
}

pub struct Program {
    pub command: Command,
    input: Vec<u8>,
}

/// Killed when dropped.
pub struct Background(pub Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Runs a program when dropped, so that a failed test too undoes what it broke.
pub struct OnDrop(Option<Program>);

impl OnDrop {
    pub fn new(program: Program) -> Self {
        Self(Some(program))
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.take().map(Program::attempt) {
            println!("{error}");
        }
    }
}

pub fn program(path: impl AsRef<OsStr>) -> Program {
    let mut command = Command::new(path);
    command.current_dir(repository());
    Program { command, input: Vec::new() }
}

/// A program that talks to the test cluster. It never gets the user's own kubeconfig: these tests break things.
pub(crate) fn client(name: &str, words: &str) -> Program {
    let kubeconfig = std::env::var_os("GPUTRACE_TEST_KUBECONFIG").expect("run these tests with `make test`");
    let mut program = program(name).args(words.split_whitespace());
    program.command.env("KUBECONFIG", kubeconfig);
    program
}

/// `words` are split at spaces.
pub fn kubectl(words: &str) -> Program {
    client("kubectl", words)
}

pub fn helm(words: &str) -> Program {
    client("helm", words)
}

/// `helm` is Helm 4.
pub fn helm3(words: &str) -> Program {
    client(repository().join(".dev/helm3/bin/helm").to_str().unwrap(), words)
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

impl Program {
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn input(self, input: impl ToString) -> Self {
        self.input_bytes(input.to_string().into_bytes())
    }

    pub fn input_bytes(self, input: Vec<u8>) -> Self {
        Self { input, ..self }
    }

    /// Its output, or after a failure the command and its errors.
    pub fn bytes(mut self) -> Result<Vec<u8>, String> {
        let piped = self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().map_err(|error| format!("{:?}: {error}", self.command))?;
        let mut stdin = child.stdin.take().unwrap();
        std::thread::spawn(move || stdin.write_all(&self.input));
        let output = child.wait_with_output().unwrap();
        if output.status.success() {
            return Ok(output.stdout);
        }
        let [out, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        Err(format!("{:?}: {out}{errors}", self.command.get_args().take(8).collect::<Vec<_>>()))
    }

    pub fn attempt(self) -> Result<String, String> {
        self.bytes().map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned())
    }

    #[track_caller]
    pub fn run(self) -> String {
        match self.attempt() {
            Ok(output) => output,
            Err(error) => panic!("{error}"),
        }
    }

    /// Asserts that it fails, and says `expected`.
    #[track_caller]
    pub fn fails_with(self, expected: &str) {
        let error = self.attempt().expect_err(&format!("it should fail with: {expected}"));
        assert!(error.contains(expected), "expected {expected:?} in {error}");
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.args(["--output=json"]).run()).unwrap()
    }
}

/// Starts a program, and gives what `pick` first finds in a line of its output.
pub fn start(mut program: Program, pick: impl Fn(&str) -> Option<String>) -> (Background, String) {
    let mut child = program.command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
    let found = lines.find_map(|line| pick(&line)).expect("the program ended");
    std::thread::spawn(move || lines.count());
    (Background(child), found)
}

/// Waits until `probe` gives something.
#[track_caller]
pub fn until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(started.elapsed() < wait_timeout(), "timed out waiting for {what}");
        // A probe may start kubectl, which takes CPU from what is being waited for.
        std::thread::sleep((started.elapsed() / 8).clamp(Duration::from_millis(200), Duration::from_secs(1)));
    }
}

/// Says that a test does not run, past the test runner's capture. In CI that is a failure.
pub fn skip(why: &str) {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    assert!(std::env::var_os("CI").is_none(), "{test} may not be skipped in CI: {why}");
    std::io::stderr().write_all(format!("skipped: {test}, because {why}\n").as_bytes()).unwrap();
}

//! `kubectl gputrace`, as a user who has one role in one namespace.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{Program, kubectl, program, until};
use crate::sandbox::Sandbox;

pub struct User {
    pub namespace: String,
    home: TempDir,
}

impl Sandbox {
    /// A service account with one of Kubernetes' built-in roles, and its own token.
    pub fn user(&self, role: &str) -> User {
        let subject = format!("{}:{role}", self.name);
        self.kubectl(&format!("create serviceaccount {role}")).run();
        self.kubectl(&format!("create rolebinding {role} --clusterrole={role} --serviceaccount={subject}"))
            .run();
        let mut config = kubectl("config view --minify --flatten").json();
        config["users"][0]["user"] = json!({"token": self.kubectl(&format!("create token {role}")).run()});
        config["contexts"][0]["context"]["namespace"] = self.name.clone().into();
        let user = User { namespace: self.name.clone(), home: tempfile::tempdir().unwrap() };
        std::fs::write(user.path("kubeconfig"), config.to_string()).unwrap();
        until("the role", || user.plugin("list").attempt().ok());
        user
    }
}

impl User {
    /// `kubectl gputrace` with these words.
    pub fn plugin(&self, words: &str) -> Program {
        self.command(program("kubectl").args(["gputrace"]), words)
    }

    /// Makes a program run with the user's rights, in a folder of the user's own.
    pub fn command(&self, program: Program, words: &str) -> Program {
        let mut program = program.args(words.split_whitespace());
        program.command.env("KUBECONFIG", self.path("kubeconfig")).current_dir(self.home.path());
        program
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// The files in one of the user's folders, by name.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        let entries = self.path(folder).read_dir().unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = entries.filter(|path| path.is_file()).collect();
        files.sort();
        files
    }
}

/// Through a strict JSON parser.
pub fn open_trace(path: &Path) -> Value {
    let gzip = flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap());
    serde_json::from_reader(std::io::BufReader::new(gzip)).unwrap()
}

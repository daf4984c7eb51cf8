//! What the tests of this suite share.

use std::fs::{self, File};
use std::path::PathBuf;

use gputrace_tests::host::{Host, built};
use gputrace_tests::{Background, program, until};

/// A host whose `dynolog` and `dyno` are `gputrace-standalone`. Those of a plain host are `gputrace-agent`.
pub fn small_host() -> Host {
    let host = Host::enter();
    for link in ["dynolog", "dyno"].map(|name| host.path(name)) {
        fs::remove_file(&link).unwrap();
        std::os::unix::fs::symlink(built("gputrace-standalone"), link).unwrap();
    }
    host
}

/// Waits until this many processes poll.
pub fn until_listed(host: &Host, dyno: &str, count: usize) {
    until("the polls", || {
        (host.command(&format!("{dyno} ps")).run().lines().count() == count + 1).then_some(())
    });
}

/// Starts a simulated rank of this Slurm job, which writes its traces into a new folder of this name.
pub fn rank(host: &Host, job: u32, folder: &str) -> Background {
    fs::create_dir_all(host.path(folder)).unwrap();
    let mut rank = program("gputrace-bench").args(["trainer"]);
    rank.command.env("SLURM_JOB_ID", job.to_string()).env("KINETO_ONDEMAND_TRACE_DIR", host.path(folder));
    host.spawn(rank)
}

/// A file system in the host's folder, until it is dropped. The suite has a mount namespace of its own.
pub struct Mount {
    pub path: PathBuf,
    /// Closing it fails the calls that hang.
    fuse: Option<File>,
}

impl Mount {
    pub fn tmpfs(host: &Host, name: &str, options: &str) -> Self {
        let path = host.path(name);
        fs::create_dir_all(&path).unwrap();
        program("mount").args(["-t", "tmpfs", "-o", options, "none"]).args([&path]).run();
        Self { path, fuse: None }
    }

    /// Shows one folder of the host's under another name, as a hostPath volume does.
    pub fn bind(host: &Host, source: &str, name: &str) -> Self {
        let [source, path] = [source, name].map(|name| host.path(name));
        fs::create_dir_all(&source).and_then(|()| fs::create_dir_all(&path)).unwrap();
        program("mount").args(["--bind"]).args([&source, &path]).run();
        Self { path, fuse: None }
    }

    /// A FUSE mount whose server never answers. Every call on it hangs, as on a dead NFS mount.
    pub fn dead(host: &Host, name: &str) -> Self {
        let (path, fuse) =
            (host.path(name), File::options().read(true).write(true).open("/dev/fuse").unwrap());
        let options = "fd=0,rootmode=40000,user_id=0,group_id=0,allow_other";
        let mut mount = program("mount").args([
            "--internal-only",
            "--no-canonicalize",
            "-t",
            "fuse",
            "-o",
            options,
            "dead",
        ]);
        assert!(mount.command.arg(&path).stdin(fuse.try_clone().unwrap()).status().unwrap().success());
        Self { path, fuse: Some(fuse) }
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.fuse = None;
        let _ = program("umount").args(["--lazy", "--no-canonicalize"]).args([&self.path]).attempt();
    }
}

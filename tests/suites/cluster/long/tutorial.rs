//! The commands of `docs/tutorial.md`.

use gputrace_tests::cluster::{helm_release, pytorch_image};
use gputrace_tests::{OnDrop, kubectl, program, repository};

/// What the tutorial promises, in its order.
const PROMISES: [&str; 5] = [
    "Rank 2",
    "train.py:34 in __iter__",
    "4 traces verified in slow",
    "% less time",
    "train.py:37 in __iter__",
];

/// The text of each fenced block in this language.
fn blocks(page: &str, language: &str) -> String {
    page.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

#[test]
fn the_tutorial_installs_mends_a_straggler_and_finds_a_hang() {
    let (page, home) = (
        std::fs::read_to_string(repository().join("docs/tutorial.md")).unwrap(),
        tempfile::tempdir().unwrap(),
    );
    for folder in ["charts", "examples"] {
        std::os::unix::fs::symlink(repository().join(folder), home.path().join(folder)).unwrap();
    }
    helm_release("uninstall gputrace --ignore-not-found --wait").run();
    let _no_job = OnDrop::new(kubectl("delete --kustomize=examples/job --ignore-not-found"));

    // The one block marked `bash` starts the cluster, which the tests have done.
    let mut shell = program("timeout").args(["600", "bash", "-euc", &blocks(&page, "sh")]);
    shell
        .command
        .current_dir(home.path())
        .env("KUBECONFIG", std::env::var_os("GPUTRACE_TEST_KUBECONFIG").unwrap());
    shell.command.env("IMAGE", "localhost/gputrace").env("PYTORCH_IMAGE", pytorch_image());
    let printed = shell.run();
    println!("{printed}");
    for (whose, text) in [("the commands", printed), ("the page", blocks(&page, "text"))] {
        PROMISES.iter().fold(text.as_str(), |rest, promise| {
            rest.split_once(promise).unwrap_or_else(|| panic!("{promise:?} is missing from {whose}")).1
        });
    }
}

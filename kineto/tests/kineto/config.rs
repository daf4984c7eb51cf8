use std::time::{Duration, UNIX_EPOCH};

use gputrace_kineto::{ActivityConfig, Config, Options, TracePath, Window};
use proptest::prelude::*;

const ALL: Options = Options { shapes: true, stacks: true, memory: true, flops: true, modules: true };

fn text(file: TracePath, window: Window, options: Options) -> String {
    Config::from(&ActivityConfig { file, window, options, other: gputrace_kineto::OtherKeys::default() })
        .as_str()
        .to_owned()
}

fn path() -> TracePath {
    TracePath::new("/tmp/a.trace").unwrap()
}

#[test]
fn a_timed_trace_names_its_start_last() {
    let start = UNIX_EPOCH + Duration::from_millis(1_798_178_640_298);
    let window = Window::Timed { start, warmup_secs: 1, duration: Duration::from_millis(1500) };
    assert_eq!(
        text(path(), window, Options { shapes: true, ..Options::default() }),
        "ACTIVITIES_LOG_FILE=/tmp/a.trace\nPROFILE_REPORT_INPUT_SHAPES=true\nACTIVITIES_WARMUP_PERIOD_SECS=1\n\
         ACTIVITIES_DURATION_MSECS=1500\nPROFILE_START_TIME=1798178640298"
    );
}

#[test]
fn a_trace_by_steps_cannot_turn_into_a_timed_one() {
    let steps = |align| text(path(), Window::Steps { count: 3, align }, Options::default());
    assert!(
        steps(1).ends_with("ACTIVITIES_DURATION_MSECS=0\nACTIVITIES_ITERATIONS=3\nPROFILE_START_ITERATION=0")
    );
    assert!(steps(8).ends_with("MSECS=0\nACTIVITIES_ITERATIONS=3\nPROFILE_START_ITERATION_ROUNDUP=8"));
}

#[test]
fn a_probe_can_name_its_start() {
    let start = UNIX_EPOCH + Duration::from_millis(1_798_178_640_298);
    let [plain, timed] =
        [Window::Probe, Window::ProbeAt { start }].map(|window| text(path(), window, Options::default()));
    assert_eq!(timed, format!("{plain}\nPROFILE_START_TIME=1798178640298"));
}

#[test]
fn recording_memory_never_asks_for_a_snapshot() {
    let text = text(path(), Window::Probe, ALL);
    assert!(text.contains("\nPROFILE_PROFILE_MEMORY=true"));
    assert!(!text.lines().any(|line| line.starts_with("PROFILE_MEMORY")));
}

#[test]
fn paths_that_libkineto_would_misread_are_refused() {
    let long = format!("/{}", "a".repeat(512));
    for path in
        ["", "tmp/a", "/tmp/a\nPROFILE_MEMORY=true", "/a#b", "/a=b", "/a/../b", "/a.json/b", "/a\"", &long]
    {
        assert!(TracePath::new(path).is_err(), "{path:?}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn no_path_adds_a_line_or_a_comment(path in "/[a-z/.#=\n\r\"\\\\ ]{0,4}") {
        if let Ok(path) = TracePath::new(&path) {
            let text = text(path, Window::Probe, Options::default());
            prop_assert_eq!(text.split(['\n', '\r']).count(), 4);
            prop_assert!(text.lines().all(|line| line.matches('=').count() == 1 && !line.contains('#')));
        }
    }
}

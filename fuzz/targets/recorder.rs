#![no_main]

use gputrace_inspect::recorder::{CodeLayout, Image, Roots, Tail};
use gputrace_inspect::steps::Tracker;
use gputrace_inspect::{Digest, Inspection, Process, Reading, Surroundings, analyze, render};

// The bytes are a process's whole memory, and its first words are PyTorch's variables.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let roots =
        Roots { gpu: Some(Image::BASE), cpu: Some(Image::BASE + 8), registry: Some(Image::BASE + 16) };
    if let Ok(new) = Tail::default().read(&roots, &Image(bytes)) {
        let mut tracker = Tracker::default();
        tracker.add(&new.calls, new.follow_a_loss);
        assert!(tracker.heartbeat(0).and_then(|beat| beat.step).is_none_or(|step| step.seconds > 0.0));
    }
    let recorder =
        roots.read_with_lines(&Image(bytes), &[], CodeLayout::of_python(10 + bytes.len() as u64 % 3));
    let rank = |rank| {
        let reading =
            Reading { rank: Some(rank), recorder: recorder.clone(), seconds: 5.0, ..Reading::default() };
        Inspection::new(Process::default(), Surroundings::default(), reading)
    };
    let text = render::text(&analyze(&[Digest::of(&[rank(0), rank(1)])]));
    assert!(!text.contains(|letter: char| letter.is_control() && letter != '\n'));
});

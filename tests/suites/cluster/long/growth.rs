//! Tells a leak from the ups and downs of a process's use of memory, threads and descriptors.

use gputrace_tests::cluster::Usage;

/// What a process may keep for each request. A cache of Events, which is the least that a request
/// has been seen to leave behind, takes 3.5 KiB.
const KIB_FOR_EACH_REQUEST: u64 = 2;
const SPARE_THREADS_OR_DESCRIPTORS: u64 = 5;
/// A figure at the start, or at the end, is the least of this many samples: work in flight only adds to it.
const WINDOW: usize = 6;

/// One process's use after each round of requests.
pub struct Samples {
    requests_in_a_round: usize,
    rounds: Vec<Usage>,
}

impl Samples {
    pub fn new(requests_in_a_round: usize) -> Self {
        Self { requests_in_a_round, rounds: Vec::new() }
    }

    pub fn add(&mut self, usage: Usage) -> Usage {
        self.rounds.push(usage);
        usage
    }

    /// Says what grew by more than it may.
    pub fn leak(&self) -> Option<String> {
        let last_window = self.rounds.len() - WINDOW;
        let requests = (last_window * self.requests_in_a_round) as u64;
        let excess = |what: &str, figure: fn(&Usage) -> u64, allowed: u64| {
            let [first, last] = [0, last_window]
                .map(|start| self.rounds[start..][..WINDOW].iter().map(figure).min().unwrap());
            (last > first + allowed)
                .then(|| format!("{what} grew from {first} to {last} in {requests} requests"))
        };
        excess("KiB of memory", |usage| usage.anonymous_kib, requests * KIB_FOR_EACH_REQUEST)
            .or_else(|| excess("threads", |usage| usage.threads, SPARE_THREADS_OR_DESCRIPTORS))
            .or_else(|| excess("descriptors", |usage| usage.descriptors, SPARE_THREADS_OR_DESCRIPTORS))
    }
}

#[test]
fn a_leak_of_3_kib_a_request_shows_through_spikes_that_are_no_leak() {
    let leak = |kib_for_each_request: u64, descriptors_for_each_round: u64| {
        let mut samples = Samples::new(20);
        for round in 0..13 {
            let spike = if round % 3 == 0 { 5000 } else { 0 };
            let anonymous_kib = 9000 + spike + round * 20 * kib_for_each_request;
            let descriptors = 20 + round * descriptors_for_each_round;
            samples.add(Usage { resident_kib: 0, anonymous_kib, threads: 8, descriptors });
        }
        samples.leak()
    };
    assert_eq!(leak(0, 0), None);
    assert!(leak(3, 0).unwrap().contains("memory"));
    assert!(leak(0, 1).unwrap().contains("descriptors"));
}

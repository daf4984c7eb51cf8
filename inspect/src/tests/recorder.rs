//! The reader on made-up memory, with each release's offsets written out once more.

use crate::recorder::{Image, Roots, Tail};
use crate::*;

const BASE: u64 = Image::BASE;
const RECORDER: usize = 64;
const RING: usize = 1024;
const CAPACITY: usize = 8;
/// The size of an entry, the shift of its fields against release 2.7, and the place of `retired`.
const RELEASES: [(usize, usize, usize); 3] = [(464, 0, 456), (504, 0, 496), (512, 8, 504)];
const ROOTS: Roots = Roots { cpu: None, gpu: Some(BASE), registry: None };

struct Made(Vec<u8>);

impl Made {
    fn put(&mut self, at: usize, words: &[u64]) {
        for (index, word) in words.iter().enumerate() {
            self.0[at + 8 * index..][..8].copy_from_slice(&word.to_le_bytes());
        }
    }

    fn put_text(&mut self, at: usize, text: &str) {
        self.put(at, &[BASE + at as u64 + 16, text.len() as u64]);
        self.0[at + 16..][..text.len()].copy_from_slice(text.as_bytes());
    }
}

/// NCCL's recorder after this many calls. The last has not finished, and the one before is a member of a batch.
fn memory((size, shift, retired): (usize, usize, usize), count: usize) -> Vec<u8> {
    let (mut made, address) = (Made(vec![0; RING + CAPACITY * size]), |at: usize| BASE + at as u64);
    let ring = RECORDER + if cfg!(target_arch = "aarch64") { 56 } else { 48 };
    made.put(0, &[address(RECORDER)]);
    let end = address(RING + count.min(CAPACITY) * size);
    // Before release 2.10, the next slot is counted only once the ring is full.
    let next = if shift == 0 && count < CAPACITY { 0 } else { count % CAPACITY };
    made.put(ring, &[address(RING), end, end, CAPACITY as u64, next as u64, count as u64]);
    made.put(ring + 96 + 8 * shift + 16, &[address(512)]);
    made.put_text(512 + 64, "0");
    made.put(512 + 96, &[address(700), address(724)]);
    made.put(700, &[0, 4, 8]);
    for id in 0..count {
        let slot = RING + id % CAPACITY * size;
        let at = |offset: usize| slot + shift + offset;
        made.put(slot, &[id as u64]);
        made.put_text(at(16), "default_pg");
        made.put_text(at(48), "0");
        made.put(at(80), &[id as u64 + 1]);
        made.put_text(at(104), "nccl:all_reduce");
        made.put(at(160), &[u64::from(id + 1 == count), 1_800_000_000_000_000_000 + 1000 * id as u64]);
        made.put(at(232), &[address(at(248)), 1, 2]);
        made.put(at(376), &[address(at(392)), 4, 16, 32, 16, 32]);
        made.0[slot + retired] = u8::from(id + 2 < count);
    }
    made.0
}

#[test]
fn each_releases_ring_is_read_before_and_after_it_has_gone_round() {
    for (release, count) in
        RELEASES.into_iter().flat_map(|release| [(release, 3), (release, 8), (release, 21)])
    {
        let recorder = ROOTS.read(&Image(&memory(release, count)), &[]);
        let history = recorder.history().unwrap();
        let calls: Vec<_> = history.calls.iter().map(|call| (call.number, call.is_finished)).collect();
        // A full ring's oldest entry may be the one that is being replaced.
        let first = if count < CAPACITY { 1 } else { count - CAPACITY + 2 };
        assert_eq!(
            calls,
            (first..=count).map(|number| (number as u64, number < count)).collect::<Vec<_>>(),
            "{release:?}"
        );
        assert_eq!(
            (history.kinds[0].operation.as_str(), &history.kinds[0].shape[..]),
            ("all_reduce", &[16, 32][..])
        );
        assert_eq!(history.groups[0].members.iter().collect::<Vec<_>>(), [0, 4, 8]);
    }
}

#[test]
fn a_tail_reads_each_call_once_and_notices_what_the_ring_has_lost() {
    for release in RELEASES {
        let mut tail = Tail::default();
        let looks = [3, 3, 9, 30, 2].map(|count| {
            let new = tail.read(&ROOTS, &Image(&memory(release, count))).unwrap();
            (new.calls.len(), new.follow_a_loss)
        });
        assert_eq!(
            looks,
            [(3, false), (0, false), (6, false), (CAPACITY - 1, true), (2, true)],
            "{release:?}"
        );
    }
}

#[test]
fn a_layout_that_is_not_known_is_refused() {
    for release in [(520, 8, 512), (512, 0, 504)] {
        assert_eq!(ROOTS.read(&Image(&memory(release, 5)), &[]), Recorder::UnknownLayout, "{release:?}");
    }
}

#[test]
fn damaged_memory_gives_a_bounded_history_or_none() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..3000 {
        let mut bytes = memory(RELEASES[random.usize(..3)], random.usize(1..20));
        for _ in 0..random.usize(1..12) {
            let (at, inside) = (random.usize(..bytes.len() / 8) * 8, BASE + random.u64(..2048));
            bytes[at..at + 8].copy_from_slice(&[0, 1, u64::MAX, inside][random.usize(..4)].to_le_bytes());
        }
        let roots = Roots { registry: Some(BASE + random.u64(..128)), ..ROOTS };
        assert!(
            roots
                .read(&Image(&bytes), &[])
                .history()
                .is_none_or(|history| history.calls.len() <= 2 * CAPACITY)
        );
    }
}

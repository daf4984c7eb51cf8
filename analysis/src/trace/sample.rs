//! A bounded sample of launches or of kernels.
//!
//! What is kept depends only on the correlation id, so a launch and its kernels stay or go together.

const MAX_ITEMS: usize = 96 << 10;
/// Neighbouring ids stay or go together, so that an operator keeps all of its launches.
const BLOCK: u32 = 16;

pub(super) struct Sample<T> {
    /// Each with its id.
    pub items: Vec<(u32, T)>,
    /// How often half of the blocks were dropped.
    pub halvings: u32,
}

impl<T> Default for Sample<T> {
    fn default() -> Self {
        Self { items: Vec::new(), halvings: 0 }
    }
}

impl<T> Sample<T> {
    pub fn add(&mut self, id: u32, item: T) {
        if is_kept(id, self.halvings) {
            self.items.push((id, item));
        }
        while self.items.len() >= MAX_ITEMS {
            self.thin_to(self.halvings + 1);
        }
    }

    pub fn thin_to(&mut self, halvings: u32) {
        if halvings > self.halvings {
            self.halvings = halvings;
            self.items.retain(|item| is_kept(item.0, halvings));
        }
    }
}

fn is_kept(id: u32, halvings: u32) -> bool {
    // Fibonacci hashing spreads the blocks evenly, whatever the period of a step.
    (id / BLOCK + 1).wrapping_mul(0x9e37_79b9).leading_zeros() >= halvings
}

//! When a rank did nothing but communicate. Ranks are compared by this: the one that the others wait
//! for has the least of it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::summary::Window;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exposure {
    /// From the trace's first event to its last.
    pub window: Window,
    /// The exposed microseconds in each equal slice of `window`. Empty if the rank did not communicate.
    pub slices: Vec<u32>,
    /// Stands in for `slices` after [`crate::fold_outline`], with a byte or two for each. No file holds it.
    #[serde(skip)]
    pub packed_slices: Vec<u8>,
    /// Where steps begin and end, in microseconds from the start of `window`. Of very many, every few.
    pub step_edges: Vec<u32>,
    /// Collectives, kept or not.
    pub collectives: Calls,
    /// Sends and receives between two ranks, as a pipeline's stages make them.
    pub point_to_point: Calls,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Calls {
    pub count: u64,
    pub total_us: f64,
}

impl Exposure {
    pub(crate) fn calls(&self) -> u64 {
        self.collectives.count.saturating_add(self.point_to_point.count)
    }

    /// Moves `slices` into `packed_slices`.
    pub(crate) fn pack(&mut self) {
        for slice in std::mem::take(&mut self.slices) {
            // Writing to a `Vec` cannot fail.
            let _ = leb128::write::unsigned(&mut self.packed_slices, slice.into());
        }
        self.packed_slices.shrink_to_fit();
    }

    fn unpacked_slices(&self) -> Cow<'_, [u32]> {
        let mut packed = self.packed_slices.as_slice();
        if packed.is_empty() {
            return Cow::Borrowed(&self.slices);
        }
        std::iter::from_fn(|| u32::try_from(leb128::read::unsigned(&mut packed).ok()?).ok()).collect()
    }

    /// The exposed time between each two of the rising `edges`, taken as even within a slice.
    pub(crate) fn between(&self, edges: impl Iterator<Item = f64>) -> Vec<f64> {
        let slices = self.unpacked_slices();
        let per_microsecond = slices.len() as f64 / self.window.duration_us.max(1e-3);
        let (mut passed, mut sum) = (0, 0.0);
        let until = |edge: f64| {
            let position = (edge - self.window.start_us) * per_microsecond;
            while passed < slices.len() && (passed + 1) as f64 <= position + 1e-6 {
                sum += f64::from(slices[passed]);
                passed += 1;
            }
            let partly = slices.get(passed).map_or(0.0, |&slice| f64::from(slice));
            sum + partly * (position - passed as f64).max(0.0)
        };
        let sums: Vec<f64> = edges.map(until).collect();
        sums.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }
}

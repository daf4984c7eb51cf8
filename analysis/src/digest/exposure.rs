//! When a rank did nothing but communicate. Ranks are compared by this: the one that the others wait
//! for has the least of it.

use serde::{Deserialize, Serialize};

use super::summary::Window;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exposure {
    /// From the trace's first event to its last.
    pub window: Window,
    /// The exposed microseconds in each equal slice of `window`. Empty if the rank did not communicate.
    pub slices: Vec<u32>,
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

    /// The exposed time between each two of the rising `edges`, taken as even within a slice.
    pub(crate) fn between(&self, edges: impl Iterator<Item = f64>) -> Vec<f64> {
        let per_microsecond = self.slices.len() as f64 / self.window.duration_us.max(1e-3);
        let (mut passed, mut sum) = (0, 0.0);
        let until = |edge: f64| {
            let position = (edge - self.window.start_us) * per_microsecond;
            while passed < self.slices.len() && (passed + 1) as f64 <= position + 1e-6 {
                sum += f64::from(self.slices[passed]);
                passed += 1;
            }
            let partly = self.slices.get(passed).map_or(0.0, |&slice| f64::from(slice));
            sum + partly * (position - passed as f64).max(0.0)
        };
        let sums: Vec<f64> = edges.map(until).collect();
        sums.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }
}

//! Where the recorder's fields lie. The offsets come from compiling `FlightRecorder.hpp` of each release's
//! CUDA wheel, from 2.7 to 2.16. NCCL and Gloo use one template, so they share them.

/// The recorder begins with two flags and a mutex, which has 8 bytes more on Arm.
pub const RING: u64 = if cfg!(target_arch = "aarch64") { 56 } else { 48 };

/// The fields of an entry. Its record's id is at 0.
#[derive(Clone, Copy)]
pub struct Layout {
    pub entry_size: usize,
    /// A tuple, which libstdc++ lays out backwards: the description, and then the name.
    pub group: usize,
    /// The point-to-point number follows it.
    pub collective_number: usize,
    pub name: usize,
    /// In nanoseconds. The pointer to its end event lies before it.
    pub issued: usize,
    pub is_point_to_point: usize,
    /// A `SmallVector` with each input's number of dimensions.
    pub input_dimensions: usize,
    /// A `SmallVector` with all their sizes.
    pub sizes: usize,
    pub thread: Option<usize>,
    pub retired: usize,
    /// Not in an entry: the distance from the recorder's ring to its map of each group's ranks.
    pub groups_after_ring: u64,
}

const RELEASE_2_7: Layout = Layout {
    entry_size: 464,
    group: 16,
    collective_number: 80,
    name: 104,
    issued: 168,
    is_point_to_point: 184,
    input_dimensions: 232,
    sizes: 376,
    thread: None,
    retired: 456,
    groups_after_ring: 96,
};

const RELEASES_2_8_AND_2_9: Layout =
    Layout { entry_size: 504, thread: Some(456), retired: 496, ..RELEASE_2_7 };

const RELEASES_FROM_2_10: Layout = Layout {
    entry_size: 512,
    group: 24,
    collective_number: 88,
    name: 112,
    issued: 176,
    is_point_to_point: 192,
    input_dimensions: 240,
    sizes: 384,
    thread: Some(464),
    retired: 504,
    groups_after_ring: 160,
};

pub const LAYOUTS: [Layout; 3] = [RELEASES_FROM_2_10, RELEASES_2_8_AND_2_9, RELEASE_2_7];

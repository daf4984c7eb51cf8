//! What `merge` has to say of the traces.

use crate::render::units::{counted, time};

pub(crate) enum Remark {
    Damaged(u64),
    Moved { traces: usize, by_us: f64 },
    Apart { by_us: f64 },
}

pub(crate) fn note(remark: &Remark) -> String {
    match *remark {
        Remark::Damaged(count) => format!("Left out for a damaged time: {}.", counted(count, "event")),
        Remark::Moved { traces, by_us } => format!(
            "The hosts' clocks differ by up to {}. Moved so that their collectives meet: {}.",
            time(by_us),
            counted(traces, "trace"),
        ),
        Remark::Apart { by_us } => format!(
            "The traces lie up to {} apart. They were recorded at different times, or the hosts' clocks differ.",
            time(by_us),
        ),
    }
}

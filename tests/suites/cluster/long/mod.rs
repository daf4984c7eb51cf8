//! What takes too long for `make test`. `make test-long` runs these.

mod growth;
mod outage;
mod queue;
mod release;
mod soak;

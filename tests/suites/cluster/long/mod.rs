//! What takes too long for `make test`. `make test-long` runs these.

mod absence;
mod first_try;
mod growth;
mod outage;
mod queue;
mod release;
mod soak;

//! What takes too long for `make test`. `make test-long` runs these.

mod absence;
mod bucket;
mod chart_upgrade;
mod first_try;
mod growth;
mod in_step;
mod outage;
mod queue;
mod release;
mod repeats;
mod soak;
mod throttling;
mod why;

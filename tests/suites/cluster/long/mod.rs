//! What takes too long for `make test`. `make test-long` runs these.

mod absence;
mod agents;
mod bucket;
mod chart_upgrade;
mod first_try;
mod growth;
mod in_step;
mod outage;
mod queue;
mod release;
mod repeats;
mod retention;
mod runs;
mod soak;
mod stores;
mod throttling;
mod tutorial;
mod uninstall;
mod watching;
mod why;

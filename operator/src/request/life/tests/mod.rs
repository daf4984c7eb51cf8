//! Tests of a request's life, with a given clock and no I/O.

mod agent;
mod interleavings;
mod scenarios;
mod transitions;
mod world;

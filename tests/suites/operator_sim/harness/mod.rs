//! The operator under test, the simulated agents, and a test's own namespace.

pub mod agent;
pub mod bucket;
pub mod client;
pub mod delays;
pub mod disk;
pub mod gateway;
pub mod node;
pub mod operator;
pub mod request;
mod server;
pub mod team;

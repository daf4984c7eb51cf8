//! The daemon that libkineto polls. Nothing here waits for the API server or touches a pod's files.

pub mod base_config;
pub mod cadence;
pub mod lookups;
pub mod networks;
pub mod registry;
pub mod responder;
pub mod socket;

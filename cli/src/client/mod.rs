//! The way to the cluster: the API server, and through it the operator and the stored traces.

pub mod cluster;
pub mod download;
pub mod gateway;
pub mod inspection;
pub mod large_request;
pub mod manifest;
pub mod new_request;
pub mod progress;
pub mod refusal;
pub mod report;
pub mod runtime;
mod transfer;

//! The way to the cluster: the API server, and through it the operator and the stored traces.

pub mod cluster;
mod credential_plugin;
pub mod download;
pub mod gateway;
pub mod inspection;
mod kubeconfig;
pub mod large_request;
mod login;
pub mod manifest;
pub mod new_request;
pub mod progress;
mod proxy;
pub mod refusal;
pub mod report;
pub mod rights;
pub mod runtime;
mod transfer;

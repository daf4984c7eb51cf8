//! The crate's public API, tested from outside.
#![cfg(test)]
#![allow(clippy::cast_precision_loss, clippy::float_cmp, reason = "figures are small, and must be exact")]

mod accounts;
mod cases;
mod comparing;
mod figures;
mod findings;
mod fixture;
mod generated;
mod merging;
mod on_h100;
mod outlines;
mod reading;
mod real;
mod rendering;
mod spelling;
mod stepping;
mod stragglers;
mod synthetic;
mod viewers;

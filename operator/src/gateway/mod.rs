//! The users' way to traces and processes. Every replica serves it, behind the API server's proxy.

mod downloads;
mod installation;
mod live;
mod outliers;
mod process_list;
mod refusal;
mod routes;
mod steps;
mod tickets;
mod workers;

pub use self::routes::Gateway;
pub use self::tickets::Tickets;

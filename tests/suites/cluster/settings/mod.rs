//! With other values of the chart. Tests run in the order of their names, and neighbours share values.

mod gpus;
mod limits;
mod storage;
mod uninstall;

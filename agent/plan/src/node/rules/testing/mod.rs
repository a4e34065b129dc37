//! Tests of the host: `due` works out which is next, `idle` when an idle host may run one, and `run` starts and
//! stops it and judges its result.

mod due;
mod idle;
mod run;

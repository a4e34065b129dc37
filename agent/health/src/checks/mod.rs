//! One file for each check. The list in [`sna_plan::health_checks`] declares them.
//!
//! `cargo fmt` does not find modules that a macro declares, so `make lint` names these files.

use sna_plan::health::Check;

pub use self::bmc::BMC;
use crate::check::HealthCheck;

macro_rules! declare {
    ($(($variant:ident, $name:ident::$type:ident, $($rest:tt)*),)*) => {
        $(mod $name;)*

        pub fn all() -> Vec<(Check, Box<dyn HealthCheck>)> {
            vec![$((Check::$variant, Box::<$name::$type>::default())),*]
        }
    };
}

sna_plan::health_checks!(declare);

//! No job is lost through us, no sick host is open, and what others set in Slurm survives.
//!
//! `make test-slow` runs these, and runs those of the Makefile's `ALSO_ON_24_11` on that Slurm too.

mod blind_spots;
mod epilog;
mod holds;
mod key;
mod latches;
mod machines;
mod records;
mod rollouts;
mod scripts;
mod site_faults;
mod slurm_reboots;

//! Why the node must take no job.

use super::Leave;
use crate::holds::{CHECKING, TESTING};
use crate::{Hold, HoldSource};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum HoldCause {
    /// A finding that drains, or a flaw in the host's membership.
    Fault(Hold),
    /// From `spec.drain`, or from a command on the host.
    Requested(Hold),
    Reboot,
    Restart,
    Standby,
    NewRecord,
    Leaving(Leave),
    Shutdown,
    /// slurmd is about to be restarted, or tries a new key.
    SlurmdAway,
    /// The first checks of a new record, or those after a resume, are running.
    Checking,
    Testing,
    /// A test that gives way to jobs.
    IdleTest,
    /// The controller may cut the power at any moment.
    PowerSwitch,
}

/// When a hold shows in the node's state and reason. Each has the reservation from the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DrainTiming {
    Never,
    /// Until then Slurm's and others' drains must still register.
    OnceIdle,
    /// Administrators look for it in `sinfo -R`.
    AtOnce,
}

impl HoldCause {
    pub fn drain_timing(&self) -> DrainTiming {
        match self {
            Self::Fault(_) | Self::Requested(_) | Self::Shutdown => DrainTiming::AtOnce,
            Self::Leaving(Leave::Force) => DrainTiming::AtOnce,
            Self::Reboot
            | Self::Restart
            | Self::Standby
            | Self::NewRecord
            | Self::Leaving(_)
            | Self::Testing
            | Self::PowerSwitch => DrainTiming::OnceIdle,
            Self::SlurmdAway | Self::Checking | Self::IdleTest => DrainTiming::Never,
        }
    }

    pub fn hold(&self) -> Hold {
        let name = match self {
            Self::Fault(hold) | Self::Requested(hold) => return hold.clone(),
            Self::Reboot => "rebooting",
            Self::Restart | Self::SlurmdAway => "restarting slurmd",
            Self::Standby => "standby",
            Self::NewRecord => "reconfiguring",
            Self::Leaving(_) => "leaving",
            Self::Shutdown => "shutting down",
            Self::Checking => CHECKING,
            Self::Testing | Self::IdleTest => TESTING,
            Self::PowerSwitch => "switching the power",
        };
        Hold::new(HoldSource::Agent, name, "")
    }
}

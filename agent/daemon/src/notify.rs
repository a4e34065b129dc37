//! Tells systemd how the agent is.

use sd_notify::NotifyState;

pub fn tell_systemd(states: &[NotifyState]) {
    // Outside systemd there is nobody to tell.
    let _ = sd_notify::notify(states);
}

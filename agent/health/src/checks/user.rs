//! Whether the accounts in `users` resolve.

use nix::unistd::User;
use sna_plan::health::{Check, Fault, Policy};

use crate::check::HealthCheck;
use crate::probe::Probe;
use crate::setup::ProbeContext;

#[derive(Default)]
pub struct UserCheck;

impl HealthCheck for UserCheck {
    fn probes(&self, _: &ProbeContext, policy: &Policy) -> Vec<Probe> {
        policy.users.iter().flatten().cloned().map(probe).collect()
    }
}

fn probe(name: String) -> Probe {
    Probe::blocking(format!("user:{name}"), fault(&name, "does not resolve in time"), move || {
        (!matches!(User::from_name(&name), Ok(Some(_)))).then(|| fault(&name, "does not resolve"))
    })
}

fn fault(name: &str, what: &str) -> Fault {
    Fault::new(Check::User, &format!("user {name}"), what, "check the name service, such as sssd or LDAP")
}

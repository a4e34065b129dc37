//! The copy of a member that is kept on its host's ServiceAccount.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use sna_api::NodeSetMember;
use sna_api::member::{Assigned, MemberSpec};

/// What is restored when the CRD comes back. Without it, a host under repair would be resumed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberBackup {
    pub spec: MemberSpec,
    pub labels: BTreeMap<String, String>,
}

impl MemberBackup {
    pub fn of(member: &NodeSetMember) -> serde_json::Result<String> {
        let assigned =
            member.spec.assigned.clone().map(|assigned| Assigned { leave: None, grant: None, ..assigned });
        serde_json::to_string(&Self {
            spec: MemberSpec { assigned, ..member.spec.clone() },
            labels: member.labels().clone(),
        })
    }
}

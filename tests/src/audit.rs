//! The requests of the host `n1`, as the API server's audit log has them.

use serde_json::Value;

use crate::lab::Lab;

#[derive(Debug)]
pub struct Request {
    /// `get`, `list`, `watch`, `patch`, and so on.
    pub verb: String,
    pub path: String,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str())
    }

    pub fn is_for_slurm(&self) -> bool {
        self.path.contains("/proxy/")
    }
}

/// Since the lab came up, oldest first.
#[track_caller]
pub fn requests_of_n1(lab: &Lab) -> Vec<Request> {
    let request = |line: &str| {
        let event: Value = serde_json::from_str(line).ok()?;
        Some(Request {
            verb: event["verb"].as_str()?.to_owned(),
            path: event["requestURI"].as_str()?.to_owned(),
        })
    };
    lab.kube().sh("cat /var/log/requests-of-n1.log").lines().filter_map(request).collect()
}

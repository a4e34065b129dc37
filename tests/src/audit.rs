//! The requests of the host `n1`, as the API server's audit log has them.

use crate::lab::Lab;

#[derive(Debug)]
pub struct Request {
    /// Unix seconds.
    pub time: f64,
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

/// Since the lab was last made fresh, oldest first.
#[track_caller]
pub fn requests_of_n1(lab: &Lab) -> Vec<Request> {
    let request = |line: &str| {
        let (time, verb, path) = serde_json::from_str(line).ok()?;
        Some(Request { time, verb, path })
    };
    // The last line may be half written.
    let query = r#"fromjson? | [(.requestReceivedTimestamp | (.[:19] + "Z" | fromdate) + ("0" + .[19:-1] | tonumber)), .verb, .requestURI]"#;
    lab.kube()
        .sh(format!("jq -Rc '{query}' /var/log/requests-of-n1.log"))
        .lines()
        .filter_map(request)
        .collect()
}

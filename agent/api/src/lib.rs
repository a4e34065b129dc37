//! What the agent, the controller and the CLI share: the custom resources, the pool bundle, the
//! join token, and the names of the objects behind them.

pub mod bundle;
pub mod client;
pub mod conditions;
pub mod events;
pub mod lease;
mod lenient;
pub mod manifests;
pub mod member;
pub mod names;
pub mod partition;
pub mod pool;
pub mod request;
pub mod rollout;
#[cfg(test)]
mod samples;
pub mod seal;
pub mod token;
pub mod topology;

pub use bundle::Bundle;
pub use member::NodeSetMember;
pub use partition::Partition;
pub use pool::HostPool;
pub use request::JoinRequest;

/// Seconds since the Unix epoch.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// Formats Unix seconds as RFC 3339.
pub fn format_time(seconds: u64) -> String {
    let time = i64::try_from(seconds).ok().and_then(|s| k8s_openapi::jiff::Timestamp::from_second(s).ok());
    time.map_or_else(|| "never".to_owned(), |time| time.to_string())
}

/// Reads RFC 3339 as Unix seconds.
pub fn parse_time(text: &str) -> Option<u64> {
    u64::try_from(text.parse::<k8s_openapi::jiff::Timestamp>().ok()?.as_second()).ok()
}

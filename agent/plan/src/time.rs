//! Times as the resources write them.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A time at which work is requested. To repeat the work, set a later time. An earlier time does nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct RequestTime(#[schemars(extend("format" = "date-time"))] String);

impl RequestTime {
    pub fn at(seconds: u64) -> Self {
        Self(format_time(seconds))
    }

    /// 0 for none.
    pub fn seconds(moment: Option<&Self>) -> u64 {
        moment.and_then(|moment| parse_time(&moment.0)).unwrap_or_default()
    }
}

/// Unix seconds that are written as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
#[schemars(inline, description = "", extend("maxLength" = 32))]
pub struct UtcTime(pub u64);

impl From<String> for UtcTime {
    fn from(text: String) -> Self {
        Self(parse_time(&text).unwrap_or_default())
    }
}

impl From<UtcTime> for String {
    fn from(time: UtcTime) -> Self {
        format_time(time.0)
    }
}

/// Formats Unix seconds as RFC 3339.
pub fn format_time(seconds: u64) -> String {
    let time = i64::try_from(seconds).ok().and_then(|s| Timestamp::from_second(s).ok());
    time.map_or_else(|| "never".to_owned(), |time| time.to_string())
}

/// Reads RFC 3339 as Unix seconds.
pub fn parse_time(text: &str) -> Option<u64> {
    u64::try_from(text.parse::<Timestamp>().ok()?.as_second()).ok()
}

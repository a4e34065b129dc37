//! Standard Kubernetes conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use sna_plan::ConditionType;

/// The transition time of a condition that was made up on reading. The API server would refuse it.
pub(crate) const NEVER: Time = Time(Timestamp::UNIX_EPOCH);

/// A condition that is true, false or, with `None`, unknown.
pub fn new(kind: ConditionType, holds: Option<bool>, reason: &str, message: impl AsRef<str>) -> Condition {
    Condition {
        type_: kind.to_string(),
        status: holds.map_or("Unknown", |holds| if holds { "True" } else { "False" }).to_owned(),
        reason: reason.to_owned(),
        message: sna_plan::one_line(message.as_ref(), 700),
        // Whole seconds, as the API server stores them, so that an unchanged condition compares equal.
        last_transition_time: Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()),
        observed_generation: None,
    }
}

pub fn find(conditions: &[Condition], kind: ConditionType) -> Option<&Condition> {
    conditions.iter().find(|condition| condition.type_ == <&str>::from(kind))
}

pub fn is_true(condition: &Condition) -> bool {
    condition.status == "True"
}

pub fn is_false(condition: &Condition) -> bool {
    condition.status == "False"
}

pub fn is_known(condition: &Condition) -> bool {
    is_true(condition) || is_false(condition)
}

/// Stamps `fresh` with `generation`, keeping the transition time of each whose status is unchanged.
pub fn carry_over(fresh: &mut [Condition], previous: &[Condition], generation: Option<i64>) {
    for condition in fresh {
        condition.observed_generation = generation;
        let stands = |old: &&Condition| old.status == condition.status && old.last_transition_time != NEVER;
        if let Some(old) = previous.iter().find(|old| old.type_ == condition.type_).filter(stands) {
            condition.last_transition_time = old.last_transition_time.clone();
        }
    }
}

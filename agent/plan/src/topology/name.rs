//! The names of switches and blocks.

use serde::{Deserialize, Serialize};

use super::{ROOT, UNPLACED};

const MAX_CHARS: usize = 48;
/// Slurm reads a list of children as a hostlist, and a last number that overflows names another switch.
const MAX_LAST_DIGITS: usize = 9;
const YAML_WORDS: [&str; 12] =
    ["true", "false", "yes", "no", "on", "off", "y", "n", "null", "nan", "inf", "infinity"];

/// Text that means only itself in YAML, a hostlist, a feature, a constraint and a label's value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SwitchName(String);

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || "._-".contains(c)
}

impl SwitchName {
    pub fn new(text: &str) -> Option<Self> {
        let fit = text.len() <= MAX_CHARS
            && text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.ends_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(is_plain)
            && text.chars().rev().take_while(char::is_ascii_digit).count() <= MAX_LAST_DIGITS
            && !YAML_WORDS.iter().any(|word| text.eq_ignore_ascii_case(word));
        fit.then(|| Self(text.to_owned()))
    }

    /// What a switch calls itself. Text that had to be changed gets a digest, which keeps it apart
    /// from other text.
    pub fn from_outside(text: &str) -> Self {
        let unchanged = Self::new(text).filter(|_| text != ROOT && text != UNPLACED);
        unchanged.unwrap_or_else(|| Self::with_digest(text, "", text))
    }

    pub(super) fn with_digest(text: &str, note: &str, whole: &str) -> Self {
        let words: Vec<&str> = text.split(|c| !is_plain(c)).filter(|word| !word.is_empty()).collect();
        let prefix = if text.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "sw-" };
        // FNV-1a, since these names must be the same in every release.
        let digest = whole
            .bytes()
            .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        let tail = format!("{note}_{:06x}", digest >> 8);
        let head = format!("{prefix}{}", words.join("-"));
        Self(head.chars().take(MAX_CHARS.saturating_sub(tail.len())).chain(tail.chars()).collect())
    }

    pub fn root() -> Self {
        Self(ROOT.to_owned())
    }

    pub fn unplaced() -> Self {
        Self(UNPLACED.to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for SwitchName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::new(&text).ok_or_else(|| {
            format!(
                "{:?} cannot name a switch: use at most {MAX_CHARS} letters, digits and . _ -, with a letter \
                 first and a letter or at most {MAX_LAST_DIGITS} digits last, and no word of YAML's such as true",
                crate::one_line(&text, 60)
            )
        })
    }
}

impl std::fmt::Display for SwitchName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

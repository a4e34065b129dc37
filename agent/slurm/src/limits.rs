//! How large a reply may be, and how its items count toward that.

use serde::de::DeserializeOwned;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// All that arrives.
    pub bytes: u64,
    /// The text that is kept of one item, or of all that lies outside the lists.
    pub text: usize,
    /// The memory of the items that are kept.
    pub memory: usize,
}

impl Limits {
    /// For a reply about one node, or to a change.
    pub const ONE: Self = Self { bytes: 1 << 20, text: 1 << 20, memory: 16 << 20 };
    pub const LIST: Self = Self { bytes: 4 << 30, text: 2 << 20, memory: 256 << 20 };
}

/// What one of a reply's lists holds.
pub(crate) trait ListItem: DeserializeOwned {
    const NAME: &str;
    const MAX: usize;

    /// About how many bytes it holds beyond its own size. `text` is the JSON that it came from.
    fn weight(&self, text: &[u8]) -> usize {
        text.len() + text.iter().filter(|byte| **byte == b',').count() * NAME_WEIGHT
    }
}

/// What a short string costs in a list or a set, beyond its text.
pub(crate) const NAME_WEIGHT: usize = 64;

/// The memory behind these strings, and behind these lists of them.
pub(crate) fn held<const N: usize>(texts: [&str; N], lists: &[&[String]]) -> usize {
    let listed = lists.iter().copied().flatten().map(|text| text.len() + NAME_WEIGHT);
    texts.iter().filter(|text| !text.is_empty()).map(|text| text.len() + 24).chain(listed).sum()
}

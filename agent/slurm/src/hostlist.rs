//! Slurm's hostlists, such as `gpu[01-16],login`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::limits::NAME_WEIGHT;

/// The most names that one argument may stand for.
pub const MAX_NAMES: u64 = 100_000;
const MAX_NAME_BYTES: usize = 127;

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum HostlistError {
    #[error("{0:?} is not a hostlist: write names as n1,n2 or gpu[01-16]")]
    Syntax(String),
    #[error("{0:?} stands for more than {MAX_NAMES} names")]
    TooLarge(String),
    #[error("{0:?} has a name of over {MAX_NAME_BYTES} bytes")]
    TooLong(String),
}

/// Each name once, in the list's order.
pub fn expand(list: &str) -> Result<Vec<String>, HostlistError> {
    let shown = || sna_plan::one_line(list, 80);
    let size = measure(list).ok_or_else(|| HostlistError::Syntax(shown()))?;
    if size.names > MAX_NAMES {
        return Err(HostlistError::TooLarge(shown()));
    } else if size.longest > MAX_NAME_BYTES {
        return Err(HostlistError::TooLong(shown()));
    }
    let names = entries(list).flat_map(|entry| {
        pieces(entry).fold(vec![String::new()], |heads, (text, set)| {
            let numbers = set.into_iter().flat_map(ranges).flatten();
            let numbers = numbers.flat_map(|Range { width, low, high }| {
                (low..=high).map(move |number| format!("{text}{number:0width$}"))
            });
            let tails: Vec<String> = numbers.chain(set.is_none().then(|| text.to_owned())).collect();
            heads.iter().flat_map(|head| tails.iter().map(move |tail| format!("{head}{tail}"))).collect()
        })
    });
    let mut seen = HashSet::new();
    Ok(names.filter(|name| seen.insert(name.clone())).collect())
}

/// About how many bytes the names would take. A list that cannot be read stands for none.
pub(crate) fn weight(list: &str) -> usize {
    let Size { names, longest } = measure(list).unwrap_or_default();
    usize::try_from(names).unwrap_or(usize::MAX).saturating_mul(longest + NAME_WEIGHT)
}

/// The shortest usual way to write the names: runs of a last number become ranges.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut by_prefix = BTreeMap::<_, BTreeSet<_>>::new();
    for name in names {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = name.strip_prefix(prefix).unwrap_or_default();
        match digits.parse::<u32>().ok().filter(|_| digits.len() <= MAX_NAME_BYTES) {
            Some(number) => by_prefix.entry((prefix, true)).or_default().insert((digits.len(), number)),
            None => by_prefix.entry((name, false)).or_default().insert((0, 0)),
        };
    }
    let entry = |((prefix, numbered), numbers): ((&str, bool), BTreeSet<(usize, u32)>)| {
        let mut runs: Vec<(usize, u32, u32)> = Vec::new();
        for &(width, number) in numbers.iter().filter(|_| numbered) {
            match runs.last_mut() {
                Some((padding, _, high))
                    if high.checked_add(1) == Some(number)
                        && format!("{number:0padding$}").len() == width =>
                {
                    *high = number;
                }
                _ => runs.push((width, number, number)),
            }
        }
        let run = |(width, low, high)| match low == high {
            true => format!("{low:0width$}"),
            false => format!("{low:0width$}-{high:0width$}"),
        };
        let set = runs.into_iter().map(run).collect::<Vec<_>>().join(",");
        if numbers.len() > 1 { format!("{prefix}[{set}]") } else { format!("{prefix}{set}") }
    };
    by_prefix.into_iter().map(entry).collect::<Vec<_>>().join(",")
}

/// Slurm keeps a job's `--nodelist` as it was typed, with blanks or spare commas.
fn entries(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let entries = list.split(move |c: char| {
        inside = c == '[' || inside && c != ']';
        !inside && (c == ',' || c.is_whitespace())
    });
    entries.filter(|entry| !entry.is_empty())
}

/// Each stretch of text in `r[1-2]n[8-12]-ib`, with the set that follows it.
fn pieces(entry: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    entry.split_inclusive(']').map(|piece| {
        let parts = piece.strip_suffix(']').and_then(|piece| piece.split_once('['));
        parts.map_or((piece, None), |(text, set)| (text, Some(set)))
    })
}

struct Range {
    width: usize,
    low: u64,
    high: u64,
}

/// Each range in `01-03,7`, or `None` for one that is none.
fn ranges(set: &str) -> impl Iterator<Item = Option<Range>> {
    set.split(',').map(|range| {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let number = |text: &str| text.trim().parse().ok().filter(|_| !text.contains('+'));
        let range = Range { width: low.trim().len(), low: number(low)?, high: number(high)? };
        (range.low <= range.high).then_some(range)
    })
}

impl Range {
    fn length(&self, number: u64) -> usize {
        self.width.max(number.checked_ilog10().unwrap_or(0) as usize + 1)
    }
}

#[derive(Default)]
struct Size {
    names: u64,
    longest: usize,
}

/// What a list stands for, without making a name. `None` if it is no hostlist.
fn measure(list: &str) -> Option<Size> {
    let mut all = Size::default();
    for entry in entries(list) {
        let (mut names, mut length) = (1_u64, 0);
        for (text, set) in pieces(entry) {
            text.chars().all(|c| c.is_alphanumeric() || "._-".contains(c)).then_some(())?;
            let (mut count, mut digits) = (u64::from(set.is_none()), 0);
            for range in set.into_iter().flat_map(ranges) {
                let range = range?;
                count = count.saturating_add(range.high - range.low).saturating_add(1);
                digits = digits.max(range.length(range.high));
            }
            (names, length) = (names.saturating_mul(count), length + text.len() + digits);
        }
        all = Size { names: all.names.saturating_add(names), longest: all.longest.max(length) };
    }
    (all.names > 0).then_some(all)
}

/// Whether `list` stands for `name`, without expanding it.
pub fn contains(list: &str, name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES && entries(list).any(|entry| matches(entry, name))
}

/// Follows every reading of the name's digits at once, since trying each in turn is exponential.
fn matches(entry: &str, name: &str) -> bool {
    // Bit `n` is set if the pieces so far can stand for the name's first `n` bytes.
    let reached = pieces(entry).try_fold(1_u128, |starts, (text, set)| {
        let mut ends = 0;
        for start in (0..=starts.ilog2() as usize).filter(|start| starts >> start & 1 == 1) {
            let Some(rest) = name.get(start..).and_then(|rest| rest.strip_prefix(text)) else { continue };
            let start = start + text.len();
            let Some(set) = set else {
                ends |= 1 << start;
                continue;
            };
            for length in 1..=rest.bytes().take_while(u8::is_ascii_digit).count() {
                let Some(number) = rest.get(..length).and_then(|digits| digits.parse().ok()) else { break };
                let has = |range: Range| {
                    (range.low..=range.high).contains(&number) && range.length(number) == length
                };
                ends |= u128::from(ranges(set).flatten().any(has)) << (start + length);
            }
        }
        (ends != 0).then_some(ends)
    });
    reached.is_some_and(|ends| ends >> name.len() & 1 == 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn membership_follows_padding_and_nesting() {
        let list = "login,gpu[01-03,10],r[1-2]n[8-12]";
        for name in ["login", "gpu01", "gpu10", "r2n11"] {
            assert!(contains(list, name), "{name}");
        }
        for name in ["log", "gpu1", "gpu04", "gpu010", "r3n8", "r1n", ""] {
            assert!(!contains(list, name), "{name}");
        }
    }

    #[test]
    fn huge_and_broken_lists_are_refused() {
        assert_eq!(expand("gpu[08-10],a").unwrap(), ["gpu08", "gpu09", "gpu10", "a"]);
        assert!(matches!(expand("a[1-999999999]b[1-999999999]"), Err(HostlistError::TooLarge(_))));
        let long = format!("{}[1-99999]", "n".repeat(1 << 16));
        assert!(matches!(expand(&long), Err(HostlistError::TooLong(_))));
        for list in ["n[1-", "n[3-1]", "n[x]", "", " ,", "n]", "n[[1]]", "n[+1]", "a;b"] {
            assert!(matches!(expand(list), Err(HostlistError::Syntax(_))), "{list}");
        }
    }

    #[test]
    fn names_are_as_slurm_has_them() {
        assert_eq!(
            expand("gpu_[9-10], r[1-2]n[ 01 ].ib gpu_9,").unwrap(),
            ["gpu_9", "gpu_10", "r1n01.ib", "r2n01.ib"]
        );
    }

    #[test]
    fn many_digits_cost_little() {
        let (sets, digits) = ("[1-999999]".repeat(30), "1".repeat(62));
        assert!(contains(&sets, &digits) && !contains(&format!("{sets}x"), &digits));
        let padded = format!("n{}", "0".repeat(1 << 16));
        assert_eq!(compress([padded.as_str()]), padded);
    }

    #[test]
    fn runs_become_ranges() {
        let names = ["n10", "login", "n9", "gpu01", "n8", "gpu02", "gpu04", "x7"];
        assert_eq!(compress(names), "gpu[01-02,04],login,n[8-10],x7");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_list_contains_what_it_expands_to(low in 0u32..120, span in 0u32..15, width in 1usize..4, probe in 0u32..140) {
            let list = format!("x,n[{low:0width$}-{:0width$}]-ib", low + span);
            let name = format!("n{probe:0width$}-ib");
            prop_assert_eq!(contains(&list, &name), expand(&list).unwrap().contains(&name));
        }

        #[test]
        fn a_compressed_list_stands_for_its_names(names in prop::collection::btree_set("[ab][019]{0,3}", 1..30)) {
            let list = compress(names.iter().map(String::as_str));
            prop_assert_eq!(measure(&list).map(|size| size.names), Some(names.len() as u64));
            prop_assert!(names.iter().all(|name| contains(&list, name)), "{}", list);
        }

        #[test]
        fn no_text_panics(list in r"[an0-9,\[\] é-]{0,14}") {
            let expanded = expand(&list).unwrap_or_default();
            prop_assert!(expanded.len() as u64 <= MAX_NAMES);
            prop_assert!(expanded.iter().all(|name| contains(&list, name)));
            contains(&list, "n1");
        }
    }
}

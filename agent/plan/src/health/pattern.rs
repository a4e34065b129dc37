//! The patterns of kernel rules: the start of a message, with wildcards.
//!
//! `*` stands for text without a space, `{device}` for the same where it names the device, and `**` for any
//! text. A wildcard ends where the pattern's next words first follow, so no message can make matching slow.
//! They are no regular expressions, so that a line from `dmesg` can be pasted, brackets and all.

const DEVICE: &str = "{device}";
const WILDCARDS: [&str; 3] = ["**", "*", DEVICE];

/// The text before the first wildcard, that wildcard, and the rest.
fn split(pattern: &str) -> (&str, &str, &str) {
    let found = pattern.match_indices(['*', '{']).find_map(|(at, _)| {
        let (text, rest) = pattern.split_at_checked(at)?;
        WILDCARDS.iter().find_map(|wildcard| Some((text, *wildcard, rest.strip_prefix(wildcard)?)))
    });
    found.unwrap_or((pattern, "", ""))
}

/// What stood for `{device}`, which is empty if the pattern has none. `None` unless `message` starts as it says.
pub fn matches<'m>(pattern: &str, message: &'m str) -> Option<&'m str> {
    // Most patterns fail here, on every line of the log.
    if !pattern.starts_with(['*', '{']) && pattern.bytes().next() != message.bytes().next() {
        return None;
    }
    let (start, mut wildcard, mut pattern) = split(pattern);
    let (mut message, mut device) = (message.strip_prefix(start)?, "");
    while !wildcard.is_empty() {
        let (text, next, rest) = split(pattern);
        let (skipped, after) =
            message.split_once(if text.is_empty() { " " } else { text }).or_else(|| {
                // A wildcard at the end of the pattern may reach the end of the message.
                text.is_empty().then_some((message, ""))
            })?;
        if wildcard != "**" && skipped.contains(' ') || wildcard == DEVICE && skipped.is_empty() {
            return None;
        }
        if wildcard == DEVICE {
            device = skipped;
        }
        (message, wildcard, pattern) = (after, next, rest);
    }
    Some(device)
}

/// Why a site's pattern cannot be meant as it is.
pub fn problem(pattern: &str) -> Option<&'static str> {
    let (mut rest, mut letters, mut is_first) = (pattern, 0, true);
    while !rest.is_empty() {
        let (text, _, after) = split(rest);
        if text.is_empty() && !is_first {
            return Some("has two wildcards in a row in its `match`: keep one");
        }
        let mut braced = text.split('{').skip(1).filter_map(|rest| rest.split_once('}'));
        if braced.any(|(word, _)| !word.is_empty() && word.chars().all(char::is_alphabetic)) {
            return Some("has an unknown wildcard in its `match`: the only one in braces is {device}");
        }
        (rest, letters, is_first) = (after, letters + text.trim().len(), false);
    }
    if pattern.starts_with('^') || [".*", ".+", "\\"].iter().any(|sign| pattern.contains(sign)) {
        Some(
            "has a regular expression as its `match`: write the message's start, with * for a word and ** for any text",
        )
    } else if pattern.starts_with('[')
        && pattern.trim_start_matches(['[', ' ']).starts_with(|c: char| c.is_ascii_digit())
    {
        Some("has dmesg's time in its `match`: start with the message itself")
    } else if pattern.starts_with(' ') {
        Some("has a space at the start of its `match`, which no message has")
    } else {
        (letters < 4)
            .then_some("would match nearly every message: give its `match` more of the message's words")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_the_start_of_a_message() {
        for (pattern, message, device) in [
            ("a (b) [c]", "a (b) [c] and more", Some("")),
            ("a b", "x a b", None),
            ("* {device}: down", "nvme 0000:01:00.0: down", Some("0000:01:00.0")),
            ("* {device}: down", "one two three: down", None),
            ("** down", "one two three down", Some("")),
            ("from {device}", "from é1 and more", Some("é1")),
            ("from {device}", "from ", None),
            ("{*}up", "{1}up", Some("")),
        ] {
            assert_eq!(matches(pattern, message), device, "{pattern} on {message}");
        }
    }

    #[test]
    fn a_pattern_that_cannot_be_meant_is_refused() {
        for pattern in [
            "**",
            "a *",
            "wait ***",
            "wait *{device}",
            "^mpt3sas",
            "mpt3sas_{dev}",
            "mpt3sas.* fault",
            "[  5.1] mpt3sas",
        ] {
            assert!(problem(pattern).is_some(), "{pattern}");
        }
        assert_eq!(problem("[Hardware Error]: {device} **fault"), None);
    }
}

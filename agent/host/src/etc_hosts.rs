//! Our marked block in /etc/hosts. Every byte outside it is left as it is.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use anyhow::Context;

use crate::files;

const BEGIN: &str = "# BEGIN slurm-node-agent";
const END: &str = "# END slurm-node-agent";
const MAX_BYTES: usize = 16 << 20;

pub type Entries = BTreeMap<String, IpAddr>;

pub fn own_entries(path: &Path) -> anyhow::Result<Entries> {
    let (_, block, _) = split(&files::read(path, MAX_BYTES)?.unwrap_or_default());
    let entry = |line: &str| {
        let mut words = line.split_whitespace();
        let address = words.next()?.parse().ok()?;
        Some((words.next()?.to_owned(), address))
    };
    Ok(String::from_utf8_lossy(&block).lines().filter_map(entry).collect())
}

/// No entries means no block.
pub fn set(path: &Path, entries: &Entries) -> anyhow::Result<()> {
    let old = files::read(path, MAX_BYTES)?.unwrap_or_default();
    let new = with_block(&old, entries);
    if new == old {
        return Ok(());
    }
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let written = match files::replace_content(&target, &new) {
        // In a container the file is a mount point.
        Err(error) if error.kind() == std::io::ErrorKind::ResourceBusy => std::fs::write(&target, &new),
        written => written,
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// What comes before the block, the block, and what follows it.
fn split(bytes: &[u8]) -> (Vec<u8>, Vec<u8>, Vec<u8>) {
    let lines: Vec<&[u8]> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
    let is = |marker: &'static str| move |line: &&[u8]| line.trim_ascii() == marker.as_bytes();
    // With a marker missing nothing counts as ours, so that none of the owner's lines is lost.
    let begin = lines.iter().rposition(is(END)).and_then(|end| lines.iter().take(end).rposition(is(BEGIN)));
    let block =
        begin.and_then(|begin| Some((begin, begin + lines.iter().skip(begin).position(is(END))? + 1)));
    // A new block goes before an unterminated last line, which then needs no newline added.
    let last = lines.len() - usize::from(!bytes.is_empty() && !bytes.ends_with(b"\n"));
    let (start, end) = block.unwrap_or((last, last));
    let part = |range: std::ops::Range<usize>| lines.get(range).unwrap_or_default().concat();
    (part(0..start), part(start..end), part(end..lines.len()))
}

fn with_block(bytes: &[u8], entries: &Entries) -> Vec<u8> {
    let (before, _, after) = split(bytes);
    let lines: String = entries.iter().map(|(name, address)| format!("{address} {name}\n")).collect();
    let block = if entries.is_empty() { String::new() } else { format!("{BEGIN}\n{lines}{END}\n") };
    [before, block.into_bytes(), after].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(address: &str) -> Entries {
        [("ctl.slurm".to_owned(), address.parse().unwrap())].into()
    }

    #[test]
    fn adding_changing_and_removing_the_block_restores_every_byte() {
        let stray = format!("{BEGIN}\n10.1.1.1 theirs\n");
        for original in
            [&b""[..], b"127.0.0.1 localhost\n", b"a\r\nno newline", b"# caf\xe9\n\n", stray.as_bytes()]
        {
            let changed = with_block(&with_block(original, &entries("10.0.0.1")), &entries("10.0.0.2"));
            let text = String::from_utf8_lossy(&changed);
            assert!(text.contains("\n10.0.0.2 ctl.slurm\n") && !text.contains("10.0.0.1"), "{text}");
            assert_eq!(with_block(&changed, &Entries::new()), original);
        }
    }

    #[test]
    fn a_stray_end_marker_does_not_take_in_the_lines_before_it() {
        let theirs = format!("10.1.1.1 theirs\n{END}\n").into_bytes();
        let file = [with_block(b"", &entries("10.0.0.1")), theirs.clone()].concat();
        assert_eq!(with_block(&file, &Entries::new()), theirs);
    }

    #[test]
    fn a_block_saved_with_crlf_is_still_ours() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("a\r\n {BEGIN} \r\n10.0.0.1\tctl.slurm\r\n{END}\r\nb\r\n")).unwrap();
        assert_eq!(own_entries(file.path()).unwrap(), entries("10.0.0.1"));
        set(file.path(), &Entries::new()).unwrap();
        assert_eq!(std::fs::read(&file).unwrap(), b"a\r\nb\r\n");
    }
}

//! Takes off what `/dev/kmsg`, dmesg or syslog put before a message.

/// What `/dev/kmsg` says of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KmsgRecord {
    pub sequence: u64,
    /// Since the boot.
    pub microseconds: u64,
}

/// The record and the text. `None` if the line is not the kernel's own.
pub fn message(line: &str) -> Option<(Option<KmsgRecord>, &str)> {
    let line = line.trim_end();
    if let Some((priority, record, text)) = kmsg(line) {
        // Facility 0 is the kernel's alone; journald can forward any user's text under another.
        return (priority < 8).then_some((Some(record), text));
    }
    let mut text = syslog(line).or_else(|| decoded(line)).unwrap_or(line);
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        // dmesg --time-format=iso
        text = text.split_once(' ').filter(|(time, _)| time.contains('T')).map_or(text, |(_, rest)| rest);
    }
    // A time, and perhaps a thread.
    while let Some((inside, rest)) = text.strip_prefix('[').and_then(|text| text.split_once("] "))
        && inside.ends_with(|c: char| c.is_ascii_digit())
    {
        text = rest;
    }
    Some((None, text.trim_start()))
}

fn kmsg(line: &str) -> Option<(u32, KmsgRecord, &str)> {
    let (priority, rest) = line.split_once(',')?;
    let (sequence, rest) = rest.split_once(',')?;
    let microseconds = rest.split([',', ';']).next()?.parse().unwrap_or(0);
    let record = KmsgRecord { sequence: sequence.parse().ok()?, microseconds };
    Some((priority.parse().ok()?, record, rest.split_once(';')?.1))
}

/// `Jan 05 10:00:00 node1 kernel: `, where `kernel` is the first tag on the line.
fn syslog(line: &str) -> Option<&str> {
    let (header, text) = line.split_once(": ")?;
    (header == "kernel" || header.ends_with(" kernel")).then_some(text)
}

/// `kern  :err   : `
fn decoded(line: &str) -> Option<&str> {
    Some(line.strip_prefix("kern  :")?.split_once(": ")?.1)
}

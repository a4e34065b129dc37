//! The options that a site gives slurmd in `SLURMD_OPTIONS`.

/// As slurmd's getopt has them.
const SHORT_WITH_VALUE: &str = "dfLnN";
const LONG_WITH_VALUE: [&str; 8] = [
    "--authinfo",
    "--ca-cert-file",
    "--conf",
    "--conf-server",
    "--extra",
    "--instance-id",
    "--instance-type",
    "--parameters",
];
/// Ours come later, and win.
const OURS: [&str; 5] = ["-N", "-Z", "--conf", "--conf-server", "--systemd"];
/// With `-b` or `-c` a restart ends the jobs, and with `-f` a reconfigure does. The others keep slurmd from
/// starting, or from reading our options.
const HARMFUL: [&str; 11] = ["-b", "-c", "-f", "-C", "-D", "-F", "-G", "-h", "-V", "--version", "--"];

#[derive(Debug, Default, PartialEq)]
pub struct SiteOptions {
    /// The words that slurmd may have.
    pub kept: Vec<String>,
    /// The options that it must not have.
    pub harmful: Vec<String>,
}

impl SiteOptions {
    pub fn parse(text: &str) -> Self {
        let words =
            shlex::split(text).unwrap_or_else(|| text.split_whitespace().map(str::to_owned).collect());
        let (mut words, mut options) = (words.into_iter(), Self::default());
        while let Some(word) = words.next() {
            if word.starts_with("--") || !word.starts_with('-') {
                match word.split_once('=').filter(|(name, _)| LONG_WITH_VALUE.contains(name)) {
                    Some((name, value)) => options.add_with_value(name, Some(value.to_owned())),
                    None if LONG_WITH_VALUE.contains(&word.as_str()) => {
                        options.add_with_value(&word, words.next())
                    }
                    None => options.add(&word, None),
                }
                continue;
            }
            let mut letters = word.chars().skip(1);
            while let Some(letter) = letters.next() {
                let name = format!("-{letter}");
                if SHORT_WITH_VALUE.contains(letter) {
                    let attached = Some(String::from_iter(&mut letters)).filter(|value| !value.is_empty());
                    options.add_with_value(&name, attached.or_else(|| words.next()));
                } else {
                    options.add(&name, None);
                    // The rest of the word is its feature.
                    if letter == 'F' {
                        break;
                    }
                }
            }
        }
        options
    }

    /// One that lacks its value would take our first option for it.
    fn add_with_value(&mut self, name: &str, value: Option<String>) {
        if value.is_some() { self.add(name, value) } else { self.harmful.push(name.to_owned()) }
    }

    fn add(&mut self, name: &str, value: Option<String>) {
        if HARMFUL.contains(&name) {
            self.harmful.push(name.to_owned());
        } else if !OURS.contains(&name) {
            self.kept.extend([name.to_owned()].into_iter().chain(value));
        }
    }

    pub fn log_file(&self) -> Option<&str> {
        self.kept.iter().skip_while(|word| *word != "-L").nth(1).map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn options_are_read_as_slurmd_reads_them() {
        for (text, kept, harmful) in [
            ("-f /etc/slurm/slurm.conf -M", "-M", "-f"),
            ("-Dvvf/etc/x -L -f.log -Fgpu", "-v -v -L -f.log", "-D -f -F"),
            ("-Z --conf 'Features=a -b' --conf-server=ctl -Nold --extra=-c", "--extra -c", ""),
            ("-cb --new -- -n", "--new", "-c -b -- -n"),
        ] {
            let options = super::SiteOptions::parse(text);
            assert_eq!((&*options.kept.join(" "), &*options.harmful.join(" ")), (kept, harmful));
        }
    }
}

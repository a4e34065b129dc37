//! Slurm releases, and which slurmd may talk to which slurmctld.

/// auth/slurm and `slurmd --systemd` first came with this release.
const OLDEST: Release = Release { year: 23, month: 11 };
/// slurmd may trail slurmctld by this many major releases.
const MAX_LAG: u32 = 3;

/// A major release, such as 25.11.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    year: u8,
    month: u8,
}

impl Release {
    /// Finds the release in text such as `slurm-wlm 24.11.5`.
    pub fn find(text: &str) -> Option<Self> {
        text.split_whitespace().find_map(|word| {
            let mut parts = word.split('.');
            Some(Self { year: parts.next()?.parse().ok()?, month: parts.next()?.parse().ok()? })
        })
    }

    /// slurmctld's next major release would no longer talk to this slurmd.
    pub fn is_oldest_for(self, slurmctld: Self) -> bool {
        slurmctld.ordinal() == self.ordinal() + MAX_LAG
    }

    pub fn reserves_by_rest(self) -> bool {
        self >= Self { year: 25, month: 11 }
    }

    /// There is a major release every May and November.
    fn ordinal(self) -> u32 {
        u32::from(self.year) * 2 + u32::from(self.month >= 11)
    }
}

impl std::fmt::Display for Release {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{:02}", self.year, self.month)
    }
}

/// Why this slurmd cannot join, and what to do about it.
pub fn check(slurmd: Release, slurmctld: Option<Release>) -> Result<(), String> {
    let wanted = slurmctld.map_or_else(|| "the cluster's release".to_owned(), |release| release.to_string());
    let fault = match slurmctld {
        _ if slurmd < OLDEST => format!("is older than {OLDEST}, the first release with slurm.key"),
        Some(controller) if slurmd > controller => "is newer than slurmctld".to_owned(),
        Some(controller) if controller.ordinal() > slurmd.ordinal() + MAX_LAG => {
            format!("is more than {MAX_LAG} releases behind slurmctld")
        }
        _ => return Ok(()),
    };
    Err(format!("slurmd {slurmd} {fault}: install slurmd {wanted}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_is_three_releases_back() {
        let usable = |slurmd| check(Release::find(slurmd).unwrap(), Release::find("26.05.5"));
        for slurmd in ["slurm 26.05.9", "slurm-wlm 25.11.0-0rc1", "slurm 24.11.5"] {
            assert_eq!(usable(slurmd), Ok(()));
        }
        for (slurmd, fault) in [("26.11.0", "newer"), ("24.05.8", "behind"), ("22.05.8", "older than 23.11")]
        {
            let message = usable(slurmd).unwrap_err();
            assert!(message.contains(fault) && message.ends_with("install slurmd 26.05"), "{message}");
        }
    }
}

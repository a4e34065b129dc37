//! NVIDIA's fabric manager logs the errors of NVSwitches, which a GPU tool may not notice.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use sna_plan::burn_in::TestOutcome;

const LOG: &str = "/var/log/fabricmanager.log";
const MAX_BYTES: u64 = 16 << 20;

/// A non-fatal error is one port's, and the switch has recovered from it.
pub fn fatal_error(log: &str) -> Option<&str> {
    log.lines().find_map(|line| line.get(line.find("detected NVSwitch fatal error")?..))
}

pub(crate) struct FabricManagerLog(u64);

impl FabricManagerLog {
    pub fn from_now_on() -> Self {
        Self(std::fs::metadata(LOG).map_or(0, |meta| meta.len()))
    }

    pub fn failure(&self) -> Option<TestOutcome> {
        let (mut file, mut bytes) = (File::open(LOG).ok()?, Vec::new());
        file.seek(SeekFrom::Start(self.0)).and_then(|_| file.take(MAX_BYTES).read_to_end(&mut bytes)).ok()?;
        let log = String::from_utf8_lossy(&bytes);
        fatal_error(&log).map(|error| TestOutcome::failed(&format!("the fabric manager {error}")))
    }
}

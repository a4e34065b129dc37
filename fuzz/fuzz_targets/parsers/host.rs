//! A host's files, and what its programs print.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use sna_hardware::nvml::{NvmlReport, smi};
use sna_host::control::{ControlReply, ControlRequest};
use sna_host::etc_hosts;
use sna_host::settings::Settings;
use sna_host::state::StateStore;
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

fn file(name: &str, bytes: &[u8]) -> PathBuf {
    let path = FOLDER.path().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

/// Valid settings survive the state file, in which they are kept as JSON.
pub fn settings(input: &[u8]) {
    let Ok(settings) = Settings::load_file(&file("config.toml", input)) else { return };
    assert_eq!(
        serde_json::from_str::<Settings>(&serde_json::to_string(&settings).unwrap()).unwrap(),
        settings
    );
    _ = settings.to_toml();
}

/// The state file and the control socket.
pub fn state(input: &[u8]) {
    file("state.json", input);
    let store = StateStore::at(FOLDER.path().into());
    if let Ok(Some(state)) = store.state() {
        store.save_state(&state).unwrap();
        assert_eq!(store.state().unwrap(), Some(state));
    }
    for line in input.split(|byte| *byte == b'\n').take(2) {
        _ = serde_json::from_slice::<ControlRequest>(line);
        _ = serde_json::from_slice::<ControlReply>(line).map(|reply| reply.map(|report| report.readiness()));
    }
}

/// Our block can be set in any file, and changing it changes nothing else.
pub fn etc_hosts(input: &[u8]) {
    let path = file("hosts", input);
    let set = |address: &str| {
        let entries = [("ctl.slurm".to_owned(), address.parse().unwrap())].into();
        etc_hosts::set(&path, &entries).unwrap();
        assert_eq!(etc_hosts::own_entries(&path).unwrap(), entries);
        fs::read(&path).unwrap()
    };
    let first = set("192.0.2.1");
    set("2001:db8::1");
    assert_eq!(set("192.0.2.1"), first);
}

/// `lldpcli` and `smpquery`.
pub fn neighbours(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let by_lldp = sna_hardware::neighbours::from_lldp(input).unwrap_or_default().into_values();
    assert!(by_lldp.chain(sna_hardware::neighbours::from_smp(&text, &text)).all(|switch| !switch.is_empty()));
}

/// NVML's report on the first line, then the output of `nvidia-smi -q`.
pub fn nvidia(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (report, output) = text.split_once('\n').unwrap_or_default();
    let Ok(mut report) = serde_json::from_str::<NvmlReport>(report) else { return };
    smi::apply(output, &mut report.gpus);
    assert_eq!(serde_json::from_str::<NvmlReport>(&serde_json::to_string(&report).unwrap()).unwrap(), report);
}

//! `discover` against `lstopo`, on captures of real machines.

use std::path::{Path, PathBuf};
use std::process::Command;

use sna_tests::{Host, Lab};

use crate::{not_run, percentile, time, verdict};

const RUNS: usize = 11;

struct Timing {
    name: String,
    files: u32,
    discover: f64,
    lstopo: f64,
}

pub fn run() -> bool {
    let Some(shared) = std::env::var_os("SNA_SHARED") else {
        return not_run("discover against lstopo", "SNA_SHARED is not set");
    };
    let lab = Lab::fresh();
    lab.host(1).sh("command -v lstopo-no-graphics");
    let archives = PathBuf::from(shared).join("hardware/machines").read_dir().unwrap();
    let measure_or_say = |archive: PathBuf| {
        let timing = measure(&lab.host(1), &archive);
        if timing.is_none() {
            println!("       {} is left out: lstopo cannot read it", archive.display());
        }
        timing
    };
    let timings: Vec<Timing> = archives.filter_map(|entry| measure_or_say(entry.unwrap().path())).collect();
    let Some(Timing { name, files, discover, lstopo }) = timings.iter().max_by_key(|timing| timing.files)
    else {
        return not_run("discover against lstopo", "SNA_SHARED holds no capture that lstopo can read");
    };
    let faster = timings.iter().filter(|timing| timing.discover <= timing.lstopo).count();
    let result = format!(
        "{discover:.1} ms against lstopo's {lstopo:.1} ms on {name}, {files} files (medians of {RUNS}; no slower on {faster} of {} captures)",
        timings.len()
    );
    verdict("discover on the largest capture", &result, "no slower", discover <= lstopo)
}

/// `None` for a capture that lstopo cannot read.
fn measure(host: &Host, archive: &Path) -> Option<Timing> {
    let name = archive.file_name()?.to_str()?.to_owned();
    // Lab hosts have tar, but not every decompressor.
    let program = if name.ends_with("bz2") {
        "bzip2"
    } else if name.ends_with("xz") {
        "xz"
    } else {
        "gzip"
    };
    host.write("/tmp/capture.tar", Command::new(program).arg("-dc").arg(archive).output().unwrap().stdout);
    let root = host.sh("rm -rf /tmp/capture; mkdir /tmp/capture; tar -xf /tmp/capture.tar -C /tmp/capture
        find /tmp/capture -path '*/sys/devices/system/cpu' -print -quit");
    let root = root.strip_suffix("/sys/devices/system/cpu")?;
    let commands = [
        format!("slurm-node-agent discover --root '{root}'"),
        format!("HWLOC_COMPONENTS=-x86 HWLOC_FSROOT='{root}' lstopo-no-graphics 2>/dev/null"),
    ];
    host.try_sh(&commands[1]).success().then_some(())?;
    let [discover, lstopo] =
        commands.map(|command| percentile(&(0..RUNS).map(|_| time(host, &command)).collect::<Vec<_>>(), 50));
    Some(Timing {
        name,
        files: host.sh("find /tmp/capture ! -type d | wc -l").parse().unwrap(),
        discover,
        lstopo,
    })
}

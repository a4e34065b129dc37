//! What goes into a support bundle.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use sna_api::NodeSetMember;
use sna_hardware::bmc::{self, SelEntry};
use sna_hardware::sysfs::Dir;
use sna_hardware::{nvme, process};
use sna_health::{DeviceFiles, Devices};
use sna_host::paths::TEST_LOGS;
use sna_host::settings::Settings;
use sna_host::state::StateStore;
use sna_host::{files, hardware, machine, programs};
use sna_plan::burn_in::BuiltInTest;
use sna_plan::health::SelPosition;
use sna_plan::repair::History;
use tokio::process::Command;

use super::archive::SupportArchive;
use super::scrub;

const MAX_BYTES: usize = 64 << 20;
const TOOL_DEADLINE: Duration = Duration::from_secs(60);
const REPORT_DEADLINE: Duration = Duration::from_secs(300);
const INCIDENTS: &str = "the hardware's faults, and what was tried";
const DMI_FILES: &str = "sys_vendor product_name product_serial product_uuid board_name board_serial chassis_serial \
    bios_version bios_date";

fn json(value: &impl serde::Serialize) -> anyhow::Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

async fn output_of(program: &str, arguments: &[&str], deadline: Duration) -> anyhow::Result<String> {
    let mut command =
        Command::new(programs::find_tool(program).with_context(|| format!("{program} is not installed"))?);
    let output = process::run(command.args(arguments), deadline, MAX_BYTES as u64).await?;
    ensure!(output.success || !output.stdout.is_empty(), "{program} failed: {}", output.text());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn tail(path: &Path) -> anyhow::Result<String> {
    let unreadable = || format!("{} cannot be read", path.display());
    // A FIFO would block.
    let length = path.metadata().ok().filter(|meta| meta.is_file()).with_context(unreadable)?.len();
    let mut file = std::fs::File::open(path).with_context(unreadable)?;
    file.seek(SeekFrom::Start(length.saturating_sub(MAX_BYTES as u64)))?;
    Ok(files::decode(&files::read_from(file.take(MAX_BYTES as u64), MAX_BYTES)?))
}

/// The journal has the boots before a repair too.
async fn kernel_log(settings: &Settings) -> anyhow::Result<String> {
    if settings.kernel_log() != Path::new("/dev/kmsg") {
        return tail(settings.kernel_log());
    }
    let arguments = ["--quiet", "--output=short-iso", "--lines=200000", "_TRANSPORT=kernel"];
    match output_of("journalctl", &arguments, TOOL_DEADLINE).await {
        Ok(log) if !log.is_empty() => Ok(log),
        _ => output_of("dmesg", &[], TOOL_DEADLINE).await,
    }
}

fn serial_numbers(root: &Path) -> String {
    let (root, mut lines) = (Dir::root(root), Vec::new());
    for name in DMI_FILES.split(' ') {
        lines.extend(root.text(&format!("sys/class/dmi/id/{name}")).map(|value| format!("{name}: {value}")));
    }
    for drive in nvme::drives(&root) {
        let firmware = root.text(&format!("sys/class/nvme/{}/firmware_rev", drive.name));
        let [model, serial, firmware] = [drive.model, drive.serial, firmware].map(Option::unwrap_or_default);
        lines.push(format!("{}: {model}, serial {serial}, firmware {firmware}", drive.name));
    }
    let dimms = root.text("run/udev/data/+dmi:id").unwrap_or_default();
    lines.extend(dimms.lines().filter_map(|line| line.strip_prefix("E:MEMORY_")).map(str::to_owned));
    lines.join("\n") + "\n"
}

fn bmc_log(root: &Path) -> anyhow::Result<String> {
    let mut device = DeviceFiles(root.to_owned()).bmc().context("/dev/ipmi0 cannot be opened")?;
    let (mut position, mut log, deadline) =
        (SelPosition::default(), String::new(), Instant::now() + TOOL_DEADLINE);
    let describe = |entry: &SelEntry| {
        let (time, bytes) =
            (sna_api::format_time(entry.position().time.into()), entry.0.map(|byte| format!("{byte:02x}")));
        let meaning =
            entry.condition().map(|it| format!("{} {}", bmc::sensor_kind(entry.sensor_type()), it.what));
        format!("{time}  {}  {}\n", bytes.join(" "), meaning.unwrap_or_default())
    };
    loop {
        let (entries, last) = bmc::new_entries(&mut *device, Some(position), deadline)?;
        if entries.is_empty() {
            return Ok(log);
        }
        log.extend(entries.iter().map(describe));
        position = last;
    }
}

async fn nvidia_bug_report() -> anyhow::Result<String> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("report.log").display().to_string();
    output_of("nvidia-bug-report.sh", &["--safe-mode", "--output-file", &file], REPORT_DEADLINE).await?;
    let Ok(packed) = std::fs::File::open(file + ".gz") else { bail!("nvidia-bug-report.sh wrote no report") };
    let text = files::read_from(
        flate2::read::MultiGzDecoder::new(packed).take(4 * MAX_BYTES as u64),
        4 * MAX_BYTES,
    )?;
    Ok(scrub::nvidia_bug_report(&String::from_utf8_lossy(&text)))
}

/// Returns the node's name and the archive.
pub async fn from_host() -> anyhow::Result<(String, Vec<u8>)> {
    sna_host::control::require_root()?;
    let state = StateStore::system().state()?;
    let settings = state.as_ref().map_or_else(Settings::system, |state| Ok(state.host.settings.clone()))?;
    let node = state.as_ref().map_or_else(machine::short_hostname, |state| Ok(state.node.to_string()))?;
    let (root, plan) = (settings.root(), state.map(|state| state.plan).unwrap_or_default());
    let mut archive = SupportArchive::new(&node);
    let inventory = json(&hardware::discover(root, true));
    archive.add(
        "inventory.json",
        "CPUs, memory, GPUs and adapters, with serial numbers and firmware",
        inventory,
    )?;
    archive.add("serial-numbers.txt", "the board, the drives and the DIMMs", Ok(serial_numbers(root)))?;
    archive.add("incidents.json", INCIDENTS, json(&scrub::history(plan.history)))?;
    let log = kernel_log(&settings).await.map(|log| scrub::kernel_log(&log));
    archive.add("kernel.log", "the drivers' messages, without the names of processes", log)?;
    archive.add("bmc.log", "the BMC's event log", bmc_log(root))?;
    archive.add(
        "nvidia-bug-report.log",
        "NVIDIA's report, without logs and processes",
        nvidia_bug_report().await,
    )?;
    let smi = output_of("nvidia-smi", &["--query"], TOOL_DEADLINE).await.map(|text| scrub::nvidia_smi(&text));
    archive.add("nvidia-smi.txt", "`nvidia-smi --query`, without processes", smi)?;
    for what in ["static", "metric", "bad-pages"] {
        archive.add(
            &format!("amd-smi-{what}.txt"),
            "AMD's report",
            output_of("amd-smi", &[what], TOOL_DEADLINE).await,
        )?;
    }
    // A test of the site's may print anything.
    let is_built_in = |test: &BuiltInTest| !Path::new(sna_host::paths::TESTS_DIR).join(test.name()).exists();
    for name in BuiltInTest::all().filter(is_built_in).map(|test| format!("{}.log", test.name())) {
        if let Ok(log) = tail(&Path::new(TEST_LOGS).join(&name)) {
            archive.add(&format!("tests/{name}"), "the last run of that test", Ok(log))?;
        }
    }
    Ok((node, archive.finish()?))
}

/// For a host that cannot answer: what Kubernetes knows of it.
pub fn from_cluster(node: &str, member: &NodeSetMember, history: History) -> anyhow::Result<Vec<u8>> {
    let mut archive = SupportArchive::new(node);
    archive.add("hardware.json", "the last summary that the host sent", json(&member.hardware()))?;
    archive.add("incidents.json", INCIDENTS, json(&scrub::history(history)))?;
    archive.add("kernel.log", "", Err(anyhow::anyhow!("the host's agent is silent")))?;
    Ok(archive.finish()?)
}

//! One agent a thread. Each has its own mounts and descriptors, so the agent's code and paths are unchanged.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use sna_daemon::run::Role;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const ROOT: &str = "/run/swarm";
/// The agent looks here before /usr/sbin.
const SLURMD: &str = "/usr/local/sbin/slurmd";
const OWN_FOLDERS: [&str; 3] = ["var/lib", "etc", "run"];
const JOINING_AT_ONCE: usize = 5;
/// The agent's own, the kernel log's reader, and one for blocking work. Lookups and probes add more for a moment.
const THREADS_FOR_A_HOST: usize = 3;
const SPARE_PIDS: usize = 2000;
/// Threads of one process wait for each other to map memory, and the kernel limits their mappings.
const HOSTS_IN_A_PROCESS: usize = 250;

/// Starts the hosts from `first` to `count`, some in this process and the rest in the next.
pub fn run(
    first: usize,
    count: usize,
    token_file: &Path,
    heartbeat_seconds: Option<u16>,
) -> anyhow::Result<()> {
    ensure!(Path::new("/lab/admin.kubeconfig").exists(), "this runs only on a host of the lab");
    let warnings = Targets::new().with_target("sna_", tracing::Level::WARN);
    tracing_subscriber::registry()
        .with(warnings)
        .with(tracing_subscriber::fmt::layer().with_thread_names(true))
        .init();
    // As in a real agent's process. Hundreds of hosts would wait for each other at one arena.
    if count == 1 {
        sna_daemon::use_one_arena();
    }
    if first == 1 {
        let pids: usize = fs::read_to_string("/proc/sys/kernel/pid_max")?.trim().parse()?;
        let needed = count * THREADS_FOR_A_HOST + SPARE_PIDS;
        ensure!(needed <= pids, "{count} hosts need a kernel.pid_max of at least {needed}");
        prepare_machine()?;
    }

    let (mut joining, last) = (Vec::<PathBuf>::new(), count.min(first + HOSTS_IN_A_PROCESS - 1));
    for name in (first..=last).map(|number| format!("s{number}")) {
        while joining.len() >= JOINING_AT_ONCE {
            std::thread::sleep(Duration::from_millis(5));
            joining.retain(|gate| !gate.exists());
        }
        let home = Path::new(ROOT).join(&name);
        prepare_host(&home, &name, token_file, heartbeat_seconds)?;
        joining.push(home.join(sna_host::paths::GATE.trim_start_matches('/')));
        std::thread::Builder::new().name(name).spawn(move || {
            let outcome = be_host(&home);
            eprintln!("the host in {} has ended: {outcome:?}", home.display());
        })?;
    }
    if last < count {
        let mut arguments = std::env::args_os();
        let mut next = Command::new(arguments.next().context("the program has no name")?);
        let status = next.args(arguments).args(["--first", &(last + 1).to_string()]).status()?;
        bail!("the hosts after s{last} have ended: {status}");
    }
    loop {
        std::thread::park();
    }
}

fn bind(from: &Path, to: &Path) -> anyhow::Result<()> {
    let bound = mount(Some(from), to, None::<&str>, MsFlags::MS_BIND, None::<&str>);
    bound.with_context(|| format!("cannot mount {} on {}", from.display(), to.display()))
}

fn write(path: &Path, bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    fs::create_dir_all(path.parent().context("no parent")?)?;
    Ok(fs::write(path, bytes)?)
}

/// What all hosts share: this machine's CPUs and memory, a slurmd that only tells its version, no scontrol and no job steps.
fn prepare_machine() -> anyhow::Result<()> {
    let root = Path::new(ROOT);
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?;
    fs::create_dir_all(root)?;
    mount(Some("tmpfs"), root, Some("tmpfs"), MsFlags::empty(), Some("nr_inodes=0"))?;

    let version = Command::new("slurmd").arg("-V").output()?.stdout;
    write(Path::new(SLURMD), format!("#!/bin/sh\necho {}", String::from_utf8(version)?))?;
    fs::set_permissions(SLURMD, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    // Without a slurmd's slurm.conf it could only fail, at the cost of a process each time.
    bind(
        Path::new("/dev/null"),
        &sna_host::programs::find("scontrol").context("scontrol is not installed")?,
    )?;

    // Real hosts would read their devices with cores of their own.
    for devices in ["/sys/bus/pci/devices", "/sys/class/net"] {
        mount(Some("tmpfs"), devices, Some("tmpfs"), MsFlags::MS_RDONLY, None::<&str>)?;
    }
    for file in ["cpuinfo", "meminfo", "sys/kernel/random/boot_id"] {
        write(&root.join("proc").join(file), fs::read(Path::new("/proc").join(file))?)?;
    }
    write(&root.join("proc/net/unix"), "")?;
    bind(&root.join("proc"), Path::new("/proc"))
}

fn prepare_host(
    home: &Path,
    name: &str,
    token_file: &Path,
    heartbeat_seconds: Option<u16>,
) -> anyhow::Result<()> {
    for folder in OWN_FOLDERS {
        fs::create_dir_all(home.join(folder))?;
    }
    for file in ["passwd", "group", "hosts", "nsswitch.conf"] {
        fs::copy(Path::new("/etc").join(file), home.join("etc").join(file))?;
    }
    let heartbeat = heartbeat_seconds.map(|seconds| format!("kubernetes.heartbeat_seconds = {seconds}"));
    let settings = format!(
        "node.name = '{name}'
        host.kernel_log = '/dev/null'
        http.listen = ''
        slurm.mode = 'child'
        {}
        join = {{token_file = '{}', migrate = true}}",
        heartbeat.unwrap_or_default(),
        token_file.display()
    );
    write(&home.join("etc/slurm-node-agent/config.toml"), settings)
}

fn be_host(home: &Path) -> anyhow::Result<u8> {
    // Thousands of agents need more descriptors than one table may hold.
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_FILES)?;
    for folder in OWN_FOLDERS {
        bind(&home.join(folder), &Path::new("/").join(folder))?;
    }
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    // Without a bound, hosts that all act at once would use up the machine's process ids.
    runtime.enable_all().max_blocking_threads(1).thread_keep_alive(Duration::from_millis(200));
    runtime.build()?.block_on(sna_daemon::run::run(Role::StandIn, None))
}

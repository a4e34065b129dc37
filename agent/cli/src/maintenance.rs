//! `maintenance create`, `move`, `cancel` and `list`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sna_api::client::{TryAgain, call, call_opt};
use sna_api::format_time;
use sna_api::maintenance::{HostMaintenance, MaintenancePhase, MaintenanceSpec, MaintenanceStatus};
use sna_api::manifests::NOT_INSTALLED;
use sna_plan::{RequestTime, Seconds};
use sna_slurm::hostlist;

use crate::args::{KubeArgs, MaintenanceArgs, MaintenanceCommand, OutputFormat};
use crate::cluster::{self, members};
use crate::{outcome, output};

const CONTROLLER_PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(200);
/// A start that lies further back is taken for a mistyped date.
const MAX_LATENESS: Seconds = 600;

pub async fn read(client: &Client) -> anyhow::Result<Vec<HostMaintenance>> {
    let api = Api::<HostMaintenance>::default_namespaced(client.clone());
    let mut all = call_opt(api.list(&ListParams::default())).await?.context(NOT_INSTALLED)?.items;
    all.sort_by_key(|it| it.spec.start());
    Ok(all)
}

pub async fn run(kube: &KubeArgs, command: MaintenanceCommand) -> anyhow::Result<ExitCode> {
    let client = cluster::connect(kube).await?;
    let (api, all) = (Api::<HostMaintenance>::default_namespaced(client.clone()), read(&client).await?);
    let named = |name: &str| all.iter().find(|it| it.name_any() == name);
    match command {
        MaintenanceCommand::Create(args) => {
            let spec = new_spec(&client, &args).await?;
            create(&api, &args.name, named(&args.name), spec).await?;
            return confirm(&api, &args.name).await;
        }
        MaintenanceCommand::Move { name, start, minutes, .. } => {
            let old = &named(&name)
                .with_context(|| {
                    format!("there is no maintenance {name}: see `slurm-node-agent maintenance list`")
                })?
                .spec;
            let spec = MaintenanceSpec {
                start: start.map_or(old.start.clone(), |start| keep_if_begun(start, old)),
                duration_minutes: minutes.unwrap_or(old.duration_minutes),
                ..old.clone()
            };
            if spec != *old {
                if spec.start != old.start {
                    check_start(&spec)?;
                }
                call(api.patch(&name, &PatchParams::default(), &Patch::Merge(json!({"spec": spec})))).await?;
                note_change(&spec);
            }
            return confirm(&api, &name).await;
        }
        MaintenanceCommand::Cancel { name, .. } => {
            let was_there = call_opt(api.delete(&name, &DeleteParams::default())).await?.is_some();
            named(&name).into_iter().filter(|_| was_there).for_each(|old| note_change(&old.spec));
            output::line(&match was_there {
                true => format!("The maintenance {name} is cancelled."),
                false => format!("There is no maintenance {name}, so nothing was changed."),
            });
        }
        MaintenanceCommand::List(format) if format.output == OutputFormat::Json => {
            output::json(&all.iter().map(as_json).collect::<Vec<_>>())?
        }
        MaintenanceCommand::List(_) if all.is_empty() => output::progress("No maintenance is planned."),
        MaintenanceCommand::List(_) => list(&all),
    }
    Ok(ExitCode::SUCCESS)
}

fn as_json(object: &HostMaintenance) -> serde_json::Value {
    json!({"name": object.name_any(), "spec": object.spec, "status": object.current_status()})
}

async fn new_spec(client: &Client, args: &MaintenanceArgs) -> anyhow::Result<MaintenanceSpec> {
    let chosen = members::choose_nodes(client, &args.targets).await?;
    members::require_some(client, &chosen)?;
    let names: Vec<_> = chosen.iter().map(ResourceExt::name_any).collect();
    ensure!(
        names.contains(&args.name)
            || call_opt(members::api(client).get_metadata(&args.name)).await?.is_none(),
        "{} is a member's name, so nothing was changed: give the maintenance a title, and then its hosts",
        args.name
    );
    Ok(MaintenanceSpec {
        hosts: vec![hostlist::compress(names.iter().map(String::as_str))],
        start: RequestTime::at(args.start),
        duration_minutes: args.minutes,
        reason: args.reason.clone().unwrap_or_default(),
        reboot: args.reboot,
    })
}

/// `--start now` is a new time at each run, and repeating the command must not move what has begun.
fn keep_if_begun(start: Seconds, old: &MaintenanceSpec) -> RequestTime {
    let now = sna_api::now();
    if start <= now && (old.start()..old.end()).contains(&now) {
        old.start.clone()
    } else {
        RequestTime::at(start)
    }
}

fn check_start(spec: &MaintenanceSpec) -> anyhow::Result<()> {
    let is_ahead = spec.start() + MAX_LATENESS >= sna_api::now();
    ensure!(
        is_ahead,
        "{} is in the past, so nothing was changed: to begin at once, give --start now",
        format_time(spec.start())
    );
    Ok(())
}

async fn create(
    api: &Api<HostMaintenance>,
    name: &str,
    old: Option<&HostMaintenance>,
    spec: MaintenanceSpec,
) -> anyhow::Result<()> {
    if let Some(old) = old {
        if (MaintenanceSpec { start: keep_if_begun(spec.start(), &old.spec), ..spec.clone() }) == old.spec {
            return Ok(());
        }
        ensure!(
            old.has_finished(),
            "the maintenance {name} is planned already, with other values: move it, cancel it, or choose another name"
        );
    }
    check_start(&spec)?;
    call_opt(api.delete(name, &DeleteParams::default())).await?;
    note_change(&call(api.create(&PostParams::default(), &HostMaintenance::new(name, spec))).await?.spec);
    Ok(())
}

fn note_change(spec: &MaintenanceSpec) {
    outcome::changed(true);
    hostlist::expand(&spec.hosts.join(","))
        .iter()
        .flatten()
        .for_each(|host| outcome::host_changed(host, true));
}

/// Waits for the controller's word. The status is 3 if Slurm has no reservation.
async fn confirm(api: &Api<HostMaintenance>, name: &str) -> anyhow::Result<ExitCode> {
    let answered = async {
        loop {
            let object = call(api.get(name)).await?;
            if let Some(status) = object.current_status().cloned() {
                return anyhow::Ok((object, status));
            }
            tokio::time::sleep(POLL).await;
        }
    };
    let late = format!(
        "the maintenance {name} is stored, but the controller has not reserved it yet: check that the controller runs"
    );
    let (object, status) =
        tokio::time::timeout(CONTROLLER_PATIENCE, answered).await.map_err(|_| TryAgain(late))??;
    outcome::detail("maintenance", as_json(&object));
    let is_open =
        !status.reserved && matches!(status.phase, MaintenancePhase::Scheduled | MaintenancePhase::Active);
    let (hosts, [start, end]) =
        (object.spec.hosts.join(","), [object.spec.start(), object.spec.end()].map(format_time));
    output::line(&format!("The maintenance {name} takes {hosts} from {start} until {end}."));
    output::line(if status.reserved {
        "Slurm starts no job that would run into it."
    } else {
        &status.message
    });
    show_overlaps(name, &status);
    Ok(output::exit_code(is_open))
}

fn show_overlaps(name: &str, status: &MaintenanceStatus) {
    if status.overlap_count > 0 {
        output::line(&format!(
            "These running jobs may overlap {name}. None is killed, and its hosts wait for it:"
        ));
    }
    status.overlapping_jobs.iter().for_each(|it| output::line(&format!("- {} on {}", it.job, it.hosts)));
    if let more @ 1.. = (status.overlap_count as usize).saturating_sub(status.overlapping_jobs.len()) {
        output::line(&format!("- {more} more"));
    }
}

fn list(all: &[HostMaintenance]) {
    let row = |object: &HostMaintenance| {
        let (spec, status) = (&object.spec, object.current_status());
        [
            object.name_any(),
            status.map_or(MaintenancePhase::Unknown, |status| status.phase).to_string(),
            format_time(spec.start()),
            humantime::format_duration(Duration::from_secs(spec.end() - spec.start())).to_string(),
            if spec.reboot { "yes" } else { "no" }.to_owned(),
            spec.hosts.join(","),
            status.map_or("The controller has not seen it yet.", |status| &status.message).to_owned(),
        ]
    };
    let header = ["NAME", "PHASE", "START", "LENGTH", "REBOOT", "HOSTS", "MESSAGE"].map(String::from);
    output::table([header].into_iter().chain(all.iter().map(row)));
    for object in all {
        object.current_status().into_iter().for_each(|status| show_overlaps(&object.name_any(), status));
    }
}

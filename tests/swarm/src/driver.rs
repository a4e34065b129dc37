//! An administrator's requests over open connections, timed more finely than kubectl could be.

use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt};
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::watcher::watch_object;
use kube::{Api, Client};
use serde_json::{Value, json};
use sna_api::NodeSetMember;
use sna_api::bundle::RestRoute;
use sna_api::client::call;
use sna_plan::Phase;
use sna_slurm::{NodeUpdate, Rest, StateChange};
use tokio::time::{sleep, timeout};

/// Keeps what one request sets off out of the next one's time.
const REST: Duration = Duration::from_millis(150);
const PATIENCE: Duration = Duration::from_secs(60);
/// As many as the `drain` command sends.
const AT_ONCE: usize = 32;

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

async fn set_drain(members: &Api<NodeSetMember>, name: &str, reason: Option<&str>) -> anyhow::Result<()> {
    let request = reason.map(|reason| json!({"reason": reason}));
    let patch = Patch::Merge(json!({"spec": {"drain": {"admin": request}}}));
    Ok(call(members.patch(name, &PatchParams::default(), &patch)).await.map(drop)?)
}

fn through_proxy(client: &Client) -> anyhow::Result<Rest> {
    let route = RestRoute::Proxy { service: "slurm-restapi".to_owned(), port: "slurmrestd".to_owned() };
    Ok(Rest::new(&route, client, &std::env::var("SLURM_JWT")?)?)
}

async fn bare_drain(slurm: &Rest, bare: &str, round: usize) -> anyhow::Result<()> {
    let bare = bare.parse()?;
    sleep(REST).await;
    let (reason, began) = (format!("bare-{round}."), now());
    slurm.node(&bare).await?;
    slurm.update(&bare, &NodeUpdate::state(StateChange::Drain, Some(&reason))).await?;
    println!("{reason} {began}");
    Ok(())
}

pub async fn time_bare_drains(rounds: usize, bare: &str) -> anyhow::Result<()> {
    let slurm = through_proxy(&Client::try_default().await?)?;
    for round in 0..rounds {
        bare_drain(&slurm, bare, round).await?;
    }
    Ok(())
}

/// Each line is a drain's reason and a Unix time. Slurm's token is in `SLURM_JWT`.
pub async fn time_drains(rounds: usize, bare: &str, names: &[String]) -> anyhow::Result<()> {
    let client = Client::try_default().await?;
    let members = Api::<NodeSetMember>::default_namespaced(client.clone());
    let slurm = through_proxy(&client)?;
    for (round, name) in names.iter().cycle().take(rounds).enumerate() {
        let ready = async {
            while call(members.get(name)).await?.phase() != Phase::Ready {
                sleep(REST).await;
            }
            anyhow::Ok(())
        };
        timeout(PATIENCE, ready).await??;

        bare_drain(&slurm, bare, round).await?;

        sleep(REST).await;
        let (reason, sent) = (format!("spec-{round}."), now());
        set_drain(&members, name, Some(&reason)).await?;
        println!("{reason} {} {sent}", now());
        sleep(REST).await;
        set_drain(&members, name, None).await?;
    }
    Ok(())
}

pub async fn cycle(times: usize, name: &str) -> anyhow::Result<()> {
    let members = Api::<NodeSetMember>::default_namespaced(Client::try_default().await?);
    let mut states = watch_object(members.clone(), name).boxed();
    for (reason, phase) in [(Some("cycle"), Phase::Drained), (None, Phase::Ready)].repeat(times) {
        set_drain(&members, name, reason).await?;
        let reached = async {
            while states.try_next().await?.flatten().context("the member is gone")?.phase() != phase {}
            anyhow::Ok(())
        };
        timeout(PATIENCE, reached).await.with_context(|| format!("{name} never became {phase}"))??;
    }
    Ok(())
}

/// A drain is a patch of the spec, the agent's write of the status and the controller's. They go to
/// copies of a real member in the namespace `default`, where nothing watches them.
pub async fn bare_writes(count: usize, like: &str) -> anyhow::Result<()> {
    let client = Client::try_default().await?;
    let model = call(Api::<NodeSetMember>::default_namespaced(client.clone()).get(like)).await?;
    let copies = Api::<NodeSetMember>::namespaced(client, "default");
    let write_status = async |name: &str, phase: Phase| {
        let mut status = model.status.clone().unwrap_or_default();
        let mut mirror = status.slurm.take().unwrap_or_default();
        (status.phase, mirror.reason) = (Some(phase), phase.to_string());
        let own: Value =
            json!({"apiVersion": "slurm-node-agent.io/v1alpha1", "kind": "NodeSetMember", "status": status});
        call(copies.patch_status(name, &PatchParams::apply("agent").force(), &Patch::Apply(own))).await?;
        let mirror = Patch::Merge(json!({"status": {"slurm": mirror}}));
        anyhow::Ok(call(copies.patch_status(name, &PatchParams::default(), &mirror)).await.map(drop)?)
    };
    let names = || futures::stream::iter(1..=count).map(|number| Ok(format!("copy{number}")));
    let create = async |name: String| {
        call(copies.create(&PostParams::default(), &NodeSetMember::new(&name, model.spec.clone()))).await?;
        write_status(&name, Phase::Ready).await
    };
    names().try_for_each_concurrent(AT_ONCE, create).await?;

    let started = Instant::now();
    let drain = async |name: String| {
        set_drain(&copies, &name, Some("burst")).await?;
        write_status(&name, Phase::Drained).await
    };
    names().try_for_each_concurrent(AT_ONCE, drain).await?;
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}

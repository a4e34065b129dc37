//! slurmctld's Service: keeps it as Slinky's values ask, and finds the address for hosts.

use anyhow::Context as _;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::json;
use sna_api::events::Event;

use crate::shared::context::Context;
use crate::shared::problem::{PoolProblem, PoolReason, ResolveError, problem};
use crate::shared::slinky::Controller;
use crate::shared::slinky::service::{ServiceValues, ingress, slurmctld_service};

const FIX: &str = "Apply the values for controller.service.spec that `slurm-node-agent setup` prints, which make \
                   it a private LoadBalancer, or set this pool's spec.slurmctld.address.";

/// Slinky 1.0 to 1.2 make the Service once and never update it. Only a private load balancer is carried
/// over, so that a value which has had no effect so far does not put slurmctld on the internet.
pub async fn update(context: &Context, controller: &Controller) -> anyhow::Result<()> {
    let (wanted, name) = (&controller.spec.service, slurmctld_service(&controller.name_any()));
    if controller.spec.external || !wanted.is_private_load_balancer() {
        return Ok(());
    }
    let live = context.get::<Service>(&name).await?;
    let Some(live) = live.filter(|live| !wanted.is_met_by(&ServiceValues::of(live))) else { return Ok(()) };
    // One patch, so that the load balancer never exists without its limits.
    context.patch(&live, json!(wanted)).await.with_context(|| format!("cannot update the Service {name}"))?;
    let text = "Updated this Service to match controller.service in Slinky's values.";
    context.publish_event_on(kube::Resource::object_ref(&live, &()), Event::normal("Updated", text)).await;
    Ok(())
}

/// The address, and why hosts may be unable to reach it.
pub async fn slurmctld_address(
    context: &Context,
    controller: &Controller,
    port: u16,
) -> Result<(String, Option<PoolProblem>), ResolveError> {
    let name = slurmctld_service(&controller.name_any());
    let service = context.get::<Service>(&name).await?.unwrap_or_default();
    let Some((address, balanced)) = address_of(&service) else {
        let message = format!("The Service {name} has no address that hosts can reach. {FIX}");
        return Err(problem(PoolReason::NoAddress, message));
    };
    let mut ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
    if !ports.any(|offered| offered.port == i32::from(port)) {
        let message = format!(
            "The Service {name} does not offer port {port}, which slurm.conf tells every node to use. Unset \
             controller.service.port in Slinky's values, or set this pool's spec.slurmctld.address."
        );
        return Err(problem(PoolReason::NoAddress, message));
    }
    let warning = (!balanced).then(|| {
        let (reason, message) = without_balancer(&name, &address, &service, &controller.spec.service);
        PoolProblem { reason, message, source: None }
    });
    Ok((address, warning))
}

fn without_balancer(
    name: &str,
    address: &str,
    live: &Service,
    wanted: &ServiceValues,
) -> (PoolReason, String) {
    if ServiceValues::of(live).is_load_balancer() {
        let message = format!(
            "The load balancer of the Service {name} has no address yet. `kubectl describe service {name}` \
             shows why. If the cluster has nothing that makes load balancers, install one such as MetalLB, or \
             set this pool's spec.slurmctld.address."
        );
        return (PoolReason::LoadBalancerPending, message);
    }
    let fix = match (wanted.is_load_balancer(), wanted.is_private_load_balancer()) {
        (false, _) => FIX,
        (true, false) => {
            "Slinky's values ask for a load balancer, but this version of Slinky never updates the Service, and \
             this controller makes only a private one. Apply the values that `slurm-node-agent setup` prints."
        }
        (true, true) => "The controller could not make it a load balancer, and its log says why.",
    };
    let message = format!(
        "The Service {name} has only the cluster address {address}, which most hosts cannot reach. {fix}"
    );
    (PoolReason::ClusterAddressOnly, message)
}

/// The Service's address, and whether it is a load balancer's.
pub fn address_of(service: &Service) -> Option<(String, bool)> {
    let balancer =
        ingress(service).iter().find_map(|ingress| ingress.ip.clone().or(ingress.hostname.clone()));
    let inside = service.spec.as_ref().and_then(|spec| spec.cluster_ip.clone());
    let inside = inside.filter(|ip| ip != "None" && !ip.is_empty());
    balancer.map(|address| (address, true)).or(inside.map(|address| (address, false)))
}

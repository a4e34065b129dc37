//! The Service of slurmctld or slurmdbd, as Slinky's values ask for it and as it is.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{LoadBalancerIngress, Service};
use serde::{Deserialize, Serialize};

const LOAD_BALANCER: &str = "LoadBalancer";
/// Each keeps a load balancer inside one cloud's private network.
const INTERNAL: [(&str, &str); 4] = [
    ("networking.gke.io/load-balancer-type", "Internal"),
    ("service.beta.kubernetes.io/aws-load-balancer-internal", "true"),
    ("service.beta.kubernetes.io/aws-load-balancer-scheme", "internal"),
    ("service.beta.kubernetes.io/azure-load-balancer-internal", "true"),
];
/// Without these, AWS makes a proxy, and slurmctld would see its address in place of each host's.
const PASS_THROUGH: [(&str, &str); 2] = [
    (
        "service.beta.kubernetes.io/aws-load-balancer-target-group-attributes",
        "preserve_client_ip.enabled=true",
    ),
    ("service.beta.kubernetes.io/aws-load-balancer-type", "nlb"),
];
/// For the clouds that none of the annotations is for.
const PRIVATE_RANGES: [&str; 4] = ["10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16"];

/// It has the shape of both Slinky's `service` value and a patch of a Service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceValues {
    metadata: ServiceAnnotations,
    spec: LoadBalancerSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct ServiceAnnotations {
    annotations: BTreeMap<String, String>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct LoadBalancerSpec {
    r#type: Option<String>,
    external_traffic_policy: Option<String>,
    load_balancer_source_ranges: Option<Vec<String>>,
    load_balancer_class: Option<String>,
    #[serde(rename = "loadBalancerIP")]
    load_balancer_ip: Option<String>,
}

impl ServiceValues {
    /// A private load balancer that keeps the source address.
    pub fn recommended() -> Self {
        let annotations =
            INTERNAL.into_iter().chain(PASS_THROUGH).map(|(key, value)| (key.into(), value.into()));
        Self {
            metadata: ServiceAnnotations { annotations: annotations.collect() },
            spec: LoadBalancerSpec {
                r#type: Some(LOAD_BALANCER.to_owned()),
                external_traffic_policy: Some("Local".to_owned()),
                load_balancer_source_ranges: Some(PRIVATE_RANGES.map(String::from).into()),
                ..LoadBalancerSpec::default()
            },
        }
    }

    pub fn of(service: &Service) -> Self {
        let spec = service.spec.clone().unwrap_or_default();
        Self {
            metadata: ServiceAnnotations {
                annotations: service.metadata.annotations.clone().unwrap_or_default(),
            },
            spec: LoadBalancerSpec {
                r#type: spec.type_,
                external_traffic_policy: spec.external_traffic_policy,
                load_balancer_source_ranges: spec.load_balancer_source_ranges,
                load_balancer_class: spec.load_balancer_class,
                load_balancer_ip: spec.load_balancer_ip,
            },
        }
    }

    /// Whether `live` has everything that these values set.
    pub fn is_met_by(&self, live: &Self) -> bool {
        fn agrees<T: PartialEq>(wanted: &Option<T>, live: &Option<T>) -> bool {
            wanted.is_none() || wanted == live
        }
        let (wanted, spec) = (&self.spec, &live.spec);
        self.metadata.annotations.iter().all(|(key, value)| live.metadata.annotations.get(key) == Some(value))
            && agrees(&wanted.r#type, &spec.r#type)
            && agrees(&wanted.external_traffic_policy, &spec.external_traffic_policy)
            && agrees(&wanted.load_balancer_source_ranges, &spec.load_balancer_source_ranges)
            && agrees(&wanted.load_balancer_ip, &spec.load_balancer_ip)
    }

    pub fn is_load_balancer(&self) -> bool {
        self.spec.r#type.as_deref() == Some(LOAD_BALANCER)
    }

    pub fn keeps_source_address(&self) -> bool {
        self.spec.external_traffic_policy.as_deref() == Some("Local")
    }

    pub fn is_private_load_balancer(&self) -> bool {
        let has = |(key, value): &(&str, &str)| {
            self.metadata.annotations.get(*key).is_some_and(|given| given.eq_ignore_ascii_case(value))
        };
        let ranges = self.spec.load_balancer_source_ranges.as_deref().unwrap_or_default();
        let is_limited = !ranges.is_empty() && !ranges.iter().any(|range| range.trim().ends_with("/0"));
        self.is_load_balancer() && (is_limited || INTERNAL.iter().any(has))
    }
}

pub fn slurmctld_service(controller: &str) -> String {
    format!("{controller}-controller")
}

pub fn slurmdbd_service(accounting: &str) -> String {
    format!("{accounting}-accounting")
}

pub fn ingress(service: &Service) -> &[LoadBalancerIngress] {
    let given = service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_deref());
    given.unwrap_or_default()
}

/// A load balancer with no limit, whose address is not known to be private.
pub fn may_be_public(service: &Service) -> bool {
    let is_private = |ingress: &LoadBalancerIngress| match ingress.ip.as_ref().and_then(|ip| ip.parse().ok())
    {
        Some(IpAddr::V4(address)) => address.is_private() || matches!(address.octets(), [100, 64..=127, ..]),
        Some(IpAddr::V6(address)) => address.is_unique_local(),
        None => false,
    };
    let (values, addresses) = (ServiceValues::of(service), ingress(service));
    let has_private_address = !addresses.is_empty() && addresses.iter().all(is_private);
    values.is_load_balancer() && !values.is_private_load_balancer() && !has_private_address
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_load_balancer_is_public_unless_something_shows_otherwise() {
        let open = json!({"type": "LoadBalancer"});
        for (spec, ingress, expected) in [
            (json!({"type": "ClusterIP"}), json!([]), false),
            (open.clone(), json!([]), true),
            (open.clone(), json!([{"ip": "203.0.113.7"}]), true),
            (open.clone(), json!([{"hostname": "lb.example.org"}]), true),
            (open, json!([{"ip": "10.1.2.3"}]), false),
            (json!({"type": "LoadBalancer", "loadBalancerSourceRanges": ["0.0.0.0/0"]}), json!([]), true),
            (json!(ServiceValues::recommended().spec), json!([{"ip": "203.0.113.7"}]), false),
        ] {
            let service = json!({"spec": spec, "status": {"loadBalancer": {"ingress": ingress}}});
            assert_eq!(
                may_be_public(&serde_json::from_value(service.clone()).unwrap()),
                expected,
                "{service}"
            );
        }
    }
}

//! Hosts' credentials, and what the API server makes of them.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::Value;
use sna_tests::{Host, wait_for};

use super::{POOL, Site};

pub const HOSTS: &str = "sna-hosts-slurm";
pub const KUBECONFIG: &str = "/var/lib/slurm-node-agent/kubeconfig";

#[track_caller]
pub fn token_of(host: &Host) -> String {
    host.sh(format!("jq -r .users[0].user.token {KUBECONFIG}"))
}

#[track_caller]
pub fn claims(token: &str) -> Value {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

/// A day's token of the host's account in Slinky's namespace, which ends this many seconds from now. The API server
/// issues none for under ten minutes, and allows a minute more for the clocks.
#[track_caller]
pub fn token_ending_in(site: &Site, name: &str, seconds: i64) -> String {
    let token = site.kubectl(&format!("create token sna-host-{name} --duration 24h"));
    let mut claims = claims(&token);
    for claim in ["iat", "nbf", "exp"] {
        claims[claim] = (claims[claim].as_i64().unwrap() - 24 * 3600 + seconds).into();
    }
    let signed =
        format!("{}.{}", token.split('.').next().unwrap(), URL_SAFE_NO_PAD.encode(claims.to_string()));
    let (key, random) = (STANDARD.decode(site.kube().sh("cat /lab/sa.pkcs8")).unwrap(), SystemRandom::new());
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &key, &random).unwrap();
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(key.sign(&random, signed.as_bytes()).unwrap()))
}

/// Copies the first worker's credential, and returns a kubectl that uses it.
#[track_caller]
pub fn keep_credential(site: &Site) -> String {
    let file = format!("/lab/tmp/{}.kubeconfig", site.name(1));
    site.host(1).sh(format!("cp {KUBECONFIG} {file}"));
    format!("kubectl --kubeconfig {file}")
}

#[track_caller]
pub fn assert_forbidden(site: &Site, kubectl: &str, arguments: &str) {
    let output = site.kube().try_sh(format!("{kubectl} {arguments}"));
    assert!(!output.success() && output.stderr.to_lowercase().contains("forbidden"), "{arguments}: {output}");
}

#[track_caller]
pub fn wait_for_revocation(site: &Site, as_host: &str) {
    wait_for("the credential to be refused", || {
        let output = site
            .kube()
            .try_sh(format!("{as_host} get --raw /api/v1/namespaces/slurm/secrets/sna-pool-{POOL}"));
        if output.stderr.contains("Forbidden") || output.stderr.contains("logged in") {
            Ok(())
        } else {
            Err(output.stderr)
        }
    });
}

/// Waits until exactly these RoleBindings give hosts their rights.
#[track_caller]
pub fn wait_for_bindings(site: &Site, wanted: &[&str]) {
    wait_for(&format!("the RoleBindings {wanted:?}"), || {
        let all = site.kubectl("get rolebindings -o 'jsonpath={.items[*].metadata.name}'");
        let found = all.split(' ').filter(|name| name.starts_with("sna-host"));
        if found.eq(wanted.iter().copied()) { Ok(()) } else { Err(all) }
    });
}

//! What releases have stored opens whole, and what later ones may store does no harm.

mod kept;
mod schema;
mod strange;

use self::kept::opens_whole;
use crate::client::{Credentials, Server};
use crate::token::JoinToken;
use crate::{Bundle, HostPool, JoinRequest, NodeSetMember, Partition};

const BUNDLE: &str = include_str!("../../samples/bundle-1.json");
const MEMBER: &str = include_str!("../../samples/nodesetmember-v1alpha1.json");
const REQUEST: &str = include_str!("../../samples/joinrequest-v1alpha1.json");

fn server() -> Server {
    let tls_server_name = Some("kubernetes".into());
    Server { url: "https://192.0.2.1:6443".into(), ca: "Q0E=".into(), tls_server_name, ..Server::default() }
}

#[test]
fn bundles_open_whole() {
    for sample in [BUNDLE, include_str!("../../samples/bundle-1-direct.json")] {
        assert_eq!(Bundle::parse(sample).unwrap(), opens_whole(sample));
    }
}

#[test]
fn resources_open_whole() {
    assert!(opens_whole::<NodeSetMember>(MEMBER).leave_order().is_some());
    opens_whole::<HostPool>(include_str!("../../samples/hostpool-v1alpha1.json"));
    opens_whole::<crate::HostHistory>(include_str!("../../samples/hosthistory-v1alpha1.json"));
    opens_whole::<JoinRequest>(REQUEST);
    opens_whole::<Partition>(include_str!("../../samples/partition-v1alpha1.json"));
}

#[test]
fn a_join_token_opens_whole() {
    let token = JoinToken::decode(include_str!("../../samples/token-1.txt")).unwrap();
    assert_eq!(
        [token.id, token.namespace, token.pool, token.slurm_name, token.credential],
        ["ab12cd34ef", "slurm", "slurm-worker-gpu", "gpu", "not-a-credential"]
    );
    assert_eq!((token.server, token.expires), (server(), 1_798_200_000));
}

#[test]
fn a_hosts_kubeconfig_opens_whole() {
    let login = Credentials::from_kubeconfig(include_str!("../../samples/kubeconfig-1.json")).unwrap();
    let stored =
        Credentials { server: server(), namespace: "slurm".into(), token: "not-a-credential".into() };
    assert!(login == stored);
}

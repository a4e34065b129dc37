//! What comes from Kubernetes, or in a token.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;
use sna_api::client::Credentials;
use sna_api::token::{JoinToken, TokenClaims};
use sna_api::{Bundle, NodeSetMember};
use sna_plan::partition::PartitionTable;
use sna_plan::topology::{DesiredTopology, Position, SwitchLayout, SwitchName, Uplinks};
use sna_slurm::conf::Conf;

/// Join tokens, JWTs and the kubeconfig.
pub fn token(input: &[u8]) {
    let text = sna_host::files::decode(input);
    // No mutation passes the checksum, so the input is also tried as a token's content.
    let body = URL_SAFE_NO_PAD.encode(input);
    let sum = sna_api::seal::fingerprint(&[body.as_bytes()]);
    for text in [&text, &format!("sna1.{body}.{}", &sum[..8])] {
        if let Ok(token) = JoinToken::decode(text) {
            assert!(JoinToken::decode(&token.encode().unwrap()).unwrap() == token);
        }
        let claims = TokenClaims::of(text);
        _ = (
            claims.account(),
            claims.kubernetes_node(),
            claims.pod(),
            sna_api::format_time(claims.half_life()),
        );
    }
    if let Ok(login) = Credentials::from_kubeconfig(&text) {
        assert!(Credentials::from_kubeconfig(&login.to_kubeconfig()).unwrap() == login);
    }
}

pub fn bundle(input: &[u8]) {
    let Ok(bundle) = Bundle::parse(&String::from_utf8_lossy(input)) else { return };
    assert_eq!(Bundle::parse(&serde_json::to_string(&bundle).unwrap()).unwrap(), bundle);
    assert!(!bundle.slurmctld.to_string().contains(char::is_whitespace));
    let rollout = bundle.rollout.unwrap_or_default();
    _ = (rollout.requests(), rollout.reboot_windows.iter().filter(|window| window.contains(6, 0)).count());
}

/// Whatever JSON the parts of a status are, the member can be read.
pub fn member(input: &[u8]) {
    let Ok(object) = serde_json::from_slice::<Value>(input) else { return };
    let Some(status) = object.get("status").filter(|status| status.is_object()) else { return };
    let text = format!(r#"{{"status":{status},"metadata":{{}},"spec":{{"nodeSet":"after"}}}}"#);
    let member: NodeSetMember = serde_json::from_str(&text).unwrap();
    assert_eq!(member.spec.node_set, "after");
    _ = member.mirror().map(|mirror| (mirror.reading(), mirror.describe_state(), mirror.describe_jobs()));
    _ = member
        .agent()
        .and_then(|agent| agent.health.as_deref().cloned())
        .map(|health| sna_plan::health::FaultTracker::from(health).backup());
}

/// A ledger that passes its check gives a file with just its partitions.
pub fn partitions(input: &[u8]) {
    let Ok(table) = serde_json::from_slice::<PartitionTable>(input) else { return };
    if table.check().is_ok() {
        let conf = Conf::parse(&table.render());
        assert!(conf.all("partitionname").eq(table.published().map(|(name, _)| name.as_str())));
        assert_eq!(conf.get("include"), None);
    }
}

/// A stored layout on the first line, then a record's Topology, a typed one and an uplink on each other.
pub fn topology(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.lines();
    let layout: SwitchLayout = serde_json::from_str(lines.next().unwrap_or_default()).unwrap_or_default();
    let (mut desired, mut pairs) = (DesiredTopology::default(), Vec::new());
    for line in lines {
        let mut words = line.split(' ');
        let [record, manual, child, parent] = [(); 4].map(|()| words.next().unwrap_or_default());
        _ = (desired.records.insert(record), desired.manual.insert(manual));
        _ = Position(record).step_toward(Position(manual), child.is_empty());
        pairs.extend((!parent.is_empty()).then(|| (child.to_owned(), parent.to_owned())));
        assert!(SwitchName::new(SwitchName::from_outside(line).as_str()).is_some());
    }
    desired.uplinks = Uplinks::new(pairs).ok();
    if let Ok((next, _)) = layout.next(&desired) {
        assert!(next.to_yaml(1).is_ascii());
        assert_eq!(
            serde_json::from_str::<SwitchLayout>(&serde_json::to_string(&next).unwrap()).unwrap(),
            next
        );
    }
}

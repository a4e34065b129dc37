//! The join token, and the claims of the Kubernetes credential inside it.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::{Secret, ServiceAccount};
use kube::api::PostParams;
use kube::{Api, Client};
use serde::{Deserialize, Serialize};

use crate::client::{KubeError, Server, call};
use crate::names::{DAEMON_SET_PREFIX, SIDECAR_PREFIX};

const PREFIX: &str = "sna1.";
/// The life asked for a host's credential where it gets no lasting one: long, since a host may be switched off for months.
pub const HOST_TOKEN_SECONDS: u64 = 365 * 24 * 3600;
pub const MAX_TOKEN_BYTES: usize = 64 * 1024;

/// Written as `sna1.<base64url JSON>.<checksum>`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JoinToken {
    pub id: String,
    pub server: Server,
    pub namespace: String,
    pub pool: String,
    /// The NodeSet's name in Slurm.
    pub slurm_name: String,
    /// Unix seconds.
    pub expires: u64,
    pub credential: String,
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum TokenError {
    #[error("the token is empty: save the output of `slurm-node-agent token create` in the file")]
    Empty,
    #[error(
        "this is not a join token, which starts with \"sna1.\": make one with `slurm-node-agent token create`"
    )]
    NotAToken,
    #[error(
        "the token is cut off or altered: copy the whole output of `slurm-node-agent token create` again"
    )]
    Damaged,
}

impl JoinToken {
    pub fn encode(&self) -> Result<String, serde_json::Error> {
        let body = URL_SAFE_NO_PAD.encode(serde_json::to_vec(self)?);
        Ok(format!("{PREFIX}{body}.{}", checksum(&body)))
    }

    /// Reads a token as people paste it: wrapped, indented or quoted.
    pub fn decode(text: &str) -> Result<Self, TokenError> {
        let text: String = text.chars().filter(|c| !c.is_whitespace() && !"\"'".contains(*c)).collect();
        if text.is_empty() {
            return Err(TokenError::Empty);
        }
        let rest = text.strip_prefix(PREFIX).ok_or(TokenError::NotAToken)?;
        let (body, _) =
            rest.split_once('.').filter(|(body, sum)| checksum(body) == *sum).ok_or(TokenError::Damaged)?;
        let json = URL_SAFE_NO_PAD.decode(body).map_err(|_| TokenError::Damaged)?;
        serde_json::from_slice(&json).map_err(|_| TokenError::Damaged)
    }
}

fn checksum(body: &str) -> String {
    crate::seal::fingerprint(&[body.as_bytes()]).chars().take(8).collect()
}

/// A credential for the ServiceAccount. The cluster may grant a shorter life than `seconds`.
pub async fn issue(client: &Client, account: &str, seconds: u64) -> Result<String, KubeError> {
    let spec =
        TokenRequestSpec { expiration_seconds: i64::try_from(seconds).ok(), ..TokenRequestSpec::default() };
    let request = TokenRequest { spec, ..TokenRequest::default() };
    let accounts = Api::<ServiceAccount>::default_namespaced(client.clone());
    let granted = call(accounts.create_token_request(account, &PostParams::default(), &request)).await?;
    let status = granted.status.ok_or_else(|| KubeError::Unreachable("it sent no token".to_owned()))?;
    Ok(status.token)
}

/// The key of the token in a Secret. Kubernetes chooses it.
pub const TOKEN_KEY: &str = "token";

pub fn in_secret(secret: &Secret) -> Option<String> {
    let token = String::from_utf8(secret.data.as_ref()?.get(TOKEN_KEY)?.0.clone()).ok()?;
    (!token.is_empty()).then_some(token)
}

/// What a JWT says about itself. Not verified: only its holder relies on it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct TokenClaims {
    pub sub: String,
    pub iat: u64,
    pub exp: u64,
    #[serde(rename = "kubernetes.io")]
    bound_to: BoundTo,
    /// Only a lasting token has this.
    #[serde(rename = "kubernetes.io/serviceaccount/service-account.uid")]
    lasting_account: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct BoundTo {
    node: Option<Named>,
    pod: Option<Named>,
    serviceaccount: Option<Account>,
}

#[derive(Debug, Deserialize)]
struct Account {
    uid: String,
}

#[derive(Debug, Deserialize)]
struct Named {
    name: String,
}

impl TokenClaims {
    pub fn of(jwt: &str) -> Self {
        let json = jwt.split('.').nth(1).and_then(|body| URL_SAFE_NO_PAD.decode(body).ok());
        json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    /// The ServiceAccount's name.
    pub fn account(&self) -> &str {
        self.sub.rsplit(':').next().unwrap_or_default()
    }

    /// The ServiceAccount's uid.
    pub fn account_uid(&self) -> Option<&String> {
        self.lasting_account.as_ref().or(self.bound_to.serviceaccount.as_ref().map(|account| &account.uid))
    }

    /// It has no expiry, and ends with its account.
    pub fn is_lasting(&self) -> bool {
        self.lasting_account.is_some()
    }

    /// For the token of a DaemonSet's pod: the Node that it runs on.
    pub fn kubernetes_node(&self) -> Option<String> {
        let node = self.bound_to.node.as_ref().filter(|_| self.account().starts_with(DAEMON_SET_PREFIX));
        node.map(|node| node.name.clone())
    }

    /// For a sidecar's token: its pod.
    pub fn pod(&self) -> Option<String> {
        let pod = self.bound_to.pod.as_ref().filter(|_| self.account().starts_with(SIDECAR_PREFIX));
        pod.map(|pod| pod.name.clone())
    }

    pub fn half_life(&self) -> u64 {
        self.iat.midpoint(self.exp)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> JoinToken {
        JoinToken {
            id: "ab12".into(),
            server: Server { url: "https://k8s:6443".into(), ca: "Q0E=".into(), ..Server::default() },
            namespace: "slurm".into(),
            pool: "cpu".into(),
            slurm_name: "c".into(),
            expires: 7,
            credential: "secret".into(),
        }
    }

    #[test]
    fn format_1_opens() {
        let json = r#"{"id":"ab12","server":{"url":"https://k8s:6443","ca":"Q0E="},"namespace":"slurm","pool":"cpu","slurmName":"c","expires":7,"credential":"secret"}"#;
        let body = URL_SAFE_NO_PAD.encode(json);
        assert_eq!(checksum("abc"), "c3494ca1");
        assert!(JoinToken::decode(&format!("sna1.{body}.{}", checksum(&body))).unwrap() == token());
    }

    #[test]
    fn a_pasted_token_reads_as_the_clean_one() {
        let text = token().encode().unwrap();
        let (head, tail) = text.split_at(40);
        assert!(JoinToken::decode(&format!(" \"{head}\r\n  {tail}\"\r\n")).unwrap() == token());
    }

    #[test]
    fn every_cut_is_noticed() {
        let text = token().encode().unwrap();
        for end in PREFIX.len()..text.len() {
            assert_eq!(JoinToken::decode(text.split_at(end).0).err(), Some(TokenError::Damaged));
        }
        assert_eq!(JoinToken::decode(" \n").err(), Some(TokenError::Empty));
        assert_eq!(JoinToken::decode("hello").err(), Some(TokenError::NotAToken));
    }
}

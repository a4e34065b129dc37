//! Talks to one BMC.

use std::time::Duration;

use reqwest::{Certificate, Client, Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::json;
use sna_api::client::root_cause;
use sna_api::member::BmcStatus;
use sna_plan::one_line;

use super::login::BmcLogin;
use super::problem::BmcReason::{
    BadAnswer, NotConfigured, Unauthorized, Unreachable, Untrusted, WrongMachine,
};
use super::schema::{ChassisSensors, ComputerSystem, PowerState, SystemCollection};

const DEADLINE: Duration = Duration::from_secs(15);
const MAX_BYTES: usize = 1 << 20;
/// A BMC may also list a GPU baseboard, a DPU or the other machines of its chassis.
const MAX_SYSTEMS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum ResetType {
    On,
    ForceOff,
    GracefulShutdown,
}

struct Redfish<'a> {
    client: Client,
    login: &'a BmcLogin,
}

/// A machine whose identity its BMC has just confirmed. Nothing else can be switched.
pub struct ConfirmedSystem<'a> {
    bmc: Redfish<'a>,
    system: ComputerSystem,
}

impl<'a> Redfish<'a> {
    fn new(login: &'a BmcLogin) -> Result<Self, BmcStatus> {
        let unusable = |cause: &str| {
            let secret = &login.secret;
            NotConfigured
                .status(format!("Put the BMCs' CA as PEM into ca.crt in the Secret {secret}: {cause}."))
        };
        // A redirect or a proxy from the environment would be handed the password.
        let mut builder =
            Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy().timeout(DEADLINE);
        if !login.ca.is_empty() {
            let roots =
                Certificate::from_pem_bundle(login.ca.as_bytes()).ok().filter(|roots| !roots.is_empty());
            builder = builder.tls_certs_only(roots.ok_or_else(|| unusable("it holds no certificate"))?);
        }
        Ok(Self { client: builder.build().map_err(|error| unusable(&root_cause(&error)))?, login })
    }

    fn place(&self) -> String {
        format!("The BMC at {}", self.login.address.authority())
    }

    async fn call(&self, method: Method, path: &str, body: Option<String>) -> Result<Vec<u8>, BmcStatus> {
        let (BmcLogin { username, password, secret, .. }, place) = (self.login, self.place());
        let failed = |error: reqwest::Error| {
            match root_cause(&error) {
            _ if error.is_timeout() => {
                Unreachable.status(format!("{place} has not answered in {} s. Check it, or reset it.", DEADLINE.as_secs()))
            }
            cause if cause.contains("certificate") => Untrusted.status(format!(
                "{place} is not trusted: {cause}. Give it a certificate for that address from the CA in ca.crt of the \
                 Secret {secret}."
            )),
            cause => Unreachable.status(format!("{place} cannot be reached: {cause}. Check the Secret {secret}.")),
        }
        };
        // The path is the BMC's text, and must not lead to another server.
        let mut url = self.login.address.clone();
        url.set_path(path);
        let request = self.client.request(method, url).basic_auth(username, Some(password));
        let request = request.header("Accept", "application/json").header("Content-Type", "application/json");
        let mut response = request.body(body.unwrap_or_default()).send().await.map_err(failed)?;
        let (status, path, mut bytes) = (response.status(), one_line(path, 100), Vec::new());
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            let fix = format!("Correct the Secret {secret}, or let that user switch the power");
            return Err(Unauthorized.status(format!("{place} refuses the username and password. {fix}.")));
        } else if !status.is_success() {
            return Err(BadAnswer
                .status(format!("{place} answers {path} with HTTP {status}. Check that it has Redfish.")));
        }
        while let Some(piece) = response.chunk().await.map_err(failed)? {
            bytes.extend(piece);
            if bytes.len() > MAX_BYTES {
                return Err(BadAnswer.status(format!("{place} answers {path} with more than 1 MiB.")));
            }
        }
        Ok(bytes)
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, BmcStatus> {
        serde_json::from_slice(&self.call(Method::GET, path, None).await?).map_err(|error| {
            BadAnswer.status(format!(
                "{} does not answer {} as Redfish does: {error}.",
                self.place(),
                one_line(path, 100)
            ))
        })
    }
}

impl<'a> ConfirmedSystem<'a> {
    /// `machine` is the hash of the host's DMI UUID.
    pub async fn find(login: &'a BmcLogin, machine: &str) -> Result<Self, BmcStatus> {
        let (bmc, mut others) = (Redfish::new(login)?, Vec::new());
        for link in bmc.get::<SystemCollection>("/redfish/v1/Systems").await?.members.iter().take(MAX_SYSTEMS)
        {
            let system: ComputerSystem = bmc.get(&link.path).await?;
            if system.is_machine(machine) {
                return Ok(Self { bmc, system });
            }
            others.extend(system.uuid);
        }
        Err(WrongMachine.status(format!(
            "{} is another machine's: the host's DMI UUID is not among its UUIDs ({}). Correct its address in the \
             Secret {}.",
            bmc.place(),
            one_line(&others.join(", "), 80),
            login.secret
        )))
    }

    pub fn power(&self) -> PowerState {
        self.system.power_state.unwrap_or_default()
    }

    pub async fn reset(&self, how: ResetType) -> Result<(), BmcStatus> {
        let body = json!({"ResetType": how.to_string()}).to_string();
        self.bmc.call(Method::POST, &self.system.actions.reset.target, Some(body)).await.map(drop)
    }

    /// The power supplies, fans and temperatures that are not well, as far as the BMC lists them.
    pub async fn unhealthy_parts(&self) -> Vec<String> {
        let mut parts = Vec::new();
        for chassis in self.system.links.chassis.iter().take(1) {
            for kind in ["Power", "Thermal"] {
                let path = format!("{}/{kind}", chassis.path.trim_end_matches('/'));
                parts.extend(self.bmc.get::<ChassisSensors>(&path).await.unwrap_or_default().unhealthy());
            }
        }
        parts
    }
}

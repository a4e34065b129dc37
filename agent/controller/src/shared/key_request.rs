//! A request for a new slurm.key, and how far it has come. `rotate-key` makes it, and the controller carries
//! it out, so that the change outlives the command's terminal.
//!
//! It is a Secret, because for a moment it holds the only copy of Slinky's.

use anyhow::{Context as _, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};
use sna_api::client::{KubeError, call, call_opt};
use sna_api::names::{MANAGER_LABEL, PRODUCT};
use sna_plan::Seconds;

use crate::shared::slinky::SlinkyObjects;

const PROGRESS: &str = "slurm-node-agent.io/progress";
const REPLACEMENT: &str = "replacement.json";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum KeyStep {
    /// Slurm starts no job, and the running ones finish. Only this step can be cancelled.
    Draining,
    /// Every pod that has the key is stopped, and then Slinky's Secret is replaced.
    Replacing,
    /// The pods come back, and the nodes register with the new key.
    Restarting,
    Cancelling,
    Done,
    #[default]
    Cancelled,
}

impl KeyStep {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Done | Self::Cancelled)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KeyProgress {
    pub step: KeyStep,
    /// What it waits for, or how it ended.
    pub message: String,
    /// When the slurmctld with the old key started.
    pub(crate) old_slurmctld: Option<Seconds>,
}

pub struct KeyRequest {
    stored: Secret,
    pub progress: KeyProgress,
}

fn secrets(client: &Client) -> Api<Secret> {
    Api::default_namespaced(client.clone())
}

impl KeyRequest {
    /// Of the request, and of what is made for it.
    pub(crate) fn name(cluster: &str) -> String {
        format!("sna-key-change-{cluster}")
    }

    pub async fn get(client: &Client, cluster: &str) -> Result<Option<Self>, KubeError> {
        let stored = call_opt(secrets(client).get(&Self::name(cluster))).await?;
        Ok(stored.map(|stored| {
            let progress =
                stored.annotations().get(PROGRESS).and_then(|text| serde_json::from_str(text).ok());
            Self { progress: progress.unwrap_or_default(), stored }
        }))
    }

    /// Says why no job starts, if the namespace has a change under way.
    pub async fn under_way(client: &Client) -> Result<Option<String>, KubeError> {
        for controller in SlinkyObjects::read(client).await?.controllers {
            let request = Self::get(client, &controller.name_any()).await?;
            if let Some(Self { progress, .. }) = request.filter(|request| !request.progress.step.is_over()) {
                return Ok(Some(format!(
                    "No job starts while slurm.key is being changed: {}.",
                    progress.message
                )));
            }
        }
        Ok(None)
    }

    /// Does nothing if a change is under way. Returns the Controller's name.
    pub async fn start(client: &Client, controller: Option<&str>) -> anyhow::Result<(String, bool)> {
        let objects = SlinkyObjects::read(client).await.context("cannot list Slinky's objects")?;
        let controller = objects.choose_controller(controller)?;
        let (cluster, key) = (controller.name_any(), &controller.spec.slurm_key_ref);
        let earlier = Self::get(client, &cluster).await?;
        if earlier.as_ref().is_some_and(|request| !request.progress.step.is_over()) {
            return Ok((cluster, false));
        }
        const BY_HAND: &str = "follow \"Change the key by hand\" in the guide to changing slurm.key";
        ensure!(
            !controller.spec.external && objects.accounting_of(controller).is_none_or(|it| !it.spec.external),
            "slurmctld or slurmdbd runs outside Kubernetes, with a copy of the key that this command cannot \
             change: {BY_HAND}"
        );
        let mut sharers =
            objects.controllers.iter().filter(|other| other.spec.slurm_key_ref.name == key.name);
        if let Some(other) = sharers.find(|other| other.name_any() != cluster) {
            bail!(
                "the Controller {} uses the same Secret, and would lose its jobs: {BY_HAND}",
                other.name_any()
            );
        }
        let secret = call_opt(secrets(client).get_metadata(&key.name)).await?;
        let secret = secret
            .with_context(|| format!("the Secret {} with slurm.key is missing: restore it", key.name))?;
        if let Some(owner) = secret.owner_references().first() {
            bail!(
                "the {} {} manages the Secret {}, and would undo the change: {BY_HAND}",
                owner.kind,
                owner.name,
                key.name
            );
        }
        let metadata = ObjectMeta {
            name: Some(Self::name(&cluster)),
            labels: Some([(MANAGER_LABEL.to_owned(), PRODUCT.to_owned())].into()),
            resource_version: earlier.and_then(|request| request.stored.resource_version()),
            ..ObjectMeta::default()
        };
        let mut request =
            Self { stored: Secret { metadata, ..Secret::default() }, progress: KeyProgress::default() };
        request.advance(client, KeyStep::Draining, "waiting for the controller").await?;
        Ok((cluster, true))
    }

    /// Returns the Controller's name.
    pub async fn cancel(client: &Client, controller: Option<&str>) -> anyhow::Result<Option<String>> {
        let objects = SlinkyObjects::read(client).await.context("cannot list Slinky's objects")?;
        let cluster = objects.choose_controller(controller)?.name_any();
        let request = Self::get(client, &cluster).await?.filter(|request| !request.progress.step.is_over());
        let Some(mut request) = request else { return Ok(None) };
        ensure!(
            matches!(request.progress.step, KeyStep::Draining | KeyStep::Cancelling),
            "it is too late to cancel, because the key is being replaced: run `rotate-key` to follow that"
        );
        request.advance(client, KeyStep::Cancelling, "waiting for the controller").await?;
        Ok(Some(cluster))
    }

    /// Fails if the request has changed since it was read, so that a cancellation is never overrun.
    pub(crate) async fn advance(
        &mut self,
        client: &Client,
        step: KeyStep,
        message: &str,
    ) -> anyhow::Result<()> {
        (self.progress.step, self.progress.message) = (step, sna_plan::one_line(message, 700));
        if step != KeyStep::Replacing {
            self.stored.data = None;
        }
        self.stored.annotations_mut().insert(PROGRESS.to_owned(), serde_json::to_string(&self.progress)?);
        let (api, params) = (secrets(client), PostParams::default());
        self.stored = match self.stored.metadata.resource_version {
            Some(_) => call(api.replace(&self.stored.name_any(), &params, &self.stored)).await,
            None => call(api.create(&params, &self.stored)).await,
        }
        .context("cannot write the request for a new key")?;
        Ok(())
    }

    /// It is saved by the next [`Self::advance`].
    pub(crate) fn set_replacement(&mut self, secret: &Secret) -> serde_json::Result<()> {
        let bytes = k8s_openapi::ByteString(serde_json::to_vec(secret)?);
        self.stored.data = Some([(REPLACEMENT.to_owned(), bytes)].into());
        Ok(())
    }

    /// Slinky's Secret as it is to be.
    pub(crate) fn replacement(&self) -> Option<Secret> {
        serde_json::from_slice(&self.stored.data.as_ref()?.get(REPLACEMENT)?.0).ok()
    }
}

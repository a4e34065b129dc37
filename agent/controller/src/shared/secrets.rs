//! The pool's Secret: a copy of slurm.key, and a Slurm JWT minted here so that jwt.key stays here.

use std::collections::BTreeMap;

use jsonwebtoken::{EncodingKey, Header};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde::Serialize;
use sna_api::bundle::{PoolSecrets, SLURM_KEY, TOKEN_KEY};
use sna_api::client::KubeError;
use sna_api::names::{Component, PRODUCT, bundle_object};
use sna_api::token::TokenClaims;
use sna_slurm::Rest;

use crate::shared::context::{Context, apply};
use crate::shared::problem::{PoolReason, ResolveError, problem};
use crate::shared::slinky::{Controller, KeyReference, SlinkyObjects};

/// Long, so that the direct route outlives a Kubernetes outage. A host holds slurm.key anyway.
const LIFETIME: u64 = 24 * 3600;
const MAX_KEY_BYTES: usize = 64 * 1024;

/// Brings the pool's Secret up to date and returns its content.
pub async fn publish(
    context: &Context,
    pool: &str,
    controller: &Controller,
) -> Result<PoolSecrets, ResolveError> {
    let slurm_key = read_key(context, &controller.spec.slurm_key_ref, "slurmKeyRef").await?;
    let jwt_key = read_key(context, controller.spec.jwt_key(), "jwtKeyRef").await?;
    let current = published(context, pool).await?;

    // Minting is deterministic, so an equal token proves that jwt.key is unchanged.
    let now = sna_api::now();
    let kept = current.as_ref().map(|secrets| &secrets.token).filter(|token| {
        let claims = TokenClaims::of(token);
        (claims.iat..claims.half_life()).contains(&now)
            && mint(&jwt_key, claims.iat).is_ok_and(|again| again == **token)
    });
    let token = kept.cloned().map_or_else(|| mint(&jwt_key, now), Ok);
    let token = token.map_err(|error| {
        let message = format!(
            "Cannot sign a Slurm token with jwt.key: {error}. Check the Secret that the Controller's \
             jwtKeyRef names."
        );
        problem(PoolReason::KeyNotUsable, message)
    })?;
    let secrets = PoolSecrets { slurm_key, token };
    if current.as_ref() != Some(&secrets) {
        let data = [(SLURM_KEY, secrets.slurm_key.clone()), (TOKEN_KEY, secrets.token.clone().into_bytes())];
        let secret = Secret {
            metadata: Component::Bundle.meta(&bundle_object(pool), pool),
            data: Some(BTreeMap::from(data.map(|(key, bytes)| (key.to_owned(), ByteString(bytes))))),
            ..Secret::default()
        };
        apply(&context.client, secret).await?;
    }
    Ok(secrets)
}

pub async fn published(context: &Context, pool: &str) -> Result<Option<PoolSecrets>, KubeError> {
    let secret = context.get::<Secret>(&bundle_object(pool)).await?;
    Ok(secret.and_then(|secret| PoolSecrets::from_secret(&secret).ok()))
}

/// By a pool's route if there is one. A cluster of pods alone has none.
pub async fn connect(
    context: &Context,
    objects: &SlinkyObjects,
    controller: &Controller,
) -> Result<Result<Rest, String>, KubeError> {
    let name = controller.name_any();
    let pools = context.pools.borrow().clone();
    let mut bundles = pools.values().map(|connection| &connection.bundle);
    let of_pool = bundles.find_map(|bundle| bundle.rest.clone().filter(|_| bundle.controller == name));
    let Some(route) = of_pool.or_else(|| objects.proxy_route(&name)) else {
        return Ok(Err("the Slurm cluster has no RestApi".to_owned()));
    };
    let token = match read_key(context, controller.spec.jwt_key(), "jwtKeyRef").await {
        Ok(key) => {
            mint(&key, sna_api::now()).map_err(|error| format!("jwt.key cannot sign a token: {error}"))
        }
        Err(ResolveError::PoolProblem(problem)) => Err(problem.message),
        Err(ResolveError::Kube(error)) => return Err(error),
    };
    Ok(token.and_then(|token| context.connect_to_slurm(&route, &token)))
}

async fn read_key(context: &Context, key: &KeyReference, field: &str) -> Result<Vec<u8>, ResolveError> {
    let secret = match key.name.as_str() {
        "" => None,
        name => context.get::<Secret>(name).await?,
    };
    let bytes = secret.and_then(|secret| secret.data?.remove(&key.key)).map(|bytes| bytes.0);
    bytes.filter(|bytes| (1..=MAX_KEY_BYTES).contains(&bytes.len())).ok_or_else(|| {
        let message = format!(
            "The Controller's {field} names the key {:?} of the Secret {:?}, which is missing, empty or \
             over 64 KiB. Restore the key, or correct {field}.",
            key.key, key.name
        );
        problem(PoolReason::KeyNotFound, message)
    })
}

fn mint(key: &[u8], issued: u64) -> jsonwebtoken::errors::Result<String> {
    #[derive(Serialize)]
    struct SlurmClaims {
        sun: &'static str,
        iss: &'static str,
        iat: u64,
        exp: u64,
    }
    let claims =
        SlurmClaims { sun: "slurm", iss: PRODUCT, iat: issued, exp: issued.saturating_add(LIFETIME) };
    jsonwebtoken::encode(&Header::default(), &claims, &EncodingKey::from_secret(key)?)
}

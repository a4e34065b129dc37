//! One way to slurmrestd: directly, or through the API server's Service proxy.

use std::time::Duration;

use http::{Request, StatusCode};
use http_body_util::BodyExt;
use sna_api::bundle::RestRoute;
use sna_api::client::root_cause;
use sna_plan::one_line;

use crate::SlurmError;
use crate::reader::{Limits, ReplyReader};
use crate::wire::Reply;

#[derive(Clone)]
pub struct Transport {
    client: HttpClient,
    pub base: String,
}

#[derive(Clone)]
enum HttpClient {
    Proxy(kube::Client),
    Direct(reqwest::Client),
}

impl Transport {
    pub fn new(route: &RestRoute, kube: &kube::Client) -> Result<Self, SlurmError> {
        let (client, base) = match route {
            RestRoute::Proxy { service, port } => (
                HttpClient::Proxy(kube.clone()),
                format!("/api/v1/namespaces/{}/services/{service}:{port}/proxy", kube.default_namespace()),
            ),
            RestRoute::Direct { url, ca } => {
                (HttpClient::Direct(direct(url, ca)?), url.trim_end_matches('/').to_owned())
            }
        };
        Ok(Self { client, base })
    }

    /// `None` when the server does not know this API version.
    pub fn interpret(&self, status: StatusCode, body: ReplyReader) -> Result<Option<Reply>, SlurmError> {
        let head = String::from_utf8_lossy(body.head()).into_owned();
        let text = || one_line(&format!("HTTP {}: {head}", status.as_u16()), 200);
        match body.finish() {
            Ok(reply) if reply.kind == "Status" => Err(self.no_route(&one_line(&reply.message, 300))),
            Ok(reply) if reply.meta.is_some() && (status.is_success() || !reply.errors.is_empty()) => {
                reply.checked().map(Some)
            }
            _ if status == StatusCode::NOT_FOUND => Ok(None),
            _ if matches!(status.as_u16(), 401 | 511) => Err(SlurmError::Unauthenticated(text())),
            Err(error) if status.is_success() => Err(error),
            _ => Err(self.no_route(&text())),
        }
    }

    pub async fn send(
        &self,
        request: Request<Vec<u8>>,
        limits: Limits,
    ) -> Result<(StatusCode, ReplyReader), SlurmError> {
        let failed = |error: &(dyn std::error::Error + 'static)| self.no_route(&root_cause(error));
        let mut reader = ReplyReader::new(limits);
        let status = match &self.client {
            HttpClient::Proxy(client) => {
                let response = client.send(request.map(Into::into)).await.map_err(|error| failed(&error))?;
                let (head, mut body) = response.into_parts();
                while let Some(frame) = body.frame().await.transpose().map_err(|error| failed(&error))?
                    && frame.data_ref().is_none_or(|bytes| reader.feed(bytes))
                {}
                head.status
            }
            HttpClient::Direct(client) => {
                let request = request.try_into().map_err(|error: reqwest::Error| failed(&error))?;
                let mut response = client.execute(request).await.map_err(|error| failed(&error))?;
                while let Some(bytes) = response.chunk().await.map_err(|error| failed(&error))?
                    && reader.feed(&bytes)
                {}
                response.status()
            }
        };
        Ok((status, reader))
    }

    pub fn no_route(&self, cause: &str) -> SlurmError {
        SlurmError::NoRoute(match self.client {
            HttpClient::Proxy(_) => format!("slurmrestd cannot be reached through the API server: {cause}"),
            HttpClient::Direct(_) => format!("slurmrestd cannot be reached at {}: {cause}", self.base),
        })
    }
}

fn direct(url: &str, ca: &str) -> Result<reqwest::Client, SlurmError> {
    let unusable =
        |error: reqwest::Error| SlurmError::NoRoute(format!("restApi is not usable: {}", root_cause(&error)));
    // A redirect or a proxy from the environment would be handed the token.
    let mut builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .connect_timeout(Duration::from_secs(4));
    if !ca.is_empty() || url.starts_with("http:") {
        let roots = reqwest::Certificate::from_pem_bundle(ca.as_bytes()).map_err(unusable)?;
        if roots.is_empty() && !ca.is_empty() {
            return Err(SlurmError::NoRoute("restApi.ca holds no PEM certificate".to_owned()));
        }
        builder = builder.tls_certs_only(roots);
    }
    builder.build().map_err(unusable)
}

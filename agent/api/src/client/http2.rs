//! A host's client, which sends everything over one HTTP/2 connection. kube's own speaks only HTTP/1.1, and so
//! holds a connection for each watch.

use std::time::Duration;

use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::{Client, Config};
use tower::limit::ConcurrencyLimit;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::retry_after::RetryAfter;

/// Longer than the usual heartbeat, which makes a ping needless, and shorter than a load balancer's idle timeout.
const PING_AFTER: Duration = Duration::from_secs(45);
const PING_DEADLINE: Duration = Duration::from_secs(20);

/// Falls back to HTTP/1.1 behind a load balancer that speaks nothing else.
pub fn client(config: &Config, connect_deadline: Duration) -> Result<Client, BoxError> {
    let tls = || -> Result<_, BoxError> {
        Ok(HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http())
    };
    let to_server = match &config.tls_server_name {
        Some(name) => {
            tls()?.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?))
        }
        None => tls()?,
    };
    let (to_server, mut tcp) = (to_server.enable_all_versions(), HttpConnector::new());
    tcp.enforce_http(false);
    // Requests share the connection, and must not wait for each other's acknowledgements.
    tcp.set_nodelay(true);
    // HTTP/1.1 has no pings, and there a heartbeat says nothing of the watches' own connections.
    tcp.set_keepalive(Some(PING_AFTER + PING_DEADLINE));
    tcp.set_keepalive_interval(Some(PING_DEADLINE));
    tcp.set_keepalive_retries(Some(3));
    let Some(proxy) = &config.proxy_url else {
        return over(limited(to_server.wrap_connector(tcp), connect_deadline), config);
    };
    let proxy = Matcher::builder().all(proxy.to_string()).build().intercept(&config.cluster_url);
    let proxy = proxy.filter(|proxy| matches!(proxy.uri().scheme_str(), Some("http" | "https")));
    let proxy = proxy.ok_or("its proxy must be an http:// or https:// URL")?;
    let mut tunnel = Tunnel::new(proxy.uri().clone(), tls()?.enable_http1().wrap_connector(tcp));
    if let Some(login) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(login.clone());
    }
    over(limited(to_server.wrap_connector(tunnel), connect_deadline), config)
}

/// One handshake at a time, or two watches that reconnect together would each keep a connection.
fn limited<C>(connector: C, deadline: Duration) -> ConcurrencyLimit<TimeoutConnector<C>>
where
    C: tower::Service<Uri, Response: hyper::rt::Read + hyper::rt::Write + Send + Unpin> + Send,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let mut connector = TimeoutConnector::new(connector);
    connector.set_connect_timeout(Some(deadline));
    ConcurrencyLimit::new(connector, 1)
}

fn over(
    connector: impl Connect + Clone + Send + Sync + 'static,
    config: &Config,
) -> Result<Client, BoxError> {
    let http = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        // The pool would take a connection that only has watches for idle, and open a second.
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(PING_AFTER)
        .http2_keep_alive_timeout(PING_DEADLINE)
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service(RetryAfter::new(http).map_err(BoxError::from));
    Ok(Client::new(service, config.default_namespace.clone()))
}

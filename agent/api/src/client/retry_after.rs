//! Sends the API server nothing for as long as it has asked with `Retry-After`.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Request, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::Bytes;
use tokio::sync::watch;
use tokio::time::Instant;

/// A wrong header must not cut a host off for long.
const MAX_SECONDS: u64 = 60;

#[derive(Clone)]
pub struct RetryAfter<S> {
    inner: S,
    quiet_until: watch::Sender<Instant>,
}

impl<S> RetryAfter<S> {
    pub fn new(inner: S) -> Self {
        Self { inner, quiet_until: watch::Sender::new(Instant::now()) }
    }
}

fn asked_pause<B>(response: &Response<B>) -> Option<Duration> {
    let is_busy = matches!(response.status().as_u16(), 429 | 503);
    let seconds: u64 =
        response.headers().get(RETRY_AFTER).filter(|_| is_busy)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.min(MAX_SECONDS)))
}

impl<S, Sent, Received> tower::Service<Request<Sent>> for RetryAfter<S>
where
    S: tower::Service<Request<Sent>, Response = Response<Received>, Future: Send + 'static>,
{
    type Response = Response<Either<Received, Full<Bytes>>>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, S::Error>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    /// A request that comes too early is refused here. If it waited, its deadline would look like a dead connection.
    fn call(&mut self, request: Request<Sent>) -> Self::Future {
        // The API server limits no proxied request, and this one may be what closes a sick node.
        let is_for_slurm = request.uri().path().contains("/services/");
        let sent =
            (is_for_slurm || *self.quiet_until.borrow() <= Instant::now()).then(|| self.inner.call(request));
        let quiet_until = self.quiet_until.clone();
        Box::pin(async move {
            let Some(sent) = sent else {
                let mut refusal = Response::new(Either::Right(REFUSAL.into()));
                *refusal.status_mut() = StatusCode::TOO_MANY_REQUESTS;
                return Ok(refusal);
            };
            let response = sent.await?;
            if let Some(pause) = asked_pause(&response).filter(|_| !is_for_slurm) {
                let end = Instant::now() + pause.mul_f64(1.0 + fastrand::f64() / 2.0);
                quiet_until.send_modify(|until| *until = end.max(*until));
            }
            Ok(response.map(Either::Left))
        })
    }
}

const REFUSAL: &str = r#"{"kind": "Status", "status": "Failure", "code": 429, "reason": "TooManyRequests",
    "message": "it is busy, and has asked the host to wait"}"#;

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tower::{ServiceExt, service_fn};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_requests_for_slurm_go_out_before_the_time_is_over() {
        for (header, least, most) in [("8", 8, 12), ("86400", 60, 90)] {
            let arrived = Arc::new(AtomicUsize::new(0));
            let count = arrived.clone();
            let client = RetryAfter::new(service_fn(move |_: Request<()>| {
                count.fetch_add(1, Ordering::Relaxed);
                let busy = Response::builder().status(429).header(RETRY_AFTER, header).body(());
                std::future::ready(Ok::<_, Infallible>(busy.unwrap()))
            }));
            let arrived_after = async |seconds, path: &str| {
                tokio::time::advance(Duration::from_secs(seconds)).await;
                let response = client.clone().oneshot(Request::get(path).body(()).unwrap()).await.unwrap();
                assert_eq!(response.status(), 429);
                arrived.load(Ordering::Relaxed)
            };
            assert_eq!(arrived_after(0, "/leases/a").await, 1);
            assert_eq!(arrived_after(least - 1, "/leases/a").await, 1);
            assert_eq!(arrived_after(0, "/services/rest:6820/proxy/slurm").await, 2);
            assert_eq!(arrived_after(most - least + 1, "/leases/a").await, 3);
        }
    }
}

//! A bounded HTTP server for three read-only routes.

use std::convert::Infallible;
use std::time::Duration;

use futures::StreamExt;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Health,
    Ready,
    Metrics,
}

/// The body of a 200, or of a 503.
pub type ProbeResponse = Result<String, String>;

/// Never returns, with or without a listener.
pub async fn serve(listener: Option<TcpListener>, answer: impl AsyncFn(Route) -> ProbeResponse) {
    let Some(listener) = listener else { return std::future::pending().await };
    let connections = futures::stream::repeat(()).then(|()| accept(&listener));
    connections.for_each_concurrent(MAX_CONNECTIONS, |stream| converse(stream, &answer)).await;
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    }
}

async fn converse(stream: TcpStream, answer: &impl AsyncFn(Route) -> ProbeResponse) {
    let service = service_fn(|request| async move { Ok::<_, Infallible>(respond(request, answer).await) });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let _ = tokio::time::timeout(CONNECTION_DEADLINE, connection).await;
}

async fn respond<B>(request: Request<B>, answer: &impl AsyncFn(Route) -> ProbeResponse) -> Response<String> {
    let route = match request.uri().path() {
        "/healthz" => Some(Route::Health),
        "/readyz" => Some(Route::Ready),
        "/metrics" => Some(Route::Metrics),
        _ => None,
    };
    let (status, body) = match route {
        None => (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics".to_owned()),
        Some(_) if ![Method::GET, Method::HEAD].contains(request.method()) => {
            (StatusCode::METHOD_NOT_ALLOWED, "use GET".to_owned())
        }
        Some(route) => match answer(route).await {
            Ok(body) => (StatusCode::OK, body),
            Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause),
        },
    };
    let mut response = Response::new(format!("{}\n", body.trim_end()));
    *response.status_mut() = status;
    let text = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, text);
    response
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn it_answers_beside_a_silent_client_and_refuses_the_rest() {
        let listener = crate::Listen::loopback(0).bind().await.unwrap().unwrap();
        let address = listener.local_addr().unwrap();
        let answer =
            async |route| if route == Route::Ready { Err("not yet".to_owned()) } else { Ok("ok".to_owned()) };
        let ask = async |line: &str| {
            let mut stream = TcpStream::connect(address).await.unwrap();
            stream.write_all(format!("{line} HTTP/1.1\r\n\r\n").as_bytes()).await.unwrap();
            let mut reply = String::new();
            // A refused request is cut off unread, which may reset the connection.
            let _ = stream.read_to_string(&mut reply).await;
            reply
        };
        let client = async {
            let _silent = TcpStream::connect(address).await.unwrap();
            assert!(ask("GET /healthz?verbose").await.ends_with("\r\n\r\nok\n"));
            for (line, status) in [("GET /readyz", 503), ("GET /", 404), ("POST /metrics", 405), ("\0", 400)]
            {
                assert!(ask(line).await.starts_with(&format!("HTTP/1.1 {status}")), "{line}");
            }
            assert!(!ask(&format!("GET /healthz?{}", "a".repeat(40_000))).await.contains("200 OK"));
        };
        tokio::select! { () = serve(Some(listener), answer) => unreachable!(), () = client => {} }
    }
}

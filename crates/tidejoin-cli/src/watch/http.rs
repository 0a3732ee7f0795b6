//! `--http`: a read-only status server that lives as long as the process.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use hyper::http::uri::Authority;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use tidejoin_operators::{Error, Result};
use tokio::time::{sleep, timeout};

use super::{Watched, diagnosis, metrics, status};

/// Further connections are closed at once, so that clients cannot use up the job's file
/// descriptors.
const MOST_CONNECTIONS: usize = 64;
/// How long a connection may take over its one request.
const PATIENCE: Duration = Duration::from_secs(10);
const MOST_REQUEST_BYTES: usize = 64 << 10;

const TEXT: &str = "text/plain; charset=utf-8";
/// The content security policy. The page is one file, and may load nothing but its data.
const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
                      connect-src 'self'; img-src data:; frame-ancestors 'none'";

/// Parses a host and a port, or a bare port, which means loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok(SocketAddr::from(([127, 0, 0, 1], port)));
    }
    let found = text.to_socket_addrs().ok().and_then(|mut found| found.next());
    found.ok_or_else(|| "give a port such as 9090, or an address such as 0.0.0.0:9090".into())
}

/// Whether the `Host` header is `localhost` or an IP address. Any other name could belong to a
/// foreign site that points it at loopback to read the page (DNS rebinding).
fn is_own_name(request: &Request<impl Sized>) -> bool {
    request.headers().get(header::HOST).is_none_or(|host| {
        Authority::try_from(host.as_bytes()).is_ok_and(|host| {
            let host = host.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok()
        })
    })
}

fn answer(
    watched: &Watched,
    request: &Request<impl Sized>,
    is_loopback: bool,
) -> (StatusCode, &'static str, String) {
    if is_loopback && !is_own_name(request) {
        return (
            StatusCode::FORBIDDEN,
            TEXT,
            "Ask for this server as localhost, or by its address.\n".into(),
        );
    }
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        return (StatusCode::METHOD_NOT_ALLOWED, TEXT, "This server is read-only.\n".into());
    }
    let found = |kind, body| (StatusCode::OK, kind, body);
    match request.uri().path() {
        "/" => found("text/html; charset=utf-8", include_str!("status.html").into()),
        "/status.json" => found("application/json", status::describe(watched).to_string()),
        "/metrics" => found(
            "text/plain; version=0.0.4; charset=utf-8",
            metrics::render(&watched.status_view.read()),
        ),
        "/healthz" => match diagnosis::obstacle(&watched.status_view.read()) {
            Some(obstacle) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, obstacle + "\n"),
            None => found(TEXT, "ok\n".into()),
        },
        _ => (StatusCode::NOT_FOUND, TEXT, "There are /, /metrics and /healthz.\n".into()),
    }
}

fn respond(
    watched: &Watched,
    request: &Request<impl Sized>,
    is_loopback: bool,
) -> Response<String> {
    let (status, kind, body) = answer(watched, request, is_loopback);
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::ALLOW, "GET, HEAD"),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, header::HeaderValue::from_static(value))));
    response
}

async fn accept(listener: tokio::net::TcpListener, watched: Arc<Watched>, is_loopback: bool) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // The process has run out of file descriptors for now.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        // Each open connection holds one reference to `watched`.
        if Arc::strong_count(&watched) > MOST_CONNECTIONS {
            continue;
        }
        let watched = Arc::clone(&watched);
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(&watched, &request, is_loopback)))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MOST_REQUEST_BYTES)
            .serve_connection(TokioIo::new(socket), service);
        tokio::spawn(timeout(PATIENCE, connection));
    }
}

pub fn serve(address: SocketAddr, watched: Watched) -> Result<()> {
    let start = || {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let serving = accept(listener, Arc::new(watched), address.ip().is_loopback());
        std::thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(serving))?;
        tracing::info!("the status page is at http://{address}/");
        Ok::<_, std::io::Error>(())
    };
    start().map_err(|error| {
        Error::failed(format!("cannot listen on {address}: {error}. Give --http another address"))
    })
}

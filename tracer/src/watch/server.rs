//! Serves the metrics over HTTP, from a thread of its own. Each client's memory and time are bounded.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::Metrics;

const MAX_REQUEST: usize = 8 << 10;
const MAX_CONNECTIONS: usize = 64;
/// How long a connection may last.
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// Reads `19400`, `:19400` or `localhost:19400`, which all mean loopback, or an IP address with a port.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let port =
        ["localhost:", ":"].iter().find_map(|host| text.trim().strip_prefix(host)).unwrap_or(text.trim());
    let on_loopback = port.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or_else(|_| text.trim().parse()).map_err(|_| {
        "expected a port on loopback, such as 19400, or an address and a port, such as 0.0.0.0:19400 or [::]:19400".into()
    })
}

/// The metrics server. It stops when it is dropped.
pub struct Server {
    address: SocketAddr,
    _running: oneshot::Sender<()>,
}

impl Server {
    /// Binds the address before it returns.
    pub fn start(address: SocketAddr, metrics: Arc<Metrics>) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind(address))?;
        let (address, (running, stopped)) = (listener.local_addr()?, oneshot::channel());
        runtime.spawn(accept(listener, metrics));
        std::thread::Builder::new().name("cuspy-metrics".into()).spawn(move || runtime.block_on(stopped))?;
        Ok(Server { address, _running: running })
    }

    /// The address, with the port that was chosen if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

async fn accept(listener: TcpListener, metrics: Arc<Metrics>) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The process may have run out of descriptors.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // The oldest connection is closed, so that idle clients cannot keep a scraper out.
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        connections.push_back(tokio::spawn(timeout(TIME_LIMIT, serve(stream, metrics.clone()))));
    }
}

async fn serve(mut stream: TcpStream, metrics: Arc<Metrics>) -> io::Result<()> {
    let (mut request, mut len) = (vec![0; MAX_REQUEST], 0);
    let response = loop {
        match stream.read(&mut request[len..]).await? {
            0 => return Ok(()),
            more => len += more,
        }
        if let Some(response) = respond(&request[..len], &metrics) {
            break response;
        }
    };
    stream.write_all(response.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with input unread would reset the connection, and the client might lose the response.
    tokio::io::copy(&mut stream.take(8 * MAX_REQUEST as u64), &mut tokio::io::sink()).await.map(drop)
}

/// None if more of the request is needed.
fn respond(bytes: &[u8], metrics: &Arc<Metrics>) -> Option<String> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut request = httparse::Request::new(&mut headers);
    let status = match request.parse(bytes) {
        Ok(httparse::Status::Partial) if bytes.len() < MAX_REQUEST => return None,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            "431 Request Header Fields Too Large"
        }
        Err(_) => "400 Bad Request",
        Ok(_) if !matches!(request.method, Some("GET" | "HEAD")) => "405 Method Not Allowed",
        Ok(_) if request.path?.split('?').next() != Some("/metrics") => "404 Not Found",
        Ok(_) => "200 OK",
    };
    let body =
        if status == "200 OK" { metrics.page() } else { format!("{status}. cuspy serves GET /metrics\n") };
    Some(format!(
        "HTTP/1.1 {status}\r\nContent-Type: {CONTENT_TYPE}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if request.method == Some("HEAD") { "" } else { &body }
    ))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use super::*;

    fn ask(server: &Server, request: &[u8]) -> String {
        let (mut stream, mut response) = (TcpStream::connect(server.address()).unwrap(), String::new());
        stream.write_all(request).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    fn start() -> Server {
        Server::start(parse_address("0").unwrap(), Arc::default()).unwrap()
    }

    #[test]
    fn an_address_is_loopback_unless_it_says_otherwise() {
        for text in ["19400", ":19400", "localhost:19400", " 127.0.0.1:19400"] {
            assert_eq!(parse_address(text).unwrap().to_string(), "127.0.0.1:19400");
        }
        assert!(parse_address("[::]:19400").unwrap().ip().is_unspecified());
        assert!(
            ["", "0.0.0.0", "65536", "node7:19400", "::1"].iter().all(|text| parse_address(text).is_err())
        );
    }

    #[test]
    fn each_request_gets_its_status() {
        let server = start();
        let long = format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(MAX_REQUEST));
        for (request, status) in [
            ("GET /metrics?a=b HTTP/1.0\r\n\r\n", "200"),
            ("GET /metricsx HTTP/1.1\r\n\r\n", "404"),
            ("POST /metrics HTTP/1.1\r\n\r\n", "405"),
            ("\x16\x03\x01", "400"),
            (&long, "431"),
        ] {
            assert!(
                ask(&server, request.as_bytes()).starts_with(&format!("HTTP/1.1 {status} ")),
                "{request}"
            );
        }
        assert!(ask(&server, b"HEAD /metrics HTTP/1.1\r\n\r\n").ends_with("\r\n\r\n"));
    }

    #[test]
    fn idle_clients_keep_nobody_out_and_are_cut_off() {
        let server = start();
        let mut idle: Vec<_> =
            (0..=MAX_CONNECTIONS).map(|_| TcpStream::connect(server.address()).unwrap()).collect();
        assert!(ask(&server, b"GET /metrics HTTP/1.1\r\n\r\n").contains("\ncuspy_traces_total 0\n"));
        for index in [0, MAX_CONNECTIONS] {
            idle[index].set_read_timeout(Some(Duration::from_secs(120))).unwrap();
            assert_eq!(idle[index].read(&mut [0]).unwrap(), 0);
        }
    }

    #[test]
    fn fuzz_requests() {
        let metrics = Arc::default();
        cuspy_fuzz::bytes(
            &["GET /metrics?a HTTP/1.1\r\nHost: b\r\n\r\n", "HEAD / HTTP/1.0\n\n"],
            |request| {
                let response = respond(request, &metrics);
                assert!(response.map_or(request.len() < MAX_REQUEST, |text| text.starts_with("HTTP/1.1 ")));
            },
        );
    }
}

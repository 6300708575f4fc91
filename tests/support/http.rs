//! One request to a web server on this machine.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use super::{Builder, PATIENCE, Port, wait_for};

/// A port where something answers HTTP, or is about to.
pub struct Http(pub Port);

impl Http {
    pub fn reserve() -> Self {
        Self(Port::reserve())
    }

    /// Makes this the server's `metrics-port`.
    pub fn as_metrics_port(&self, builder: Builder) -> Builder {
        builder.args(&format!("--metrics-port {}", self.0.number))
    }

    /// The status and the body.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str) -> (u16, String) {
        let socket = wait_for("it listens", || TcpStream::connect((Ipv4Addr::LOCALHOST, self.0.number)).ok());
        let answer = exchange(socket, &format!("{method} {path} HTTP/1.0\r\n\r\n")).expect("no answer");
        let (head, body) = answer.split_once("\r\n\r\n").expect("not HTTP");
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let (status, body) = self.request("GET", path);
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    /// The value of one series of `/metrics`, such as `moonwake_db_keys{db="0"}`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.get("/metrics").lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}

fn exchange(mut socket: TcpStream, request: &str) -> io::Result<String> {
    let mut answer = String::new();
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.write_all(request.as_bytes())?;
    socket.read_to_string(&mut answer)?;
    Ok(answer)
}

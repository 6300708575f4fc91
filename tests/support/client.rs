//! A blocking client that hides nothing of the protocol.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use moonwake_resp::{split_words, write_request};

use super::{PATIENCE, Reply, Value, wait_until};

/// A command: a line quoted as for redis-cli (`SET k "a b\x00"`), or its arguments (`["EVAL", script, "0"]`).
pub trait Request {
    fn into_args(self) -> Vec<Vec<u8>>;
}

impl Request for &str {
    fn into_args(self) -> Vec<Vec<u8>> {
        split(self)
    }
}

impl Request for &String {
    fn into_args(self) -> Vec<Vec<u8>> {
        split(self)
    }
}

impl Request for String {
    fn into_args(self) -> Vec<Vec<u8>> {
        split(&self)
    }
}

impl<T: AsRef<[u8]>> Request for &[T] {
    fn into_args(self) -> Vec<Vec<u8>> {
        self.iter().map(|arg| arg.as_ref().to_vec()).collect()
    }
}

impl<T: AsRef<[u8]>, const N: usize> Request for [T; N] {
    fn into_args(self) -> Vec<Vec<u8>> {
        self.as_slice().into_args()
    }
}

impl<T: AsRef<[u8]>> Request for Vec<T> {
    fn into_args(self) -> Vec<Vec<u8>> {
        self.as_slice().into_args()
    }
}

fn split(line: &str) -> Vec<Vec<u8>> {
    let (mut bytes, mut words) = (line.as_bytes().to_vec(), Vec::new());
    split_words(&mut bytes, 0..line.len(), &mut words).unwrap_or_else(|error| panic!("{error} in {line}"));
    words.into_iter().map(|word| bytes[word].to_vec()).collect()
}

pub(super) fn words(line: &str) -> impl Iterator<Item = String> {
    split(line).into_iter().map(|word| String::from_utf8(word).unwrap())
}

pub struct Client {
    /// For tests that speak something other than requests and replies.
    pub stream: BufReader<TcpStream>,
    /// The start of each unanswered request, for failure messages.
    pending: VecDeque<String>,
}

impl Client {
    #[track_caller]
    pub fn connect(port: u16) -> Self {
        Self::over(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).expect("cannot connect"))
    }

    pub fn over(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { stream: BufReader::new(socket), pending: VecDeque::new() }
    }

    #[track_caller]
    pub fn call(&mut self, request: impl Request) -> Reply {
        self.send(request);
        self.read()
    }

    /// Appends binary arguments: `call_with("RESTORE k 0", &[payload])`.
    #[track_caller]
    pub fn call_with(&mut self, start: &str, rest: &[&[u8]]) -> Reply {
        self.call([split(start), rest.into_args()].concat())
    }

    /// For a server that may die meanwhile.
    pub fn try_call(&mut self, request: impl Request) -> io::Result<Reply> {
        self.try_send_all([request])?;
        self.try_read()
    }

    /// `eval("return ARGV[1]", "0 hello")`
    #[track_caller]
    pub fn eval(&mut self, script: &str, rest: &str) -> Reply {
        self.call([["EVAL", script].into_args(), split(rest)].concat())
    }

    /// Loads or replaces a function library.
    #[track_caller]
    pub fn load(&mut self, library: &str) {
        self.call(["FUNCTION", "LOAD", "REPLACE", library]).succeeds();
    }

    /// Sends all the requests in one write, then reads their replies.
    #[track_caller]
    pub fn pipeline(&mut self, requests: impl IntoIterator<Item = impl Request>) -> Vec<Reply> {
        let count = self.try_send_all(requests).expect("cannot send");
        (0..count).map(|_| self.read()).collect()
    }

    /// Sends without waiting for the reply.
    #[track_caller]
    pub fn send(&mut self, request: impl Request) {
        self.try_send_all([request]).expect("cannot send");
    }

    fn try_send_all(&mut self, requests: impl IntoIterator<Item = impl Request>) -> io::Result<usize> {
        let (mut bytes, earlier) = (Vec::new(), self.pending.len());
        for request in requests {
            let args = request.into_args();
            let args: Vec<_> = args.iter().map(Vec::as_slice).collect();
            write_request(&mut bytes, &args);
            let starts: Vec<_> = args.iter().take(12).map(|arg| &arg[..arg.len().min(200)]).collect();
            self.pending.push_back(String::from_utf8_lossy(&starts.join(&b' ')).into_owned());
        }
        self.stream.get_mut().write_all(&bytes)?;
        Ok(self.pending.len() - earlier)
    }

    #[track_caller]
    pub fn send_raw(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.get_mut().write_all(bytes.as_ref()).expect("cannot send");
    }

    /// The next reply or pushed message.
    #[track_caller]
    pub fn read(&mut self) -> Reply {
        match self.try_read() {
            Ok(reply) => reply,
            Err(error) => panic!("no reply to {:?}: {error}", self.pending.front()),
        }
    }

    pub fn try_read(&mut self) -> io::Result<Reply> {
        let mut raw = Vec::new();
        let value = Value::read(&mut self.stream, &mut raw)?;
        Ok(Reply { value, raw, request: self.pending.pop_front().unwrap_or_else(|| "(no request)".into()) })
    }

    /// Whether nothing arrives for this long.
    pub fn is_silent_for(&mut self, time: Duration) -> bool {
        self.stream.get_ref().set_read_timeout(Some(time)).unwrap();
        let silent = self.stream.fill_buf().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        self.stream.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
        silent
    }

    /// Asserts that the server hangs up without sending more.
    #[track_caller]
    pub fn is_closed(&mut self) {
        match self.stream.fill_buf() {
            Ok(bytes) => assert!(bytes.is_empty(), "the server sent {}", bytes.escape_ascii()),
            Err(error) => assert_eq!(error.kind(), io::ErrorKind::ConnectionReset, "the connection is still open"),
        }
    }

    /// One field of INFO, from any section.
    #[track_caller]
    pub fn try_info(&mut self, field: &str) -> Option<String> {
        self.call("INFO everything").succeeds().info_field(field)
    }

    #[track_caller]
    pub fn info(&mut self, field: &str) -> String {
        let Some(value) = self.try_info(field) else { panic!("INFO has no {field}") };
        value
    }

    #[track_caller]
    pub fn info_int(&mut self, field: &str) -> i64 {
        self.info(field).parse().expect("not an integer")
    }

    #[track_caller]
    pub fn wait_for_info(&mut self, field: &str, value: impl ToString) {
        let value = value.to_string();
        wait_until(&format!("INFO says {field}:{value}"), || self.try_info(field).as_ref() == Some(&value));
    }

    /// Repeats a request until its reply has this text.
    #[track_caller]
    pub fn wait_for_reply(&mut self, request: &str, expected: &str) {
        wait_until(&format!("{request} gives {expected}"), || self.call(request).text() == expected);
    }
}

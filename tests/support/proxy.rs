//! A bad network between a replica and its primary.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use super::Port;

/// Forwards connections to a loopback port. Faults apply to what comes back from that port.
pub struct Proxy {
    port: Port,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    faults: Mutex<Faults>,
    changed: Condvar,
}

#[derive(Default)]
struct Faults {
    /// Gives each new connection the number of bytes that it will carry.
    lifetimes: Option<fastrand::Rng>,
    /// Bytes that may pass, on any connection, before all are held back.
    allowance: Option<usize>,
    rewrites: Vec<(Vec<u8>, Vec<u8>)>,
    sockets: Vec<TcpStream>,
    is_closed: bool,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let proxy = Self { port: Port::reserve(), shared: Arc::default() };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, proxy.port())).unwrap();
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !shared.faults.lock().unwrap().is_closed) {
                if let Ok(far) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) {
                    shared.join(near, far);
                }
            }
        });
        proxy
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// Breaks the open connections, losing what was held back.
    pub fn cut(&self) {
        self.change(|faults| faults.sockets.drain(..).for_each(|socket| hang_up(&socket)));
    }

    /// Breaks each later connection at a random byte, as often within its first 100 bytes as after 100 kB.
    pub fn cut_at_random(&self, seed: u64) {
        self.change(|faults| faults.lifetimes = Some(fastrand::Rng::with_seed(seed)));
    }

    /// Lets this many more bytes pass, and holds back the rest.
    pub fn hold_after(&self, len: usize) {
        self.change(|faults| faults.allowance = Some(len));
    }

    pub fn is_holding(&self) -> bool {
        self.shared.faults.lock().unwrap().allowance == Some(0)
    }

    pub fn release(&self) {
        self.change(|faults| faults.allowance = None);
    }

    /// Replaces `from` wherever one read holds all of it. The lengths are equal, so offsets still agree.
    pub fn rewrite(&self, from: &str, to: &str) {
        assert_eq!(from.len(), to.len());
        self.change(|faults| faults.rewrites.push((from.into(), to.into())));
    }

    fn change(&self, change: impl FnOnce(&mut Faults)) {
        change(&mut self.shared.faults.lock().unwrap());
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.change(|faults| faults.is_closed = true);
        self.cut();
        self.release();
        // Wakes the accepting thread.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port()));
    }
}

impl Shared {
    fn join(self: &Arc<Self>, near: TcpStream, far: TcpStream) {
        let copy = |socket: &TcpStream| socket.try_clone().unwrap();
        let _ = (near.set_nodelay(true), far.set_nodelay(true));
        let mut faults = self.faults.lock().unwrap();
        faults.sockets.retain(|socket| socket.peer_addr().is_ok());
        faults.sockets.push(copy(&near));
        let lifetime = faults.lifetimes.as_mut().map_or(usize::MAX, |rng| 2f64.powf(5.0 + 15.0 * rng.f64()) as usize);
        let (mut requests, mut onward, shared) = (copy(&near), copy(&far), self.clone());
        thread::spawn(move || {
            let _ = std::io::copy(&mut requests, &mut onward);
            hang_up(&onward);
        });
        thread::spawn(move || {
            let _ = shared.carry(&mut (&far).take(lifetime as u64), &near);
            hang_up(&near);
        });
    }

    fn carry(&self, from: &mut impl Read, mut to: &TcpStream) -> std::io::Result<()> {
        let mut buffer = vec![0; 64 * 1024];
        while let len @ 1.. = from.read(&mut buffer)? {
            for (old, new) in &self.faults.lock().unwrap().rewrites {
                while let Some(at) = memchr::memmem::find(&buffer[..len], old) {
                    buffer[at..at + new.len()].copy_from_slice(new);
                }
            }
            let mut rest = &buffer[..len];
            while !rest.is_empty() {
                let (now, later) = rest.split_at(self.wait_for_allowance(rest.len()));
                to.write_all(now)?;
                rest = later;
            }
        }
        Ok(())
    }

    fn wait_for_allowance(&self, wanted: usize) -> usize {
        let mut faults = self.changed.wait_while(self.faults.lock().unwrap(), |now| now.allowance == Some(0)).unwrap();
        let Some(allowance) = &mut faults.allowance else { return wanted };
        let granted = wanted.min(*allowance);
        *allowance -= granted;
        granted
    }
}

fn hang_up(socket: &TcpStream) {
    let _ = socket.shutdown(Shutdown::Both);
}

//! A relay to a port on loopback that is slow, and can freeze.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

pub struct Link {
    port: u16,
    state: Arc<State>,
}

struct State {
    one_way: Duration,
    /// Nothing passes, and nothing is closed.
    is_frozen: AtomicBool,
    /// It freezes once it has passed on what has this in it.
    trigger: std::sync::Mutex<Option<&'static str>>,
    has_ended: AtomicBool,
}

impl Link {
    pub fn to(target: u16, round_trip: Duration) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let state = Arc::new(State {
            one_way: round_trip / 2,
            is_frozen: false.into(),
            trigger: None.into(),
            has_ended: false.into(),
        });
        let link = Self {
            port: listener.local_addr().unwrap().port(),
            state: state.clone(),
        };
        thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !state.has_ended.load(Ordering::Relaxed))
            {
                let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) else {
                    continue;
                };
                for (from, to) in [
                    (client.try_clone().unwrap(), server.try_clone().unwrap()),
                    (server, client),
                ] {
                    let state = state.clone();
                    thread::spawn(move || pass_on(from, to, &state));
                }
            }
        });
        link
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn freeze_after(&self, text: &'static str) {
        *self.state.trigger.lock().unwrap() = Some(text);
    }

    pub fn is_frozen(&self) -> bool {
        self.state.is_frozen.load(Ordering::Relaxed)
    }

    pub fn thaw(&self) {
        self.state.is_frozen.store(false, Ordering::Relaxed);
    }
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, state: &State) {
    to.set_nodelay(true).unwrap();
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        thread::sleep(state.one_way);
        while state.is_frozen.load(Ordering::Relaxed) {
            thread::sleep(Duration::from_millis(20));
        }
        let has_text = |text: &mut &str| String::from_utf8_lossy(&buffer[..length]).contains(*text);
        if state.trigger.lock().unwrap().take_if(has_text).is_some() {
            state.is_frozen.store(true, Ordering::Relaxed);
        }
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    drop(to.shutdown(Shutdown::Both));
}

impl Drop for Link {
    fn drop(&mut self) {
        self.state.has_ended.store(true, Ordering::Relaxed);
        self.thaw();
        drop(TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)));
    }
}

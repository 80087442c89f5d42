//! Stands in for a Service: one loopback port in front of several replicas.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use crate::Port;

/// Sends each new connection to the next replica that accepts it. A hung replica still does.
pub struct Balancer {
    port: Port,
    replicas: Arc<Mutex<Vec<String>>>,
}

impl Balancer {
    pub fn start() -> Self {
        let (port, replicas) = (Port::reserve(), Arc::<Mutex<Vec<String>>>::default());
        let listener = TcpListener::bind(port.to_string()).expect("cannot listen on a reserved port");
        let known = Arc::downgrade(&replicas);
        thread::spawn(move || {
            for (turn, client) in listener.incoming().flatten().enumerate() {
                let Some(replicas) = known.upgrade() else { return };
                let replicas = replicas.lock().expect("no holder panics").clone();
                let mut in_turn = replicas.iter().cycle().skip(turn).take(replicas.len());
                if let Some(replica) = in_turn.find_map(|address| TcpStream::connect(address).ok()) {
                    let _ = pipe(&client, &replica).and_then(|()| pipe(&replica, &client));
                }
            }
        });
        Self { port, replicas }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.port)
    }

    pub fn add(&self, replica: &Port) {
        self.replicas
            .lock()
            .expect("no holder panics")
            .push(replica.to_string());
    }
}

impl Drop for Balancer {
    /// Wakes the thread, which then finds that it is no longer wanted.
    fn drop(&mut self) {
        self.replicas = Arc::default();
        self.port.is_listening();
    }
}

fn pipe(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}

//! A wire to a server, which a test can cut.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Default)]
struct State {
    is_cut: bool,
    is_dropped: bool,
    streams: Vec<TcpStream>,
}

pub struct Relay {
    address: String,
    state: Arc<Mutex<State>>,
}

impl Relay {
    /// A connection breaks when it is to carry this, and the bytes around it are lost.
    pub const POISON: &str = "lose-this-write";

    pub fn to(server: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let state = relay.state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut state = state.lock().unwrap();
                if state.is_dropped {
                    return;
                }
                if let (false, Ok(far)) = (state.is_cut, TcpStream::connect(&server)) {
                    carry(near.try_clone().unwrap(), far.try_clone().unwrap());
                    carry(far, near.try_clone().unwrap());
                    state.streams.push(near);
                }
            }
        });
        relay
    }

    pub fn address(&self) -> String {
        self.address.clone()
    }

    /// Breaks all connections, and those that come until it is mended.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_cut = true;
        state.streams.drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }

    pub fn mend(&self) {
        self.state.lock().unwrap().is_cut = false;
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream) {
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut room = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut room) {
            let is_poisoned = room[..count].windows(Relay::POISON.len()).any(|part| part == Relay::POISON.as_bytes());
            if is_poisoned || to.write_all(&room[..count]).is_err() {
                break;
            }
        }
        [from, to].iter().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    });
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
        self.state.lock().unwrap().is_dropped = true;
        _ = TcpStream::connect(&self.address);
    }
}

//! WebSocket clients of `actors/chat`, all on one thread of this process.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Error, Message, WebSocket};
use waspnest_harness::{PATIENCE, allow_all_descriptors};

use crate::Bench;

const ROOMS: usize = 50;
const MEMBERS: usize = 100;

struct Client {
    socket: WebSocket<TcpStream>,
    /// How many of its room's messages this client has received.
    count: usize,
}

#[derive(Default)]
struct Room {
    sent: Vec<Instant>,
    /// The messages in the order of their first delivery, each with its number and how many members have received it.
    order: Vec<(Message, usize, usize)>,
    complete: usize,
}

struct Crowd {
    poll: Poll,
    clients: Vec<Client>,
    rooms: Vec<Room>,
}

impl Crowd {
    fn connect(address: &str) -> Self {
        let poll = Poll::new().unwrap();
        let connect = |index: usize| {
            let url = format!("ws://{address}/ws?room=room{}&name=member{index}", index / MEMBERS);
            let config = WebSocketConfig::default().read_buffer_size(4096);
            let stream = TcpStream::connect(address).unwrap();
            poll.registry().register(&mut SourceFd(&stream.as_raw_fd()), Token(index), Interest::READABLE).unwrap();
            let (socket, _) = tungstenite::client::client_with_config(url, stream, Some(config)).unwrap();
            socket.get_ref().set_nonblocking(true).and_then(|()| socket.get_ref().set_nodelay(true)).unwrap();
            Client { socket, count: 0 }
        };
        let clients = (0..ROOMS * MEMBERS).map(connect).collect();
        Self { poll, clients, rooms: (0..ROOMS).map(|_| Room::default()).collect() }
    }

    /// Has `count` messages said in each room, by its members in turn. `is_due` gets a room's index, how many it has
    /// sent, and how many of those are under way. Returns the time of each delivery, sorted.
    fn talk(&mut self, count: usize, is_due: impl Fn(usize, usize, usize) -> bool) -> Vec<Duration> {
        let (before, began) = (self.rooms[0].sent.len(), Instant::now());
        let (mut events, mut times) = (Events::with_capacity(256), Vec::new());
        while times.len() < count * self.clients.len() {
            assert!(began.elapsed() < PATIENCE, "messages are lost");
            for (index, room) in self.rooms.iter_mut().enumerate() {
                while room.sent.len() < before + count
                    && is_due(index, room.sent.len() - before, room.sent.len() - room.complete)
                {
                    let number = room.sent.len();
                    room.sent.push(Instant::now());
                    self.clients[index * MEMBERS + number % MEMBERS]
                        .socket
                        .send(format!("{number:064}").into())
                        .unwrap();
                }
            }
            self.poll.poll(&mut events, Some(Duration::from_millis(1))).unwrap();
            events.iter().for_each(|event| self.read(event.token().0, &mut times));
        }
        times.sort_unstable();
        times
    }

    fn read(&mut self, index: usize, times: &mut Vec<Duration>) {
        let (client, room) = (&mut self.clients[index], &mut self.rooms[index / MEMBERS]);
        loop {
            let message = match client.socket.read() {
                Ok(Message::Ping(_)) => continue,
                Err(Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => return,
                read => read.unwrap(),
            };
            if client.count == room.order.len() {
                let line: waspnest_harness::Value = message.to_text().unwrap().parse().unwrap();
                let number = line["text"].as_str().unwrap().parse().unwrap();
                assert!(room.order.iter().all(|&(_, earlier, _)| earlier != number), "a message has come twice");
                room.order.push((message.clone(), number, 0));
            }
            let (expected, number, holders) = &mut room.order[client.count];
            assert_eq!(message, *expected, "members see different orders");
            times.push(room.sent[*number].elapsed());
            (client.count, *holders) = (client.count + 1, *holders + 1);
            room.complete += usize::from(*holders == MEMBERS);
        }
    }
}

fn percentiles(times: &[Duration]) -> String {
    format!("p50 {:.1?}, p99 {:.1?}", times[times.len() / 2], times[times.len() * 99 / 100])
}

pub fn run(bench: &Bench) {
    allow_all_descriptors();
    let node = bench.place().with("LISTEN", "127.0.0.1:0").run("@/actors/chat --workers 2");
    let (empty, mut crowd) = (node.memory(), Crowd::connect(&node.listening_at()));
    let each = || (node.memory() - empty) as f64 / (ROOMS * MEMBERS * 1024) as f64;
    crowd.talk(2, |_, _, _| true);

    let (began, pause) = (Instant::now(), Duration::from_millis(200) / ROOMS as u32);
    let steady = crowd.talk(50, |room, sent, _| began.elapsed() >= pause * (sent * ROOMS + room) as u32);
    let rate = steady.len() as f64 / began.elapsed().as_secs_f64();
    println!("chat, steady: {rate:.0} deliveries /s, {}; {:.0} KiB for each client", percentiles(&steady), each());

    for at_once in [1, 20] {
        let began = Instant::now();
        let flat_out = crowd.talk(50 * at_once.min(10), |_, _, under_way| under_way < at_once);
        let rate = flat_out.len() as f64 / began.elapsed().as_secs_f64();
        println!("chat, {at_once} under way in each room: {rate:.0} deliveries /s, {}", percentiles(&flat_out));
    }
}

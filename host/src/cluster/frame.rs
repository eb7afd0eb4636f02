//! What nodes say to each other. On a link, a frame is its length as a little-endian `u32`, a [`Frame`] in
//! postcard, and a body. Postcard knows variants by their order, so any change here needs a new `link::VERSION`,
//! except a new last variant that goes only to nodes that have shown that they know it.

use serde::{Deserialize, Serialize};

use crate::actor::address::{Address, Target};
use crate::actor::envelope::Ticket;
use crate::actor::failure::{Failure, Status};
use crate::actor::scope::OPERATOR;

/// The largest body of a message between nodes, whatever its `message_size`.
pub const BODY_BYTES: usize = 64 << 20;
const FRAME_BYTES: usize = BODY_BYTES + (1 << 20);

#[derive(Serialize, Deserialize)]
pub enum Frame<'a> {
    /// The receiving node answers with a `Credit` once the message is in the mailbox.
    Message {
        from: Address,
        lane: u32,
        #[serde(borrow)]
        to: Target<'a>,
        format: u32,
    },
    Credit {
        to: Address,
        lane: u32,
        weight: u64,
    },
    Request {
        from: Ticket,
        to: Target<'a>,
        format: u32,
    },
    Answer {
        to: Ticket,
        kind: Answer,
        source: Address,
        format: u32,
    },
    /// The receiving node answers this itself, not one of its actors.
    Query {
        from: Ticket,
        about: Target<'a>,
        query: Query,
    },
    Watch {
        from: Ticket,
        whom: Target<'a>,
    },
    /// The address behind the name in a `Watch`.
    Watching {
        to: Ticket,
        whom: Address,
    },
    Unwatch {
        from: Ticket,
    },
    /// `grants` has each layer of the sender's `kill` grants. An operator's command comes from its node's origin, and has none.
    Command {
        from: Address,
        whom: Target<'a>,
        command: Command,
        grants: Vec<Vec<String>>,
    },
    Spawn(Spawn),
    /// The child of a `Spawn` has got its address, and has yet to start.
    Spawned {
        to: Ticket,
        child: Address,
    },
    /// The child's parent has ended, or no longer waits for it to start.
    EndChild {
        child: Address,
        is_late: bool,
    },
    ChildEnded {
        child: Address,
    },
    /// Every node gets this, whether it has subscribers or not.
    Publish {
        from: Address,
        topic: &'a str,
        format: u32,
    },
    /// Tells a node that has asked for no more mail that all its mail from the sender came before this frame.
    Flushed,
    /// Comes first in each frame that is sent on a tenant's behalf, and the real frame follows it. Any other frame is the
    /// operator's, or that of one of the operator's actors.
    ForTenant(&'a str),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Reply,
    Failure,
    Notice,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Query {
    Address,
    Methods,
    Signal(u32),
    /// Puts the body in the mailbox, in this format, or fails at once.
    Send(u32),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Command {
    Kill,
    Stop,
    Signal(u32),
}

#[derive(Serialize, Deserialize)]
pub struct Spawn {
    pub from: Ticket,
    pub module: String,
    pub name: Option<String>,
    pub format: u32,
    pub is_linked: bool,
    /// The parent's family, limits and grants, as JSON. An actor that an operator spawns starts a new family.
    pub heritage: Option<String>,
}

impl Spawn {
    /// The bytes of its strings.
    pub fn text_bytes(&self) -> usize {
        self.module.len() + [&self.name, &self.heritage].into_iter().flatten().map(String::len).sum::<usize>()
    }
}

pub fn check_size(body: &[u8]) -> Result<(), Failure> {
    if body.len() > BODY_BYTES {
        return Err(Status::LIMIT.because(format!("a message between nodes can have at most {} MiB", BODY_BYTES >> 20)));
    }
    Ok(())
}

impl Frame<'_> {
    /// The actor that the frame speaks for, which must belong to the sending node.
    pub fn sender(&self) -> Option<Address> {
        match self {
            Self::Message { from, .. } | Self::Command { from, .. } | Self::Publish { from, .. } => Some(*from),
            Self::Request { from, .. }
            | Self::Query { from, .. }
            | Self::Watch { from, .. }
            | Self::Unwatch { from }
            | Self::Spawn(Spawn { from, .. }) => Some(from.caller),
            Self::Spawned { child, .. } | Self::ChildEnded { child } => Some(*child),
            Self::Credit { .. }
            | Self::Answer { .. }
            | Self::Watching { .. }
            | Self::EndChild { .. }
            | Self::Flushed
            | Self::ForTenant(_) => None,
        }
    }

    pub(super) fn append(&self, tenant: &str, body: &[u8], to: &mut Vec<u8>) {
        let start = to.len();
        to.extend([0; 4]);
        for frame in (tenant != OPERATOR).then_some(&Frame::ForTenant(tenant)).into_iter().chain([self]) {
            *to = postcard::to_extend(frame, std::mem::take(to)).expect("a frame has nothing that postcard lacks");
        }
        to.extend_from_slice(body);
        let len = (to.len() - start - 4) as u32;
        to[start..][..4].copy_from_slice(&len.to_le_bytes());
    }
}

/// The start of a frame whose rest is in later packets.
#[derive(Default)]
pub struct Reassembly(Vec<u8>);

/// It gets a frame's tenant, the frame and its body.
type Take<'t> = dyn FnMut(&str, Frame<'_>, &[u8]) -> Result<(), Failure> + 't;

impl Reassembly {
    /// Hands over each frame that these bytes complete.
    pub fn feed(&mut self, bytes: &[u8], take: &mut Take<'_>) -> Result<(), Failure> {
        if self.0.is_empty() {
            self.0 = take_whole(bytes, take)?.into();
            return Ok(());
        }
        self.0.extend_from_slice(bytes);
        let rest = take_whole(&self.0, take)?;
        if rest.len() < self.0.len() {
            self.0 = rest.into();
        }
        Ok(())
    }
}

fn take_whole<'a>(mut bytes: &'a [u8], take: &mut Take<'_>) -> Result<&'a [u8], Failure> {
    let malformed = || Status::INVALID.because("it sent a malformed frame");
    while let Some((&len, rest)) = bytes.split_first_chunk() {
        let len = Some(u32::from_le_bytes(len) as usize).filter(|&len| len <= FRAME_BYTES).ok_or_else(malformed)?;
        let Some((whole, rest)) = rest.split_at_checked(len) else { break };
        let read = |bytes| postcard::take_from_bytes(bytes).map_err(|_| malformed());
        let (tenant, (frame, body)) = match read(whole)? {
            (Frame::ForTenant(OPERATOR), _) => return Err(malformed()),
            (Frame::ForTenant(tenant), rest) => (tenant, read(rest)?),
            plain => (OPERATOR, plain),
        };
        take(tenant, frame, body)?;
        bytes = rest;
    }
    Ok(bytes)
}

#[test]
fn frames_read_back_however_they_are_cut() {
    let (bodies, mut stream) = ([&b""[..], b"short", &[7; 300]], Vec::new());
    let tenants = [OPERATOR, "acme", OPERATOR];
    for (tenant, body) in tenants.iter().zip(bodies) {
        Frame::ChildEnded { child: Address(9) }.append(tenant, body, &mut stream);
    }
    for cut in 1..=stream.len() {
        let (mut reassembly, mut read) = (Reassembly::default(), Vec::new());
        let mut take = |tenant: &str, frame: Frame<'_>, body: &[u8]| {
            assert_eq!(tenant, tenants[read.len()]);
            assert!(matches!(frame, Frame::ChildEnded { child: Address(9) }));
            read.push(body.to_vec());
            Ok(())
        };
        stream.chunks(cut).for_each(|bytes| reassembly.feed(bytes, &mut take).unwrap());
        assert_eq!(read, bodies);
    }
    for bad in [&[255; 4][..], &[1, 0, 0, 0, 99]] {
        assert!(Reassembly::default().feed(bad, &mut |_, _, _| Ok(())).is_err());
    }
}

//! An actor whose handler is the host's own code. It has a thread, so it may block: a worker that gets its
//! turn only passes the resident on.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::thread::JoinHandle;

use anyhow::Result;

use super::Node;
use super::context::{Context, Phase};
use super::family::Role;
use super::spawn::Birth;
use super::turn::Actor;
use crate::actor::address::Address;
use crate::actor::envelope::{Envelope, Kind, format};
use crate::actor::failure::{Exit, Reason, Status};
use crate::actor::grants::Granted;
use crate::actor::mailbox::Work;
use crate::manifest::ModuleEntry;
use crate::sandbox::Source;
use crate::sandbox::host::{Outcome, Payload};

/// Every actor has a module. This one is never instantiated.
const NO_CODE: &str = r#"(module (memory (export "memory") 0) (func (export "init") (param i32 i32 i32))
    (func (export "handle") (param i32 i64 i64 i32 i32 i32))
    (func (export "cabi_realloc") (param i32 i32 i32 i32) (result i32) unreachable))"#;

/// Answers in the format that it is asked in.
pub type Handler = Box<dyn FnMut(Payload<'_>) -> Outcome<Vec<u8>> + Send>;

impl Node {
    pub fn add_native(self: &Arc<Self>, name: &str, handler: Handler) -> Result<JoinHandle<()>> {
        let entry = ModuleEntry::default();
        let source =
            Source { file: Path::new(""), bytes: NO_CODE.into(), stack: entry.stack().0, limits: None, budget: None };
        let blueprint = self.draft("native", self.sandbox.load(source)?, &entry);
        let (role, args) = (
            Role::found(blueprint, self.limits.clone(), Granted::default(), self),
            Payload { format: format::RAW, body: &[] },
        );
        let (thread, turns) = channel();
        let handle = std::thread::Builder::new().name("native".into()).spawn(move || serve(&turns, handler))?;
        let (starter, parent) = (self.question().ticket, Address::NOBODY);
        let (_, mut actor) =
            self.spawn(Birth { role, name: Some(name), args, starter, parent, descent: None, supervisor: None })?;
        let context = actor.context();
        (context.thread, context.starter, context.phase) = (Some(Box::new(thread)), None, Phase::Started);
        context.show_phase();
        self.scheduler.submit(actor);
        Ok(handle)
    }
}

fn serve(turns: &Receiver<Actor>, mut handler: Handler) {
    for mut actor in turns {
        let node = actor.context().node.clone();
        let mailbox = &node.slot(actor.context().address).mailbox;
        match (actor.context().take_all(&mut handler), actor) {
            (Err(exit), Actor::Dormant(context)) => node.bury(*context, &exit),
            (_, actor) => node.wake(mailbox.park(actor, false)),
        }
    }
}

impl Context {
    fn take_all(&self, handler: &mut Handler) -> Result<(), Exit> {
        let (slot, mut admitted) = (self.node.slot(self.address), Vec::new());
        while let Some((work, _)) = slot.mailbox.next(false, &mut admitted) {
            self.node.tell_admitted(self.address, &mut admitted);
            match work {
                Work::Doom(exit) => return Err(*exit),
                Work::Envelope(Envelope { kind: Kind::Stop, .. }) => return Err(Reason::Stopped.because("")),
                Work::Envelope(mail) if mail.kind.is_bounded() => {
                    slot.meters.messages.add(1);
                    self.handle(&mail, handler)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn handle(&self, mail: &Envelope, handler: &mut Handler) -> Result<(), Exit> {
        let Envelope { format, ref body, .. } = *mail;
        let handled = catch_unwind(AssertUnwindSafe(|| handler(Payload { format, body })));
        let (node, ticket) = (&self.node, (mail.kind == Kind::Request).then(|| mail.ticket()));
        match (&handled, ticket) {
            (Ok(Ok(body)), Some(ticket)) => node.wake(node.reply(ticket, self.address, Payload { format, body })),
            (Ok(Err(failure)), Some(ticket)) => node.fail(ticket, self.address, failure),
            (Ok(Err(failure)), None) => node.count_dead_letters(1, failure),
            (Err(_), Some(ticket)) => {
                node.fail(ticket, self.address, &Status::DIED.because("the native actor panicked"))
            }
            _ => {}
        }
        handled.map(drop).map_err(|_| Reason::Panicked.because(""))
    }
}

//! Watches, names, timers, files, and the old code's part in an upgrade.

use crate::actor::address::Target;
use crate::actor::envelope::CallId;
use crate::actor::failure::{Failure, Outcome, Status};
use crate::cluster::Query;
use crate::delivery::{Awaiting, OnLoss, TimerId};
use crate::runtime::context::Context;
use crate::runtime::files::Read;
use crate::sandbox::host::{Files, Names, Timers, Upgrades, Wait, Watches};

impl Watches for Context {
    fn watch(&mut self, whom: Target<'_>, tag: u64) -> Outcome<u64> {
        self.resources.watches.start(&mut self.owner, whom, tag).map(u64::from)
    }

    fn unwatch(&mut self, watch: u64) -> Outcome {
        self.resources.watches.stop(&mut self.owner, CallId(watch))
    }
}

fn check_may_have_names(context: &Context) -> Outcome {
    context.durable.as_ref().map_or(Ok(()), |_| Err(Status::INVALID.because("a durable actor has no name but its key")))
}

/// These answer by envelope, since another node may have a say.
impl Names for Context {
    fn register(&mut self, name: &str, wait: Wait) -> Outcome {
        check_may_have_names(self)?;
        let names = &mut self.resources.names;
        self.resources
            .calls
            .start(&mut self.owner, wait, |owner, call| Ok((Awaiting::Reply, names.register(owner, name, call)?)))
    }

    fn unregister(&mut self, name: &str) -> Outcome {
        check_may_have_names(self)?;
        self.resources.names.unregister(&mut self.owner, name, self.runtime.application().is_singleton(name))
    }

    fn on_loss(&mut self, name: &str, action: u32, tag: u64) -> Outcome {
        check_may_have_names(self)?;
        let (services, address) = (self.owner.services, self.address());
        let set = |action| services.naming.set_on_loss(&services.delivery, name, address, action);
        match action {
            1 => {
                let wait = Wait { tag, timeout: u64::MAX };
                self.resources
                    .calls
                    .start(&mut self.owner, wait, |_, call| Ok((Awaiting::Reply, set(OnLoss::Tell(call))?)))
            }
            2 => set(OnLoss::End),
            _ => Err(Failure::unknown("action", action)),
        }
    }

    fn lookup(&mut self, name: &str, wait: Wait) -> Outcome {
        self.resources.calls.start(&mut self.owner, wait, |owner, call| {
            Ok((owner.delivery().commands().query(owner.sender(), call, Target::Name(name), Query::Address, &[])?, ()))
        })
    }
}

impl Timers for Context {
    fn start_timer(&mut self, delay: u64, period: u64, tag: u64) -> Outcome<u64> {
        let timer = self.resources.timers.start(&mut self.owner, delay, period, tag)?;
        self.is_yielding |= delay == 0;
        Ok(timer.into())
    }

    fn cancel_timer(&mut self, timer: u64) -> Outcome {
        self.resources.timers.stop(&mut self.owner, TimerId(timer))
    }
}

impl Files for Context {
    fn read_file(&mut self, path: &str, offset: u64, max_bytes: u32, wait: Wait) -> Outcome {
        let runtime = self.runtime;
        let read = Read::new(runtime.application().folder(), &self.owner.role, path, offset, max_bytes)?;
        self.resources.calls.start(&mut self.owner, wait, |owner, call| {
            Ok((
                Awaiting::Reply,
                runtime.file_reads.start(runtime, owner.role.family.id, owner.sender().ticket(call), read)?,
            ))
        })
    }
}

impl Upgrades for Context {
    fn saved(&mut self, state: Result<&[u8], &str>) -> Outcome {
        self.lifecycle.offer_state(state)
    }
}

//! Watches, names, timers, files, tenants, and the old code's part in an upgrade.

use super::targets;
use crate::actor::address::{Address, Target};
use crate::actor::envelope::CallId;
use crate::actor::failure::{Failure, Outcome, Status};
use crate::cluster::Query;
use crate::delivery::{Awaiting, OnLoss, TimerId};
use crate::runtime::context::Context;
use crate::runtime::files::Read;
use crate::sandbox::host::{Files, Names, Tenants, Timers, Upgrades, Wait, Watches};

impl Watches for Context {
    fn watch(&mut self, whom: Target<'_>, tag: u64) -> Outcome<u64> {
        let mut name = String::new();
        let whom = targets::resolve(self, whom, &mut name);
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
        self.resources.names.unregister(&mut self.owner, name)
    }

    fn on_loss(&mut self, name: &str, action: u32, tag: u64) -> Outcome {
        check_may_have_names(self)?;
        let (services, address) = (self.owner.services, self.address());
        let name = &self.owner.role.tenant().qualify(name);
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
        let mut qualified = String::new();
        let about = targets::resolve(self, Target::Name(name), &mut qualified);
        self.resources.calls.start(&mut self.owner, wait, |owner, call| {
            Ok((owner.delivery().commands().query(owner.sender(), call, about, Query::Address, &[])?, ()))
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
        let read =
            Read::new(self.owner.role.tenant().application().folder(), &self.owner.role, path, offset, max_bytes)?;
        self.resources.calls.start(&mut self.owner, wait, |owner, call| {
            Ok((
                Awaiting::Reply,
                runtime.file_reads.start(runtime, owner.role.family.party(), owner.sender().ticket(call), read)?,
            ))
        })
    }
}

impl Tenants for Context {
    fn tenant_of(&mut self, whom: Address) -> Outcome<String> {
        let of_living = || self.runtime.registry().read(whom, |actor| actor.role.tenant().name.clone());
        let tenant = self.resources.requests.tenant_of(whom).cloned().or_else(of_living);
        let known = tenant.filter(|tenant| !tenant.is_empty() && self.owner.role.tenant().is_operator());
        let unknown = || Status::NO_SUCH_ACTOR.because(format!("{whom} is not known as an actor of a tenant"));
        known.map(|tenant| tenant.to_string()).ok_or_else(unknown)
    }
}

impl Upgrades for Context {
    fn saved(&mut self, state: Result<&[u8], &str>) -> Outcome {
        self.lifecycle.offer_state(state)
    }
}

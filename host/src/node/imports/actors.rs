//! Starting and ending other actors.

use crate::actor::address::{Address, Target};
use crate::actor::calls::Purpose;
use crate::actor::envelope::Ticket;
use crate::actor::failure::{Failure, Reason, Status};
use crate::actor::grants::Deed;
use crate::actor::lineage::Descent;
use crate::actor::mailbox::Woken;
use crate::node::context::Context;
use crate::node::spawn::Birth;
use crate::sandbox::host::{Actors, Outcome, Payload, Wait};

const DETACHED: u32 = 1;

impl Context {
    fn count_child(&mut self) -> Outcome<Descent> {
        let lineage = match (self.lineage.take(), &self.descent) {
            (Some(lineage), _) => lineage,
            (None, Some(descent)) => descent.lineage(self.role.limits.children.0)?,
            (None, None) => self.role.family.lineage.clone(),
        };
        self.lineage.insert(lineage).add_child()
    }

    /// Finds an actor that this one may kill, stop or signal.
    fn subject(&self, whom: Target<'_>) -> Outcome<Address> {
        let judge = |address| {
            self.node.with_ties(address, |ties| {
                let granted = |name: &str| self.role.grants.check(Deed::Kill(name));
                let names = ties.names();
                if [address, ties.parent].contains(&self.address) || names.iter().any(|name| granted(name).is_ok()) {
                    return Ok(address);
                }
                granted(names.first().map_or("*", |name| name)).map(|()| address)
            })
        };
        self.node.resolve(whom).and_then(judge).unwrap_or_else(|| Err(Failure::no_such_actor(whom)))
    }
}

impl Actors for Context {
    fn me(&self) -> Address {
        self.address
    }

    fn spawn(&mut self, module: &str, name: &str, args: Payload<'_>, settings: &[(u32, u64)], wait: Wait) -> Outcome {
        let mut linked = true;
        for &(setting, value) in settings {
            match setting {
                DETACHED => linked = value == 0,
                _ => return Err(Status::INVALID.because(format!("the setting {setting} is not known"))),
            }
        }
        self.role.grants.check(Deed::Spawn(module))?;
        self.check_size(args)?;
        let role = self.role.of_child(self.node.blueprint(module)?);
        self.with_call(wait, |this, call| {
            let (parent, descent) = (this.address, Some(this.count_child()?));
            let (name, starter) = (Some(name).filter(|name| !name.is_empty()), Ticket { caller: parent, call });
            let (child, actor) = this.node.spawn(Birth { role, name, args, starter, parent, descent })?;
            if linked {
                this.node.with_ties(parent, |ties| ties.more().children.insert(child));
            }
            this.calls.set_purpose(call, Purpose::Start(child));
            this.follow(Woken(Some(actor)));
            Ok(())
        })
    }

    fn kill(&mut self, whom: Target<'_>) -> Outcome {
        self.subject(whom)
            .map(|address| self.node.doom(address, Reason::Killed.because(format!("by {}", self.address))))
    }

    fn stop(&mut self, whom: Target<'_>) -> Outcome {
        self.subject(whom).map(|address| self.node.ask_to_stop(address))
    }

    fn signal(&mut self, whom: Target<'_>, number: u32) -> Outcome {
        self.node.signal(Target::Address(self.subject(whom)?), number)
    }
}

//! Starting and ending other actors.

use crate::actor::address::{Address, Target};
use crate::actor::calls::Purpose;
use crate::actor::failure::{Failure, Status};
use crate::actor::grants::Deed;
use crate::actor::limits::Time;
use crate::actor::lineage::Descent;
use crate::actor::mailbox::Woken;
use crate::actor::supervision::{MOST_RESTARTS, Policy, Restart, Strategy};
use crate::cluster::{Order, Spawn};
use crate::node::context::Context;
use crate::node::spawn::Birth;
use crate::node::supervisor::{Supervisor, Ward};
use crate::sandbox::host::{Actors, Outcome, Payload, Wait};

fn unknown(setting: u32, value: u64) -> Failure {
    Status::INVALID.because(format!("the setting {setting} is not known, or cannot be {value}"))
}

impl Context {
    pub(in crate::node) fn count_child(&mut self) -> Outcome<Descent> {
        let lineage = match (self.lineage.take(), &self.descent) {
            (Some(lineage), _) => lineage,
            (None, Some(descent)) => descent.lineage(self.role.limits.children.0)?,
            (None, None) => self.role.family.lineage.clone(),
        };
        self.lineage.insert(lineage).add_child()
    }

    /// Finds an actor that this one may kill, stop or signal, and its ward if it is a supervised child.
    fn subject(&self, whom: Target<'_>) -> Outcome<(Address, Option<Ward>)> {
        self.node.with_target(whom, |ties| {
            if ties.parent == self.address {
                return Ok((ties.address, ties.more.as_ref().and_then(|more| more.ward.clone())));
            }
            if ties.address != self.address {
                self.role.grants.check_kill(ties.names())?;
            }
            Ok((ties.address, None))
        })?
    }

    fn order(&self, whom: Target<'_>, order: Order) -> Outcome {
        self.check_not_on_trial()?;
        if let Some(peer) = self.node.route(whom)? {
            return self.order_remote(&peer, whom, order);
        }
        let (address, ward) = self.subject(whom)?;
        // A child that its own parent ends is not restarted.
        let latest = ward.filter(|_| !matches!(order, Order::Signal(_))).and_then(|ward| ward.dismiss());
        self.node.carry_out(order, latest.unwrap_or(address), self.address)
    }
}

impl Actors for Context {
    fn me(&self) -> Address {
        self.address
    }

    fn spawn(&mut self, module: &str, name: &str, args: Payload<'_>, settings: &[(u32, u64)], wait: Wait) -> Outcome {
        let (mut linked, mut restart, mut place) = (true, None, None);
        for &(setting, value) in settings {
            match (setting, value) {
                (1, _) => linked = value == 0,
                (2, 0..3) => restart = Some([Restart::Never, Restart::OnFailure, Restart::Always][value as usize]),
                (3, 1..) => place = Some(Address(value)),
                _ => return Err(unknown(setting, value)),
            }
        }
        if restart.is_some() && !linked {
            return Err(Status::INVALID.because("a child cannot be both detached and supervised"));
        }
        if restart.is_some() && place.is_some() {
            return Err(
                Status::INVALID.because("a supervised child runs on its parent's node: spawn its supervisor there")
            );
        }
        self.role.grants.check(if place.is_some() { Deed::SpawnRemote(module) } else { Deed::Spawn(module) })?;
        self.check_size(args)?;
        let name = Some(name).filter(|name| !name.is_empty());
        if let Some(peer) = self.node.route(Target::Address(place.unwrap_or_default()))? {
            return self.with_call(wait, |this, call| {
                let (from, module, name) = (this.ticket(call), module.into(), name.map(String::from));
                this.spawn_remote(
                    &peer,
                    Spawn { from, module, name, format: args.format, is_linked: linked, heritage: None },
                    args.body,
                )
            });
        }
        let role = self.role.of_child(&self.node.blueprint(module)?);
        self.with_call(wait, |this, call| {
            let (parent, descent) = (this.address, Some(this.count_child()?));
            let starter = this.ticket(call);
            let supervisor = restart.map(|restart| {
                (this.supervisor.get_or_insert_with(|| Supervisor::new(Policy::default(), parent)).clone(), restart)
            });
            let (child, actor) = this.node.spawn(Birth { role, name, args, starter, parent, descent, supervisor })?;
            if linked {
                this.node.link(parent, child);
            }
            this.calls.set_purpose(call, Purpose::Start(child));
            this.follow(Woken(Some(actor)));
            Ok(())
        })
    }

    fn supervise(&mut self, settings: &[(u32, u64)]) -> Outcome {
        let mut policy = Policy::default();
        for &(setting, value) in settings {
            match (setting, value) {
                (1, 0 | 1) => policy.strategy = [Strategy::OneForOne, Strategy::OneForAll][value as usize],
                (2, u64::MAX) => policy.restarts = None,
                (2, _) if value > MOST_RESTARTS as u64 => return Err(Failure::limit("restarts", MOST_RESTARTS)),
                (2, _) => policy.restarts = Some(value as usize),
                (3, _) => policy.period = Time(value),
                (4, _) => policy.backoff = Time(value),
                (5, _) => policy.max_backoff = Time(value),
                _ => return Err(unknown(setting, value)),
            }
        }
        self.supervisor = Some(Supervisor::new(policy, self.address));
        Ok(())
    }

    fn finishing(&mut self) {
        self.is_finishing = true;
    }

    fn kill(&mut self, whom: Target<'_>) -> Outcome {
        self.order(whom, Order::Kill)
    }

    fn stop(&mut self, whom: Target<'_>) -> Outcome {
        self.order(whom, Order::Stop)
    }

    fn signal(&mut self, whom: Target<'_>, number: u32) -> Outcome {
        self.order(whom, Order::Signal(number))
    }
}

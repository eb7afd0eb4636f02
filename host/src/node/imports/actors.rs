//! Starting and ending other actors.

use crate::actor::address::{Address, Target};
use crate::actor::calls::Purpose;
use crate::actor::envelope::Ticket;
use crate::actor::failure::{Failure, Reason, Status};
use crate::actor::grants::Deed;
use crate::actor::limits::Time;
use crate::actor::lineage::Descent;
use crate::actor::mailbox::Woken;
use crate::actor::supervision::{MOST_RESTARTS, Policy, Restart, Strategy};
use crate::node::context::Context;
use crate::node::spawn::Birth;
use crate::node::supervisor::{Supervisor, Ward};
use crate::sandbox::host::{Actors, Outcome, Payload, Wait};

fn unknown(setting: u32, value: u64) -> Failure {
    Status::INVALID.because(format!("the setting {setting} is not known, or cannot be {value}"))
}

impl Context {
    fn count_child(&mut self) -> Outcome<Descent> {
        let lineage = match (self.lineage.take(), &self.descent) {
            (Some(lineage), _) => lineage,
            (None, Some(descent)) => descent.lineage(self.role.limits.children.0)?,
            (None, None) => self.role.family.lineage.clone(),
        };
        self.lineage.insert(lineage).add_child()
    }

    /// Finds an actor that this one may kill, stop or signal, and its ward if it is a supervised child.
    fn subject(&self, whom: Target<'_>) -> Outcome<(Address, Option<Ward>)> {
        self.check_not_on_trial()?;
        self.node.with_target(whom, |ties| {
            if ties.parent == self.address {
                return Ok((ties.address, ties.more.as_ref().and_then(|more| more.ward.clone())));
            }
            let (granted, names) = (|name: &str| self.role.grants.check(Deed::Kill(name)), ties.names());
            if ties.address != self.address && !names.iter().any(|name| granted(name).is_ok()) {
                granted(names.first().map_or("*", |name| name))?;
            }
            Ok((ties.address, None))
        })?
    }

    /// A child that its own parent ends is not restarted.
    fn subject_to_end(&self, whom: Target<'_>) -> Outcome<Address> {
        self.subject(whom).map(|(address, ward)| ward.and_then(|ward| ward.dismiss()).unwrap_or(address))
    }
}

impl Actors for Context {
    fn me(&self) -> Address {
        self.address
    }

    fn spawn(&mut self, module: &str, name: &str, args: Payload<'_>, settings: &[(u32, u64)], wait: Wait) -> Outcome {
        let (mut linked, mut restart) = (true, None);
        for &(setting, value) in settings {
            match (setting, value) {
                (1, _) => linked = value == 0,
                (2, 0..3) => restart = Some([Restart::Never, Restart::OnFailure, Restart::Always][value as usize]),
                _ => return Err(unknown(setting, value)),
            }
        }
        if restart.is_some() && !linked {
            return Err(Status::INVALID.because("a child cannot be both detached and supervised"));
        }
        self.role.grants.check(Deed::Spawn(module))?;
        self.check_size(args)?;
        let role = self.role.of_child(&self.node.blueprint(module)?);
        self.with_call(wait, |this, call| {
            let (parent, descent) = (this.address, Some(this.count_child()?));
            let (name, starter) = (Some(name).filter(|name| !name.is_empty()), Ticket { caller: parent, call });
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

    fn kill(&mut self, whom: Target<'_>) -> Outcome {
        self.subject_to_end(whom)
            .map(|address| self.node.doom(address, Reason::Killed.because(format!("by {}", self.address))))
    }

    fn stop(&mut self, whom: Target<'_>) -> Outcome {
        self.subject_to_end(whom).map(|address| self.node.ask_to_stop(address))
    }

    fn signal(&mut self, whom: Target<'_>, number: u32) -> Outcome {
        self.node.signal(Target::Address(self.subject(whom)?.0), number)
    }
}

//! Starting, supervising and ending other actors.

use super::targets;
use crate::actor::address::{Address, Target};
use crate::actor::envelope::Payload;
use crate::actor::failure::{Failure, Outcome, Status};
use crate::actor::grants::Permission;
use crate::actor::limits::Time;
use crate::actor::name::is_global;
use crate::actor::restart::{MAX_RESTARTS, Policy, Restart, Strategy};
use crate::cluster::{Command, Peer, RemoteChild, Spawn};
use crate::delivery::Awaiting;
use crate::routing::Location;
use crate::runtime::context::Context;
use crate::runtime::durable::Deferred;
use crate::runtime::spawn::{self, NewActor};
use crate::sandbox::host::{Actors, Wait};
use crate::supervision::Supervisor;

fn bad_setting(setting: u32, value: u64) -> Failure {
    Status::INVALID.because(format!("the setting {setting} is not known, or cannot be {value}"))
}

/// What a guest asks of `actors.spawn`.
struct Request<'a> {
    module: &'a str,
    name: Option<&'a str>,
    args: Payload<'a>,
    is_linked: bool,
    restart: Option<Restart>,
    /// An address on the node that the child is to run on.
    node: Option<Address>,
}

impl<'a> Request<'a> {
    fn read(module: &'a str, name: &'a str, args: Payload<'a>, settings: &[(u32, u64)]) -> Outcome<Self> {
        let name = Some(name).filter(|name| !name.is_empty());
        let mut request = Self { module, name, args, is_linked: true, restart: None, node: None };
        for &(setting, value) in settings {
            match (setting, value) {
                (1, _) => request.is_linked = value == 0,
                (2, 0..3) => {
                    request.restart = Some([Restart::Never, Restart::OnFailure, Restart::Always][value as usize])
                }
                (3, 1..) => request.node = Some(Address(value)),
                _ => return Err(bad_setting(setting, value)),
            }
        }
        match request {
            Self { restart: Some(_), is_linked: false, .. } => {
                Err(Status::INVALID.because("a child cannot be both detached and supervised"))
            }
            Self { restart: Some(_), node: Some(_), .. } => {
                Err(Status::INVALID.because("a supervised child runs on its parent's node: spawn its supervisor there"))
            }
            _ => Ok(request),
        }
    }

    fn spawn_here(self, parent: &mut Context, wait: Wait) -> Outcome {
        let Context { runtime, owner, resources, kin, .. } = parent;
        let module = owner.role.tenant().module(self.module)?;
        let (role, me) = (owner.role.of_child(&module), owner.address);
        let child = resources.calls.start(owner, wait, |owner, call| {
            let descent = Some(kin.count_child(&owner.role)?);
            let supervise = |restart| {
                (kin.supervisor.get_or_insert_with(|| Supervisor::new(Policy::default(), me)).clone(), restart)
            };
            let (starter, supervisor) = (Some(owner.sender().ticket(call)), self.restart.map(supervise));
            let new = NewActor { role, name: self.name, args: self.args, starter, parent: me, descent, supervisor };
            let (address, token) = spawn::spawn(runtime, new)?;
            if self.is_linked {
                spawn::link(runtime, me, address);
            }
            Ok((Awaiting::Start(address), token))
        })?;
        parent.runtime.local().scheduler.begin(&mut parent.worker, child);
        Ok(())
    }

    fn spawn_on(self, peer: &Peer, parent: &mut Context, wait: Wait) -> Outcome {
        let Context { runtime, owner, resources, kin, .. } = parent;
        let Self { module, name, args, is_linked, .. } = self;
        resources.calls.start(owner, wait, |owner, call| {
            let spawn = Spawn {
                from: owner.sender().ticket(call),
                module: module.into(),
                name: name.map(String::from),
                format: args.format,
                is_linked,
                heritage: Some(runtime.branches.heritage_of(&owner.role, runtime.registry().origin())),
            };
            let name = name.map(|name| owner.role.tenant().qualify(name).into_owned()).filter(|name| is_global(name));
            let _descent = Some(kin.count_child(&owner.role)?);
            let child = RemoteChild { parent: owner.address, name, is_linked, _descent };
            Ok((runtime.delivery().commands().spawn_on(peer, owner.sender(), spawn, args.body, child)?, ()))
        })
    }
}

fn command(context: &mut Context, whom: Target<'_>, command: Command) -> Outcome {
    let mut name = String::new();
    let whom = targets::resolve(context, whom, &mut name);
    if !context.outbox.is_direct() {
        return Deferred(context).command(whom, command);
    }
    context.runtime.delivery().commands().command(context.owner.sender(), &context.owner.role.grants, whom, command)
}

impl Actors for Context {
    fn spawn(&mut self, module: &str, name: &str, args: Payload<'_>, settings: &[(u32, u64)], wait: Wait) -> Outcome {
        if self.durable.is_some() {
            return Err(Status::INVALID
                .because("a durable actor cannot have children: call an ordinary actor that spawns them"));
        }
        let request = Request::read(module, name, args, settings)?;
        let permission =
            if request.node.is_some() { Permission::SpawnRemote(module) } else { Permission::Spawn(module) };
        self.owner.role.grants.check(permission)?;
        let max = self.owner.role.limits.message_size;
        if args.len_as_arguments() > max.0 {
            return Err(Failure::limit("message_size", max));
        }
        match self.runtime.delivery().router.locate_address(request.node.unwrap_or(self.address()))? {
            Location::Here(_) => request.spawn_here(self, wait),
            Location::Remote(peer) => request.spawn_on(&peer, self, wait),
        }
    }

    fn supervise(&mut self, settings: &[(u32, u64)]) -> Outcome {
        let mut policy = Policy::default();
        for &(setting, value) in settings {
            match (setting, value) {
                (1, 0 | 1) => policy.strategy = [Strategy::OneForOne, Strategy::OneForAll][value as usize],
                (2, u64::MAX) => policy.restarts = None,
                (2, _) if value > MAX_RESTARTS as u64 => return Err(Failure::limit("restarts", MAX_RESTARTS)),
                (2, _) => policy.restarts = Some(value as usize),
                (3, _) => policy.period = Time(value),
                (4, _) => policy.backoff = Time(value),
                (5, _) => policy.max_backoff = Time(value),
                _ => return Err(bad_setting(setting, value)),
            }
        }
        self.kin.supervisor = Some(Supervisor::new(policy, self.address()));
        Ok(())
    }

    fn kill(&mut self, whom: Target<'_>) -> Outcome {
        command(self, whom, Command::Kill)
    }

    fn stop(&mut self, whom: Target<'_>) -> Outcome {
        command(self, whom, Command::Stop)
    }

    fn signal(&mut self, whom: Target<'_>, number: u32) -> Outcome {
        command(self, whom, Command::Signal(number))
    }
}

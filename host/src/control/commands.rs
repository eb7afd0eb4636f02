//! What the node does for each request that comes over the control socket.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};

use super::{Request, StoreRequest};
use crate::actor::address::Target;
use crate::actor::envelope::{Payload, format};
use crate::actor::failure::Status;
use crate::actor::idempotency::Keyed;
use crate::actor::methods;
use crate::actor::scope;
use crate::admin::{self, Filter, Listing, Operator, Stats};
use crate::application::Tenant;
use crate::log::Channel;
use crate::manifest::{ActorEntry, Arguments, Package};
use crate::node::Node;
use crate::release::{self, Code, Releases};
use crate::runtime::Trace;

const NEEDS_TENANT: &str = "this command needs --tenant";

pub(super) enum Response {
    Body(Vec<u8>),
    Actors(Listing),
    /// A trace, and the description of the actor's methods.
    Trace(Trace<'static>, String),
    Top(Option<&'static Tenant>),
    Store(Operator, StoreRequest),
    /// With whether to follow it.
    Log(&'static Channel, bool),
    Stop,
}

pub(super) fn perform(node: &'static Node, tenant: Option<&str>, request: Request, body: &[u8]) -> Result<Response> {
    if request.needs_actors_to_run() {
        node.runtime.delivery().entrance.check_actors_run()?;
    }
    let releases = match (tenant, &request) {
        (None, _) => &node.releases,
        (Some(_), request) if request.is_for_whole_node() => {
            bail!("this command is for the whole node, and takes no --tenant")
        }
        (Some(name), Request::Remove { .. }) => node.releases.tenants().find_any(name)?,
        (
            Some(name),
            Request::Ps | Request::Actors { .. } | Request::Kill { .. } | Request::Stats | Request::Log { .. },
        ) => node.releases.tenants().find(name, false)?,
        (Some(name), _) => node.releases.tenants().find(name, true)?,
    };
    if request.needs_tenant_to_run() {
        releases.operator().tenant.check_is_running()?;
    }
    Command { node, releases, operator: releases.operator(), body }.perform(request)
}

struct Command<'a> {
    node: &'static Node,
    releases: &'static Releases,
    operator: Operator,
    body: &'a [u8],
}

/// A target as the command line has it, with a name qualified.
struct Found<'a>(Cow<'a, str>);

impl Found<'_> {
    fn target(&self) -> Target<'_> {
        Target::parse(&self.0)
    }
}

impl Command<'_> {
    fn perform(self, request: Request) -> Result<Response> {
        let Self { node, releases, operator, body } = self;
        let (runtime, done) = (node.runtime, |()| Vec::new());
        let only = Some(operator.tenant).filter(|tenant| !tenant.is_operator());
        let within = |filter| Filter { tenant: only.map(|tenant| tenant.name.to_string()), ..filter };
        Ok(Response::Body(match request {
            Request::Send { target, format } => {
                operator.send(self.checked(&target, format)?.target(), Payload { format, body }).map(done)?
            }
            Request::Call { target, format, timeout } => {
                operator.call(self.checked(&target, format)?.target(), Payload { format, body }, timeout)?.body.to_vec()
            }
            Request::Spawn { module, file, name } => {
                operator.launch(&self.entry(module, name)?, file.as_deref())?.to_string().into()
            }
            Request::SpawnAt { node: id, module, name } => {
                let Target::Address(address) = self.find(&id).target() else {
                    bail!("`{id}` is not the id of a node: `waspnest nodes` lists them");
                };
                operator.launch_on(address, &self.entry(module, name)?)?.to_string().into()
            }
            Request::Nodes => serde_json::to_vec(&admin::nodes(runtime)?)?,
            Request::Stats => match (only, admin::usage(runtime)) {
                (Some(tenant), usage) => serde_json::to_vec(usage.get(&*tenant.name).context("the tenant is gone")?)?,
                (None, tenants) => serde_json::to_vec(&Stats { tenants, ..admin::stats(runtime) })?,
            },
            Request::Kill { target } => operator.kill(self.find(&target).target()).map(done)?,
            Request::Signal { target, number } => operator.signal(self.find(&target).target(), number).map(done)?,
            Request::Describe { target } => operator.methods(self.find(&target).target())?.into(),
            Request::Trace { target } => {
                let found = self.find(&target);
                operator.check_is_here(found.target())?;
                let trace = runtime.tracers.start(runtime, found.target())?;
                return Ok(Response::Trace(trace, operator.methods(found.target()).unwrap_or_default()));
            }
            Request::Upgrade { target, module, file, all, timeout } => {
                let code = file.as_deref().map_or(Code::Module(&module), Code::File);
                release::upgrade(releases, self.find(&target).target(), code, all, timeout)?.into()
            }
            Request::Deploy { label, origin, options } => {
                let package = Package::decode(body).context("cannot read the package")?;
                serde_json::to_vec(&release::deploy(releases, package, &label, origin, options)?)?
            }
            Request::Rollback { release, options } => {
                serde_json::to_vec(&release::rollback(releases, release, options)?)?
            }
            Request::Releases => serde_json::to_vec(&release::list(releases)?)?,
            Request::Drain { timeout } => release::drain(releases, timeout)?.join("\n").into(),
            Request::Checkpoint { file, timeout } => serde_json::to_vec(&node.checkpointer.take(&file, timeout)?)?,
            Request::State { target, is_raw, timeout } => {
                let state = admin::state(operator, self.find(&target).target(), timeout)?;
                if is_raw { state.into_bytes() } else { state.to_json()?.into() }
            }
            Request::Store(request) => return Ok(Response::Store(operator, request)),
            Request::Top => return Ok(Response::Top(only)),
            Request::Ps => return Ok(Response::Actors(Listing::of_node(runtime, within(Filter::default())))),
            Request::Actors { filter, is_of_cluster: false } => {
                return Ok(Response::Actors(Listing::of_node(runtime, within(filter))));
            }
            Request::Actors { filter, .. } => {
                return Ok(Response::Actors(Listing::of_cluster(runtime, within(filter))?));
            }
            Request::Crashes => {
                let mut crashes = runtime.crashes.list();
                crashes.retain(|crash| only.is_none_or(|tenant| *tenant.name == crash.tenant));
                serde_json::to_vec(&crashes)?
            }
            Request::Suspend { is_suspended } => {
                release::set_suspended(only.map(|_| releases).context(NEEDS_TENANT)?, is_suspended)?.join("\n").into()
            }
            Request::Remove { deletes_data } => {
                release::remove(only.map(|_| releases).context(NEEDS_TENANT)?, deletes_data)?.join("\n").into()
            }
            Request::Log { follows } => {
                return Ok(Response::Log(operator.tenant.log().context(NEEDS_TENANT)?, follows));
            }
            Request::ForTenant { .. } => bail!("the request is malformed"),
            Request::Stop => return Ok(Response::Stop),
        }))
    }

    /// A name that is qualified already reaches that tenant's actor, unless the command is for another tenant.
    fn find<'t>(&self, text: &'t str) -> Found<'t> {
        let tenant = self.operator.tenant;
        let is_final = tenant.is_operator()
            || scope::tenant(text) == &*tenant.name
            || matches!(Target::parse(text), Target::Address(_));
        let found = Found(if is_final { text.into() } else { tenant.qualify(text) });
        self.operator.catch_up(found.target());
        found
    }

    /// Finds the target, and fails if the target is known not to accept the body.
    fn checked<'t>(&self, text: &'t str, format: u32) -> Result<Found<'t>> {
        if self.operator.tenant.is_operator() && scope::tenant(text) != scope::OPERATOR {
            self.node.releases.tenants().find(scope::tenant(text), false)?;
        }
        let (found, given) = (self.find(text), Payload { format, body: self.body });
        let (target, router) = (found.target(), &self.node.runtime.delivery().router);
        let Payload { format, body } = if format == format::KEYED { Keyed::decode(self.body)?.inner } else { given };
        if given.format == format::KEYED {
            let is_durable = matches!(target, Target::Name(name) if router.key(name)?.is_some());
            ensure!(
                is_durable,
                "{target} is not MODULE/KEY of a durable module, so it cannot honour an idempotency key"
            );
        }
        if format == format::JSON {
            let description = match self.operator.methods(target) {
                // The message would only wait as long again.
                Err(failure) if failure.status() == Status::UNAVAILABLE => return Err(failure.into()),
                description => description.unwrap_or_default(),
            };
            methods::check(&description, body)?;
        }
        Ok(found)
    }

    /// Builds the manifest entry for the actor that a spawn request asks for.
    fn entry(&self, module: String, name: Option<String>) -> Result<ActorEntry> {
        let args = Arguments(serde_json::from_slice(self.body).context("the arguments are malformed")?);
        Ok(ActorEntry { name, module, args, ..ActorEntry::default() })
    }
}

//! Lists the actors of this node or of its cluster. Each node filters its own, and gives them to another a page at a time, so no
//! node holds a whole list.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::inspect::{ActorReport, cluster_of, report};
use crate::actor::address::Address;
use crate::actor::failure::Outcome;
use crate::actor::scope;
use crate::cluster::{Cluster, Requests};
use crate::registry::{Metadata, Slot};
use crate::runtime::{RunToken, Runtime};

const PAGE_ACTORS: usize = 1000;
const PAGE_TIMEOUT: Duration = Duration::from_secs(10);

/// An actor must pass each part that is set.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub tenant: Option<String>,
    pub module: Option<String>,
    /// Text that one of the actor's names contains.
    pub name: Option<String>,
    pub state: Option<String>,
    pub min_mailbox: u32,
}

#[derive(Serialize, Deserialize)]
struct PageRequest {
    filter: Filter,
    first_slot: usize,
}

#[derive(Serialize, Deserialize)]
struct Page {
    actors: Vec<ActorReport>,
    /// The first slot of the next page, if there may be one.
    next: Option<usize>,
}

pub struct Listing {
    runtime: &'static Runtime,
    filter: Filter,
    /// The way to the other nodes, and the ids of all members, if the listing covers the cluster.
    cluster: Option<(Requests, Vec<Address>)>,
}

impl Filter {
    fn report(&self, slot: &Slot<RunToken>) -> Option<ActorReport> {
        let is_wanted = |actor: &Metadata| {
            self.tenant.as_ref().is_none_or(|tenant| *tenant == *actor.role.tenant().name)
                && self.module.as_ref().is_none_or(|module| *module == actor.role.module.name)
                && self
                    .name
                    .as_ref()
                    .is_none_or(|part| actor.names().iter().any(|name| scope::local(name).contains(part.as_str())))
        };
        let address = slot.read(|actor| is_wanted(actor).then_some(actor.address))??;
        // The slot can have gone to another actor since.
        report(slot).filter(|actor| {
            actor.address == address.to_string()
                && actor.mailbox >= self.min_mailbox
                && self.state.as_ref().is_none_or(|state| *state == actor.state)
        })
    }
}

impl Listing {
    pub fn of_node(runtime: &'static Runtime, filter: Filter) -> Self {
        Self { runtime, filter, cluster: None }
    }

    pub fn of_cluster(runtime: &'static Runtime, filter: Filter) -> Outcome<Self> {
        let cluster = cluster_of(runtime)?;
        cluster.catch_up();
        let view = cluster.view();
        view.check_standing()?;
        let members = view.members(Address::NOBODY).map(|(id, _)| id).collect();
        Ok(Self { runtime, filter, cluster: Some((requests(cluster), members)) })
    }

    /// Gives each actor to `show`. Returns a line for each node whose actors are missing, in whole or in part.
    pub fn run(&self, mut show: impl FnMut(ActorReport) -> io::Result<()>) -> io::Result<Vec<String>> {
        let own = || self.runtime.registry().slots().filter_map(|slot| self.filter.report(slot));
        let Some((requests, members)) = &self.cluster else { return own().try_for_each(show).map(|()| Vec::new()) };
        let mut faults = Vec::new();
        for &node in members {
            let mut show = |actor| show(ActorReport { node: Some(node.to_string()), ..actor });
            if node == requests.cluster.id {
                own().try_for_each(show)?;
                continue;
            }
            let mut next = Some(0);
            while let Some(first_slot) = next.take() {
                match self.ask(requests, node, first_slot) {
                    Ok(page) => next = page.actors.into_iter().try_for_each(&mut show).map(|()| page.next)?,
                    Err(cause) => faults.push(format!("actors of the node {node} are missing: {cause:#}")),
                }
            }
        }
        Ok(faults)
    }

    fn ask(&self, requests: &Requests, node: Address, first_slot: usize) -> Result<Page> {
        let request = serde_json::to_vec(&PageRequest { filter: self.filter.clone(), first_slot })?;
        let answer = requests.ask(node, request, PAGE_TIMEOUT)?;
        let mut page: Page = serde_json::from_slice(&answer).context("its answer is malformed")?;
        // A node of an older release does not know this part of the filter.
        page.actors.retain(|actor| self.filter.tenant.as_ref().is_none_or(|tenant| *tenant == actor.tenant));
        let later = first_slot + PAGE_ACTORS..=Address::SLOTS;
        ensure!(page.next.is_none_or(|next| later.contains(&next)), "its pages are out of order");
        Ok(page)
    }
}

fn requests(cluster: &Arc<Cluster>) -> Requests {
    Requests { cluster: cluster.clone(), topic: "actors" }
}

/// From now on, other nodes can list this one's actors.
pub fn serve_listings(runtime: &'static Runtime, cluster: &Arc<Cluster>) -> Result<()> {
    requests(cluster).serve(move |request| {
        let page = serde_json::from_slice(request).map(|request| page(runtime, &request));
        page.and_then(|page| serde_json::to_vec(&page)).unwrap_or_default()
    })
}

fn page(runtime: &Runtime, PageRequest { filter, first_slot }: &PageRequest) -> Page {
    let slots = runtime.registry().slots().enumerate().skip(*first_slot);
    let mut found = slots.filter_map(|(index, slot)| Some((index, filter.report(slot)?)));
    let actors = found.by_ref().take(PAGE_ACTORS).map(|(_, actor)| actor).collect();
    Page { actors, next: found.next().map(|(index, _)| index) }
}

//! Keeps the nodes of a cluster on one release.
//!
//! The node that an operator asks has the others check a release, and then apply it. Apart from that, each node looks at the
//! cluster's record every second. So one that has missed a deploy, or whose leader has died halfway, catches up by itself.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use parking_lot::MutexGuard;
use serde::{Deserialize, Serialize};

use super::archive::{Archive, Record};
use super::history::{History, Kind, Release};
use super::plan::Unpins;
use super::report::Outcome;
use super::transition::Mode;
use super::{Releases, TIMEOUT, checks, publish, tenancy};
use crate::actor::address::Address;
use crate::admin::Standby;
use crate::cluster::Requests;
use crate::log::Level;

pub(super) const POLL: Duration = Duration::from_millis(100);
pub(super) const LOOK_EVERY: Duration = Duration::from_secs(1);

/// How long another node may take to compile a release and to apply it, as long as it stays a member.
const PATIENCE: Duration = Duration::from_secs(1800);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Task {
    Check,
    Apply,
    /// The deploy is over.
    CatchUp,
}

#[derive(Serialize, Deserialize)]
struct Request {
    task: Task,
    release: Release,
    timeout: Duration,
    #[serde(default)]
    tenant: String,
}

/// Tenants' requests have threads of their own, and never reach a node that would take them for the operator's.
fn requests(releases: &Releases, is_for_tenants: bool) -> Option<Requests> {
    let topic = if is_for_tenants { "tenant" } else { "release" };
    releases.cluster().map(|cluster| Requests { cluster: cluster.clone(), topic })
}

/// Asks all other nodes side by side. One that cannot be reached is no failure, since it catches up later.
pub(super) fn ask_all(releases: &Releases, task: Task, release: &Release, timeout: Duration) -> Vec<Result<Outcome>> {
    let Some(requests) = &requests(releases, !releases.tenant.is_operator()) else { return Vec::new() };
    let request = Request { task, release: release.clone(), timeout, tenant: releases.tenant.name.to_string() };
    let request = &serde_json::to_vec(&request).expect("it is text and numbers");
    let ask = move |node: Address| {
        let outcome = match requests.ask(node, request.clone(), PATIENCE) {
            Ok(answer) => {
                serde_json::from_slice::<Result<Outcome, String>>(&answer)?.map_err(|cause| anyhow!(cause))?
            }
            Err(cause) => Outcome { absence: Some(format!("{cause:#}")), ..Outcome::default() },
        };
        anyhow::Ok(Outcome { node: Some(node.to_string()), ..outcome })
    };
    let others: Vec<_> = requests
        .cluster
        .view()
        .members(Address::NOBODY)
        .map(|(id, _)| id)
        .filter(|&id| id != requests.cluster.id)
        .collect();
    std::thread::scope(|scope| {
        let asking: Vec<_> =
            others.iter().map(|&node| std::thread::Builder::new().spawn_scoped(scope, move || ask(node))).collect();
        let answers = asking.into_iter().map(|thread| thread?.join().expect("a panic ends the process"));
        answers.zip(&others).map(|(answer, node)| answer.with_context(|| format!("on the node {node}"))).collect()
    })
}

fn answer(own: &Releases, request: &[u8]) -> Result<Outcome> {
    let Request { task, release, timeout, tenant } =
        serde_json::from_slice(request).context("the request is malformed")?;
    let absent = |cause: &str| Ok(Outcome { absence: Some(cause.into()), ..Outcome::default() });
    let Some(releases) = (if tenant.is_empty() { Some(own) } else { own.tenants().get(&tenant) }) else {
        return absent("it does not know the tenant");
    };
    // A node that is stopping takes the release at its next start.
    let Ok(mut record) = releases.lock() else { return absent("it is stopping") };
    if task == Task::CatchUp {
        return catch_up(releases, &mut record).map(|_| Outcome::default());
    } else if let Err(failure) = releases.tenant.check_is_running() {
        return absent(failure.text());
    }
    let (mode, unpins) = publish::manner(&release);
    if task == Task::Check {
        let change = releases.prepare(&record, &release, unpins, timeout)?;
        return if mode == Mode::AllOrNothing { checks::check(&change) } else { Ok(Outcome::default()) };
    }
    // A request can be late, so only the archive says what the release is.
    let history = releases.archive().map(|archive| archive.read()).transpose()?.flatten().map(|found| found.history);
    let history =
        history.filter(|history| history.current.has_same_content(&release)).context("the deploy has been given up")?;
    let (change, next) = (releases.prepare(&record, &release, unpins, timeout)?, with_history(&record, history));
    let outcome = releases.apply(&mut record, next, change, mode, |_| Ok(()));
    _ = releases.shelf.tidy(&record.history, record.path.as_ref());
    outcome
}

fn with_history(record: &Record, history: History) -> Record {
    Record { history: History { deploying: None, ..history }, path: record.path.clone() }
}

#[derive(Default)]
pub(super) struct Standing {
    /// Another node that is in the middle of a deploy.
    pub leader: Option<Address>,
    /// Whether that has written a release which this node has yet to apply.
    is_awaiting: bool,
}

/// Takes the cluster's release, and settles it. This does nothing while another node is in the middle of a deploy.
pub(super) fn catch_up(releases: &Releases, record: &mut Record) -> Result<Standing> {
    let Some((cluster, archive)) = releases.cluster().zip(releases.archive()) else {
        releases.settle();
        tenancy::align(releases, record);
        return Ok(Standing::default());
    };
    let found = archive.read()?.map(|found| found.history);
    let is_leading = |node: Address| node != cluster.id && cluster.view().home(node).is_some();
    if let Some(found) = found.as_ref().filter(|found| found.deploying.is_some_and(is_leading)) {
        return Ok(Standing {
            leader: found.deploying,
            is_awaiting: !found.current.has_same_content(&record.history.current),
        });
    }
    follow(releases, record, archive, found)?;
    releases.settle();
    tenancy::align(releases, record);
    Ok(Standing::default())
}

fn follow(releases: &Releases, record: &mut Record, archive: &Archive, found: Option<History>) -> Result<()> {
    let own = &record.history.current;
    let is_own_turn =
        found.as_ref().is_some_and(|found| found.deploying == releases.cluster().map(|cluster| cluster.id));
    let is_older = |found: &History| found.current.number < own.number && found.current.time <= own.time;
    let Some(found) = found.filter(|found| !is_older(found)) else {
        if own.kind != Kind::Start {
            releases.log(Level::Warn, format_args!("NATS has lost release {}, and gets it again", own.number));
            releases.shelf.upload(own).and_then(|()| archive.write(&record.history, None))?;
        }
        return Ok(());
    };
    let next = with_history(record, found);
    if is_own_turn {
        archive.write(&next.history, None)?;
    }
    let is_idle = releases.tenant.check_is_running().is_err() || next.history.is_suspended;
    if is_idle || next.history.removals != record.history.removals || next.history.current.has_same_content(own) {
        tenancy::take_record(releases, record, next);
        return Ok(());
    }
    let is_explicit =
        |release: &Release| release.number > own.number && matches!(release.kind, Kind::Deploy | Kind::Rollback);
    let unpins =
        if next.history.releases().any(is_explicit) { Unpins::All } else { publish::manner(&next.history.current).1 };
    let number = next.history.current.number;
    let applied = releases.prepare(record, &next.history.current, unpins, TIMEOUT).and_then(|change| {
        releases.apply(record, next, change, Mode::BestEffort, |_| Ok(()))?;
        releases.shelf.tidy(&record.history, record.path.as_ref()).map(drop)
    });
    if let Err(error) = applied {
        releases.note_trouble(format!("cannot take the cluster's release {number}: {error:#}"));
    }
    Ok(())
}

/// Whether some singleton has no node.
pub(super) fn needs_standby(releases: &Releases) -> bool {
    let is_due = |mut standby: MutexGuard<'_, Standby>| !standby.due(releases.operator()).is_empty();
    releases.tenant.check_is_running().is_ok() && releases.standby.try_lock().is_some_and(is_due)
}

/// Follows the cluster's release, and starts each singleton that no node has. Returns whether the node is behind, unless it
/// could not look.
pub(super) fn look(releases: &Releases, record: &mut Record) -> Option<bool> {
    let standing = catch_up(releases, record).ok()?;
    // A node that may be behind must not bring old code back.
    let is_behind = releases.status().trouble.is_some();
    if !standing.is_awaiting && !is_behind && releases.tenant.check_is_running().is_ok() {
        releases.standby.lock().start_due(releases.operator());
    }
    Some(is_behind)
}

/// From now on, answers other nodes' deploys, and looks at the cluster's releases.
pub fn keep_up(releases: &'static Releases) -> Result<()> {
    let Some(cluster) = releases.cluster() else { return Ok(()) };
    for requests in [false, true].into_iter().filter_map(|is_for_tenants| requests(releases, is_for_tenants)) {
        requests.serve(|request| {
            serde_json::to_vec(&answer(releases, request).map_err(|error| format!("{error:#}")))
                .expect("it is text and numbers")
        })?;
    }
    let (runtime, mut last_look) = (releases.runtime, None::<Instant>);
    let mut look_if_due = move || {
        let is_due = last_look.is_none_or(|last| last.elapsed() >= LOOK_EVERY);
        let is_needed = (is_due || needs_standby(releases)) && cluster.view().check_standing().is_ok();
        let Some(mut record) = is_needed.then(|| releases.record.try_lock()).flatten() else { return };
        last_look = Some(Instant::now());
        look(releases, &mut record).inspect(|&is_behind| cluster.decline_keys(is_behind || runtime.stop.is_draining()));
    };
    look_if_due();
    let keep_looking = move || {
        while !runtime.stop.is_requested() {
            std::thread::sleep(POLL);
            look_if_due();
        }
    };
    Ok(std::thread::Builder::new().name("releases".into()).spawn(keep_looking).map(drop)?)
}

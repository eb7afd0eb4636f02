//! Keeps the nodes of a cluster on one release.
//!
//! The node that an operator asks has the others check a release, and then apply it. Apart from that, each node looks at the
//! cluster's record every second. So one that has missed a deploy, or whose leader has died halfway, catches up by itself.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::archive::{Archive, Record};
use super::history::{History, Kind, Release};
use super::plan::Unpins;
use super::report::Outcome;
use super::transition::Mode;
use super::{Releases, TIMEOUT, checks, publish};
use crate::actor::address::Address;
use crate::admin::Standby;
use crate::cluster::Requests;
use crate::log::Level;

const POLL: Duration = Duration::from_millis(100);
const LOOK_EVERY: Duration = Duration::from_secs(1);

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
}

fn requests(releases: &Releases) -> Option<Requests> {
    releases.cluster().map(|cluster| Requests { cluster: cluster.clone(), topic: "release" })
}

/// Asks all other nodes side by side. One that cannot be reached is no failure, since it catches up later.
pub(super) fn ask_all(releases: &Releases, task: Task, release: &Release, timeout: Duration) -> Vec<Result<Outcome>> {
    let Some(requests) = &requests(releases) else { return Vec::new() };
    let request =
        &serde_json::to_vec(&Request { task, release: release.clone(), timeout }).expect("it is text and numbers");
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

fn answer(releases: &Releases, request: &[u8]) -> Result<Outcome> {
    let Request { task, release, timeout } = serde_json::from_slice(request).context("the request is malformed")?;
    // A node that is stopping takes the release at its next start.
    let Ok(mut record) = releases.lock() else {
        return Ok(Outcome { absence: Some("it is stopping".into()), ..Outcome::default() });
    };
    if task == Task::CatchUp {
        return catch_up(releases, &mut record).map(|_| Outcome::default());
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
    if next.history.current.has_same_content(own) {
        releases.set_record(record, next);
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
        let trouble = format!("cannot take the cluster's release {number}: {error:#}");
        if releases.status.lock().trouble.replace(trouble.clone()).as_ref() != Some(&trouble) {
            releases.log(Level::Error, format_args!("{trouble}"));
        }
    }
    Ok(())
}

/// From now on, answers other nodes' deploys, follows the cluster's release, and starts each singleton that no node has.
pub fn keep_up(releases: &'static Releases) -> Result<()> {
    let Some(requests) = requests(releases) else { return Ok(()) };
    requests.serve(|request| {
        serde_json::to_vec(&answer(releases, request).map_err(|error| format!("{error:#}")))
            .expect("it is text and numbers")
    })?;
    let (runtime, cluster, mut standby, mut last_look) =
        (releases.runtime, requests.cluster, Standby::default(), None::<Instant>);
    let mut look = move || {
        let is_due = last_look.is_none_or(|last| last.elapsed() >= LOOK_EVERY);
        let is_needed = (is_due || !standby.due(runtime).is_empty()) && cluster.view().check_standing().is_ok();
        let Some(mut record) = is_needed.then(|| releases.record.try_lock()).flatten() else { return };
        last_look = Some(Instant::now());
        let Ok(standing) = catch_up(releases, &mut record) else { return };
        // A node that may be behind must not bring old code back.
        let is_behind = releases.status().trouble.is_some();
        cluster.decline_keys(is_behind || runtime.stop.is_draining());
        if !standing.is_awaiting && !is_behind {
            standby.start_due(runtime);
        }
    };
    look();
    let keep_looking = move || {
        while !runtime.stop.is_requested() {
            std::thread::sleep(POLL);
            look();
        }
    };
    Ok(std::thread::Builder::new().name("releases".into()).spawn(keep_looking).map(drop)?)
}

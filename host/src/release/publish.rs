//! Makes a release the current one, of a node or of its whole cluster.
//!
//! Every node checks it first. This node then applies it, and only if that works is the release written down. From that write
//! on, each node takes it sooner or later, whatever becomes of this one.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::archive::{Archive, Record};
use super::fleet::{self, Task};
use super::history::{History, Kind, Release};
use super::plan::Unpins;
use super::report::{Outcome, Report};
use super::transition::Mode;
use super::{Releases, checks};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Options {
    pub is_dry_run: bool,
    /// How long an actor's handlers have to end.
    pub timeout: Duration,
}

/// How a release of this kind is applied.
pub(super) fn manner(release: &Release) -> (Mode, Unpins) {
    match (release.kind, release.patches.last()) {
        (Kind::Deploy | Kind::Rollback, _) => (Mode::AllOrNothing, Unpins::All),
        (Kind::Reload, _) => (Mode::AllOrNothing, Unpins::None),
        (Kind::Upgrade, Some(patch)) if patch.singleton.is_none() => {
            (Mode::BestEffort, Unpins::Module(patch.module.clone()))
        }
        (Kind::Upgrade | Kind::Start | Kind::Undo | Kind::Remove, _) => (Mode::BestEffort, Unpins::None),
    }
}

/// `propose` makes the release from the latest record, whose `path` it may change.
pub(super) fn publish(
    releases: &Releases,
    record: &mut Record,
    options: Options,
    propose: impl FnOnce(&mut Record) -> Result<Release>,
) -> Result<Report> {
    let shared = releases.cluster().zip(releases.archive());
    if shared.is_none() {
        releases.tenant.check_is_running()?;
    }
    if let Some((cluster, archive)) = shared {
        cluster.catch_up();
        cluster.view().check_standing()?;
        let busy = fleet::catch_up(releases, record)?.leader;
        ensure!(busy.is_none(), "another deploy is under way, through the node {}", busy.unwrap_or_default());
        releases.tenant.check_is_running()?;
        archive.write(&History { deploying: Some(cluster.id), ..record.history.clone() }, None)?;
    }
    let mut next = record.clone();
    let report = propose(&mut next).and_then(|release| carry_out(releases, record, next, release, options));
    let kept = releases.shelf.tidy(&record.history, record.path.as_ref());
    if let (Some(archive), Ok(kept)) = (releases.archive(), kept) {
        // If another node has taken over from this one meanwhile, its blobs must stay. Those that are left go the next time.
        let is_own = |found: Record| {
            found.history.current == record.history.current
                && found.history.deploying == shared.map(|(cluster, _)| cluster.id)
        };
        if archive.read().is_ok_and(|found| found.is_some_and(is_own)) {
            _ = archive.retain(kept);
        }
    }
    // This also lets the next deploy begin. If NATS does not answer, `keep_up` tries again.
    _ = fleet::catch_up(releases, record);
    if !options.is_dry_run {
        fleet::ask_all(releases, Task::CatchUp, &record.history.current, options.timeout);
    }
    report
}

fn carry_out(
    releases: &Releases,
    record: &mut Record,
    mut next: Record,
    mut release: Release,
    options: Options,
) -> Result<Report> {
    let (last, Options { is_dry_run, timeout }) = (record.history.current.clone(), options);
    let (mode, unpins) = manner(&release);
    let change = releases.prepare(&next, &release, unpins, timeout)?;
    if release.has_same_content(&last) {
        release.number = last.number;
    }
    let (changes, is_clustered) = (change.old.difference(&change.new), releases.cluster().is_some());
    let mut checked = vec![if mode == Mode::AllOrNothing { checks::check(&change)? } else { Outcome::default() }];
    if is_clustered {
        releases.shelf.upload(&release)?;
        checked
            .extend(fleet::ask_all(releases, Task::Check, &release, timeout).into_iter().collect::<Result<Vec<_>>>()?);
    }
    if is_dry_run {
        return Ok(report(releases, release.number, changes, checked));
    }

    next.history.push(release.clone());
    let mut own = releases.apply(record, next, change, mode, |next| write(releases, next, &last))?;
    own.warnings.append(&mut checked[0].warnings);
    if releases.archive().is_none() && !release.has_same_content(&last) && release.kind == Kind::Deploy {
        own.warnings.push(
            "this node keeps no state, so a restart runs its PATH again: set `node.releases` to keep releases".into(),
        );
    }
    let others = fleet::ask_all(releases, Task::Apply, &release, timeout).into_iter().collect::<Result<Vec<_>>>();
    match others {
        Ok(others) => Ok(report(releases, release.number, changes, [own].into_iter().chain(others).collect())),
        Err(error) if mode == Mode::BestEffort => Err(error),
        Err(error) => Err(match undo(releases, record, &last, timeout) {
            Ok(()) => error,
            Err(second) => anyhow!("{error:#}\nnot all could be undone: {second:#}"),
        }),
    }
}

/// `last` is written too, since the release that a node starts with is not until it is replaced.
fn write(releases: &Releases, next: &Record, last: &Release) -> Result<()> {
    let Some(archive) = releases.archive() else { return Ok(()) };
    releases.shelf.upload(&next.history.current)?;
    if let Archive::Folder(_) = archive {
        _ = releases.shelf.upload(last);
    }
    let deploying = releases.cluster().map(|cluster| cluster.id);
    archive.write(&History { deploying, ..next.history.clone() }, next.path.as_ref())
}

/// Takes the whole cluster back to `last`.
fn undo(releases: &Releases, record: &mut Record, last: &Release, timeout: Duration) -> Result<()> {
    let (release, mut next) =
        (record.history.next(Kind::Undo, last.package.clone(), last.patches.clone()), record.clone());
    let change = releases.prepare(record, &release, Unpins::None, timeout)?;
    next.history.push(release.clone());
    write(releases, &next, last)?;
    let own = releases.apply(record, next, change, Mode::BestEffort, |_| Ok(()));
    let all = fleet::ask_all(releases, Task::Apply, &release, timeout).into_iter().chain([own]);
    let warnings: Vec<_> = all.collect::<Result<Vec<_>>>()?.into_iter().flat_map(|outcome| outcome.warnings).collect();
    warnings.is_empty().then_some(()).context(warnings.join("; "))
}

fn report(releases: &Releases, release: u64, changes: Vec<String>, mut nodes: Vec<Outcome>) -> Report {
    nodes[0].node = releases.cluster().map(|cluster| cluster.id.to_string());
    Report { release, changes, nodes }
}

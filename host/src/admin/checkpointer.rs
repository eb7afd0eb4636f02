//! Takes checkpoints. The node is paused while its records are handed to the writer, and goes on while the file reaches the
//! disk.

use std::collections::BTreeSet;
use std::io;
use std::mem::{self, Discriminant};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, bail, ensure};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::actor::grants::Granted;
use crate::actor::lineage::Lineage;
use crate::application::{Family, ModuleSpec, Role};
use crate::checkpoint::records::{self, Record};
use crate::checkpoint::{Image, SharedIndexes, Writer};
use crate::clock;
use crate::manifest::Manifest;
use crate::registry::Metadata;
use crate::runtime::{self, Paused, References, Runtime, Urgency};
use crate::stored::Index;
use crate::supervision::{Child, ChildKey, ChildSpec, Subtree, Supervisor};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Saved {
    pub actors: usize,
    pub bytes: u64,
    pub pause_seconds: f64,
}

/// The checkpoints since the node started.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub written: u64,
    pub failed: u64,
    pub last: Saved,
    /// The wall time at which the last was complete.
    pub last_time: u64,
}

pub struct Checkpointer {
    runtime: &'static Runtime,
    /// What a restore without a manifest needs of this one.
    settings: String,
    lists_singletons: bool,
    /// Checkpoints take turns, so that an earlier one cannot replace a later one, and none sees half of a deploy.
    turn: Mutex<()>,
    /// The release that the node runs, in a form that only `release/` reads.
    pub release: Mutex<String>,
    tally: Mutex<Tally>,
}

impl Checkpointer {
    pub fn new(runtime: &'static Runtime, manifest: &Manifest) -> Self {
        let settings = manifest.settings_text.clone();
        Self {
            runtime,
            settings,
            lists_singletons: !manifest.may_lack_singletons,
            turn: Mutex::default(),
            release: Mutex::default(),
            tally: Mutex::default(),
        }
    }

    /// `timeout` is how long callbacks have to end.
    pub fn take(&self, file: &Path, timeout: Duration) -> Result<Saved> {
        let outcome = self.take_and(file, timeout, Urgency::Polite, drop).map(|(saved, ())| saved);
        let mut tally = self.tally.lock();
        match outcome {
            Ok(last) => *tally = Tally { written: tally.written + 1, last, last_time: clock::wall_time(), ..*tally },
            Err(_) => tally.failed += 1,
        }
        outcome
    }

    pub(super) fn tally(&self) -> Tally {
        *self.tally.lock()
    }

    /// If this succeeds, the node stays paused for as long as the process lasts.
    pub(super) fn take_last(&self, file: &Path, timeout: Duration) -> Result<()> {
        self.take_and(file, timeout, Urgency::Immediate, |paused| paused).map(mem::forget)
    }

    pub fn between_checkpoints<T>(&self, act: impl FnOnce() -> T) -> T {
        let _turn = self.turn.lock();
        act()
    }

    /// `then` gets the pause once the records are handed over. What it returns is kept while the file is finished.
    fn take_and<T>(
        &self,
        file: &Path,
        timeout: Duration,
        urgency: Urgency,
        then: impl FnOnce(Paused<'static>) -> T,
    ) -> Result<(Saved, T)> {
        let _turn = self.turn.lock();
        ensure!(!self.runtime.stop.is_stopping_actors(), "the node is stopping");
        let cannot_write = || format!("cannot write {}", file.display());
        let mut writer = Writer::create(file).with_context(cannot_write)?;
        let mut paused = Paused::begin(self.runtime, timeout, urgency).context("cannot take a checkpoint")?;
        // The pause may have waited for the very callback that failed.
        ensure!(!self.runtime.stop.has_failed(), "the node has failed, so it keeps its last checkpoint");
        self.check_all_can_be_saved(&mut paused).context("cannot take a checkpoint")?;
        self.write_records(&mut paused, &mut writer).with_context(cannot_write)?;
        let (actors, pause_seconds) = (paused.actors.len(), paused.began.elapsed().as_secs_f64());
        let kept = then(paused);
        Ok((Saved { actors, bytes: writer.finish().with_context(cannot_write)?, pause_seconds }, kept))
    }

    fn check_all_can_be_saved(&self, paused: &mut Paused<'_>) -> Result<()> {
        let Some(address) =
            paused.actors.iter_mut().find_map(|(&address, token)| (!token.can_be_saved()).then_some(address))
        else {
            return Ok(());
        };
        let label = self.runtime.registry().read(address, Metadata::label).unwrap_or_default();
        bail!(
            "{label} cannot be saved: its module can change a table, drop a segment or keep a reference, or has too many globals"
        )
    }

    fn write_records(&self, paused: &mut Paused<'_>, writer: &mut Writer) -> io::Result<()> {
        let (runtime, application) = (self.runtime, self.runtime.application());
        let origins: BTreeSet<_> = paused.actors.keys().map(|address| address.origin_of()).collect();
        writer.record(&Record::Node(records::Node {
            time: clock::now(),
            wall_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            settings: self.settings.clone(),
            lists_singletons: self.lists_singletons,
            folder: path_bytes(application.folder().into()),
            is_clustered: runtime.delivery().router.cluster().is_some(),
            actors: paused.actors.len(),
            origins: origins.into_iter().collect(),
            slots: runtime.registry().extent(),
            spawned: runtime.registry().spawned(),
            last_socket: runtime.services.net.last_id(),
            rules: serde_json::to_string(&application.rules)?,
            release: self.release.lock().clone(),
        }))?;
        let mut shared = SharedRecords { runtime, writer, seen: FxHashMap::default(), counts: FxHashMap::default() };
        application.modules().try_for_each(|module| shared.module(module, true).map(drop))?;
        // A restore compiles all code before it lets the clock go on, so all that actors share comes before the first of them.
        paused.actors.values_mut().try_for_each(|token| shared.indexes(runtime::references(token)).map(drop))?;
        for token in paused.actors.values_mut() {
            let indexes = shared.indexes(runtime::references(token))?;
            let image = runtime::export(token, |part| shared.writer.part(part))?;
            shared.writer.actor(Box::new(Image { shared: indexes, ..image }))?;
        }
        Ok(())
    }
}

/// Writes each thing that actors share once, the first time that something refers to it.
struct SharedRecords<'a> {
    runtime: &'a Runtime,
    writer: &'a mut Writer,
    /// The index of each thing that is written, by its address in memory. Each is kept alive, so no address is used again.
    seen: FxHashMap<usize, (Index, Box<dyn Send + 'a>)>,
    /// How many records of each kind are written.
    counts: FxHashMap<Discriminant<Record>, usize>,
}

fn grants(granted: &Granted) -> records::Grants {
    serde_json::to_string(granted).expect("they are text from a manifest")
}

fn path_bytes(path: PathBuf) -> ByteBuf {
    path.into_os_string().into_vec().into()
}

impl<'a> SharedRecords<'a> {
    fn indexes(&mut self, references: References) -> io::Result<SharedIndexes> {
        let References { role, supervised_as, subtree, supervisor, descent, lineage } = &references;
        Ok(SharedIndexes {
            role: self.role(role)?,
            supervised_as: supervised_as.as_ref().map(|child| self.child(child)).transpose()?,
            subtree: subtree.as_ref().map(|subtree| self.subtree(subtree)).transpose()?,
            supervisor: supervisor.as_ref().map(|supervisor| self.supervisor(supervisor)).transpose()?,
            descent: descent.as_ref().map(|lineage| self.lineage(lineage)).transpose()?,
            lineage: lineage.as_ref().map(|lineage| self.lineage(lineage)).transpose()?,
        })
    }

    fn once<T: ?Sized + Send + Sync + 'a>(
        &mut self,
        shared: &Arc<T>,
        make: impl FnOnce(&mut Self) -> io::Result<Record>,
    ) -> io::Result<Index> {
        let key = Arc::as_ptr(shared).addr();
        if let Some(&(index, _)) = self.seen.get(&key) {
            return Ok(index);
        }
        let record = make(self)?;
        self.writer.record(&record)?;
        let count = self.counts.entry(mem::discriminant(&record)).or_default();
        let index = mem::replace(count, *count + 1);
        self.seen.insert(key, (index, Box::new(shared.clone())));
        Ok(index)
    }

    fn module(&mut self, module: &Arc<ModuleSpec>, is_current: bool) -> io::Result<Index> {
        let ModuleSpec { name, file, code, limits, granted, is_durable, generation, pinned_over, .. } = &**module;
        let write_code = |this: &mut Self| {
            this.writer.part(code.source())?;
            Ok(Record::Code(records::Code { source: Vec::new(), stack: code.stack(), is_charged: code.is_charged() }))
        };
        self.once(module, |this| {
            Ok(Record::Module(records::Module {
                name: name.clone(),
                file: file.as_ref().and_then(|file| std::path::absolute(file).ok()).map(path_bytes),
                is_current,
                is_durable: *is_durable,
                is_loose: generation.is_none(),
                pinned_over: pinned_over.clone(),
                code: this.once(code, write_code)?,
                limits: limits.export(),
                grants: grants(granted),
            }))
        })
    }

    fn lineage(&mut self, Lineage(tallies): &Lineage) -> io::Result<Index> {
        self.once(tallies, |this| {
            let row = tallies.iter().map(|tally| this.once(tally, |_| Ok(Record::Tally(tally.export()))));
            row.collect::<io::Result<_>>().map(Record::Lineage)
        })
    }

    fn family(&mut self, family: &Arc<Family>) -> io::Result<Index> {
        self.once(family, |this| {
            Ok(Record::Family(records::Family {
                founder: family.founder.get().cloned(),
                limits: family.limits().export(),
                lineage: this.lineage(&family.lineage)?,
            }))
        })
    }

    fn role(&mut self, role: &Arc<Role>) -> io::Result<Index> {
        self.once(role, |this| {
            Ok(Record::Role(records::Role {
                module: this.module(&role.module, false)?,
                limits: role.limits.export(),
                grants: role.grants.0.iter().map(|(module, granted)| (module.clone(), grants(granted))).collect(),
                family: this.family(&role.family)?,
            }))
        })
    }

    fn supervisor(&mut self, supervisor: &Arc<Supervisor>) -> io::Result<Index> {
        self.once(supervisor, |this| {
            let is_this_one = |(name, known): (&String, _)| Arc::ptr_eq(known, supervisor).then(|| name.clone());
            let name = this.runtime.supervisors.lock().iter().find_map(is_this_one);
            let (machine, specs) = supervisor.export();
            let specs = specs.iter().map(|spec| this.child_spec(spec)).collect::<io::Result<_>>()?;
            Ok(Record::Supervisor(records::Supervisor { name, machine, specs }))
        })
    }

    fn child_spec(
        &mut self,
        ChildSpec { role, name, init, lineage, serial }: &ChildSpec,
    ) -> io::Result<records::ChildSpec> {
        Ok(records::ChildSpec {
            role: self.role(role)?,
            name: name.as_deref().map(String::from),
            init: init.into(),
            lineage: lineage.as_ref().map(|lineage| self.lineage(lineage)).transpose()?,
            serial: *serial,
        })
    }

    fn child(&mut self, child: &Child) -> io::Result<(Index, ChildKey)> {
        Ok((self.supervisor(&child.supervisor)?, child.key))
    }

    fn subtree(&mut self, subtree: &Arc<Subtree>) -> io::Result<Index> {
        self.once(subtree, |this| {
            let child = subtree.child.lock().clone();
            Ok(Record::Subtree(records::Subtree {
                child: this.child(&child)?,
                head: subtree.head,
                outer: subtree.outer.as_ref().map(|outer| this.subtree(outer)).transpose()?,
            }))
        })
    }
}

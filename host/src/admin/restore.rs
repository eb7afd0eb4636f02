//! Fills a new node from a checkpoint, before its threads start. The file has passed its checksum, and is trusted as a
//! manifest is.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};

use crate::actor::grants::Grants;
use crate::actor::limits::Limits;
use crate::actor::lineage::{Lineage, Tally};
use crate::application::{Family, ModuleSpec, Role};
use crate::checkpoint::records::{self, Record};
use crate::checkpoint::{Reader, SharedIndexes};
use crate::clock;
use crate::runtime::{self, References, Runtime};
use crate::sandbox::{Module, Source};
use crate::stored::Index;
use crate::supervision::{Child, ChildKey, ChildSpec, Subtree, Supervisor};

const MALFORMED: &str = "it is malformed";

pub fn restore(runtime: &'static Runtime, mut checkpoint: Reader) -> Result<()> {
    let records::Node { time, slots, spawned, last_socket, .. } = checkpoint.node;
    runtime.services.net.continue_ids_after(last_socket);
    let mut shared = Shared::default();
    let mut next = checkpoint.next()?;
    while let Some(record) = next.take_if(|record| !matches!(record, Record::Actor(_))) {
        shared.add(runtime, record)?;
        next = checkpoint.next()?;
    }
    // Compiling is over, so it takes nothing from any deadline.
    clock::resume_from(time);
    while let Some(record) = next {
        let Record::Actor(image) = record else { bail!(MALFORMED) };
        let references = shared.references(&image.shared)?;
        runtime::import(runtime, *image, references)?;
        next = checkpoint.next()?;
    }
    runtime.registry().finish_import(slots, spawned);
    shared.supervisors.iter().for_each(|supervisor| runtime::resume_restarts(runtime, supervisor));
    Ok(())
}

/// What actors share, each kind in the order of its records.
#[derive(Default)]
struct Shared {
    codes: Vec<Arc<Module>>,
    modules: Vec<Arc<ModuleSpec>>,
    tallies: Vec<Arc<Tally>>,
    lineages: Vec<Lineage>,
    families: Vec<Arc<Family>>,
    roles: Vec<Arc<Role>>,
    supervisors: Vec<Arc<Supervisor>>,
    subtrees: Vec<Arc<Subtree>>,
}

fn get<T: Clone>(list: &[T], index: Index) -> Result<T> {
    list.get(index).cloned().context(MALFORMED)
}

fn get_any<T: Clone>(list: &[T], index: Option<Index>) -> Result<Option<T>> {
    index.map(|index| get(list, index)).transpose()
}

impl Shared {
    fn add(&mut self, runtime: &Runtime, record: Record) -> Result<()> {
        let application = runtime.application();
        match record {
            Record::Code(records::Code { source, stack, is_charged }) => {
                let budget = is_charged.then_some(&application.budgets().memory);
                let source = Source { file: Path::new(""), bytes: source, stack, limits: None, budget };
                self.codes.push(runtime.catalog.sandbox.load(source)?);
            }
            Record::Module(record) => self.add_module(runtime, record)?,
            Record::Tally(image) => self.tallies.push(Tally::import(image)),
            Record::Lineage(row) => {
                self.lineages
                    .push(Lineage(row.into_iter().map(|index| get(&self.tallies, index)).collect::<Result<_>>()?));
            }
            Record::Family(records::Family { limits, lineage }) => {
                let lineage = get(&self.lineages, lineage)?;
                self.families.push(Family::with_lineage(lineage, Limits::import(&limits), application.budgets()));
            }
            Record::Role(records::Role { module, limits, grants, family }) => {
                let layers = grants.into_iter().map(|(module, granted)| Ok((module, serde_json::from_str(&granted)?)));
                let (limits, grants) = (Limits::import(&limits), Grants(layers.collect::<Result<_>>()?));
                self.roles.push(Role::new(get(&self.modules, module)?, limits, grants, get(&self.families, family)?));
            }
            Record::Supervisor(records::Supervisor { name, machine, specs }) => {
                let specs = specs.into_iter().map(|spec| self.child_spec(spec)).collect::<Result<_>>()?;
                let supervisor = Supervisor::import(machine, specs);
                runtime.supervisors.lock().extend(name.map(|name| (name, supervisor.clone())));
                self.supervisors.push(supervisor);
            }
            Record::Subtree(records::Subtree { child, head, outer }) => {
                self.subtrees.push(Subtree::new(self.child(child)?, head, get_any(&self.subtrees, outer)?));
            }
            Record::Node(_) | Record::Part(_) | Record::Actor(_) | Record::End => bail!(MALFORMED),
        }
        Ok(())
    }

    fn add_module(&mut self, runtime: &Runtime, record: records::Module) -> Result<()> {
        let records::Module { name, file, is_current, is_durable, code, limits, grants } = record;
        let file = file.map(|file| PathBuf::from(OsString::from_vec(file.into_vec())));
        let (code, granted) = (get(&self.codes, code)?, serde_json::from_str(&grants)?);
        let module = runtime.catalog.add(&name, file.clone(), code, Limits::import(&limits), granted, is_durable);
        // The current versions come first, so a name that is not among them is that of a file that the CLI has spawned.
        if is_current {
            // The store may have states that only the manifest's code can read, so a durable module from there stays.
            if !runtime.module(&name).is_ok_and(|loaded| loaded.is_durable) {
                runtime.set_module(module.clone());
            }
        } else if let Some(file) = file.filter(|_| runtime.module(&name).is_err()) {
            runtime.catalog.remember_file(file, name);
        }
        self.modules.push(module);
        Ok(())
    }

    fn child_spec(
        &self,
        records::ChildSpec { role, name, init, lineage, serial }: records::ChildSpec,
    ) -> Result<ChildSpec> {
        Ok(ChildSpec {
            role: get(&self.roles, role)?,
            name: name.map(Arc::from),
            init: init.into_envelope().context(MALFORMED)?,
            lineage: get_any(&self.lineages, lineage)?,
            serial,
        })
    }

    fn child(&self, (supervisor, key): (Index, ChildKey)) -> Result<Child> {
        Ok(Child { supervisor: get(&self.supervisors, supervisor)?, key })
    }

    fn references(&self, indexes: &SharedIndexes) -> Result<References> {
        Ok(References {
            role: get(&self.roles, indexes.role)?,
            supervised_as: indexes.supervised_as.map(|child| self.child(child)).transpose()?,
            subtree: get_any(&self.subtrees, indexes.subtree)?,
            supervisor: get_any(&self.supervisors, indexes.supervisor)?,
            descent: get_any(&self.lineages, indexes.descent)?,
            lineage: get_any(&self.lineages, indexes.lineage)?,
        })
    }
}

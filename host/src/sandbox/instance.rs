//! One guest's instance, and the ways into it. After an error it must not be entered again.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::Arc;

use wasmtime::{Memory, ModuleExport, ResourceLimiter, Store, TypedFunc, UpdateDeadline, WasmParams, WasmResults};

use super::batch::{self, HandleBatch};
use super::engine::ticks;
use super::fault::{self, Scene};
use super::host::Host;
use super::memory::View;
use super::module::Module;
use crate::actor::envelope::{Body, Envelope, INLINE_BYTES};
use crate::actor::failure::{Exit, Failure};

/// The data of a store.
pub struct Guest<H> {
    pub host: H,
    pub memory: Option<Memory>,
    /// The start and capacity of the guest's standing buffer.
    pub inbox: Option<(u32, u32)>,
    /// Where the buffer for batches is.
    pub batch: Option<u32>,
    pub last_error: Option<Failure>,
    /// The last tick that the host has been told of, or that came before this turn.
    pub ticks: u32,
    table_elements: usize,
    /// Why a memory or table could not grow in this callback.
    refusal: Option<Failure>,
}

impl<H: Host> Guest<H> {
    #[cold]
    pub fn tick(&mut self) -> Result<(), Exit> {
        let result = self.host.tick();
        self.ticks = ticks();
        result
    }
}

type Realloc = TypedFunc<(u32, u32, u32, u32), u32>;

pub struct Instance<H: Host> {
    pub(super) store: Store<Guest<H>>,
    handle: TypedFunc<(u32, u64, u64, u32, u32, u32), ()>,
    pub(super) memory: Memory,
    pub(super) instance: wasmtime::Instance,
    pub(super) module: Arc<Module<H>>,
    /// Looked up when the first body does not fit the inbox.
    realloc: Option<Box<Realloc>>,
    pub(super) handle_batch: Option<Box<HandleBatch>>,
}

impl<H: Host> Instance<H> {
    /// Runs no guest code. On failure the host comes back.
    pub fn new(module: &Arc<Module<H>>, host: H) -> Result<Box<Self>, Box<(H, Exit)>> {
        let guest = Guest {
            host,
            memory: None,
            inbox: None,
            batch: None,
            last_error: None,
            ticks: ticks(),
            table_elements: 0,
            refusal: None,
        };
        widen_heap();
        let mut store = Store::new(module.linked.module().engine(), guest);
        store.limiter(|guest| guest);
        store.epoch_deadline_callback(|mut store| {
            batch::cut_short(&mut store);
            Ok(store.data_mut().tick().map(|()| UpdateDeadline::Continue(1))?)
        });
        store.set_epoch_deadline(1);
        match module.linked.instantiate(&mut store) {
            Ok(instance) => {
                let memory = instance.get_module_export(&mut store, &module.exports.memory);
                let memory = memory.and_then(wasmtime::Extern::into_memory).expect("checked at load");
                store.data_mut().memory = Some(memory);
                let handle = function(&mut store, instance, &module.exports.handle);
                let mut new = Box::new(Self {
                    store,
                    handle,
                    memory,
                    instance,
                    module: module.clone(),
                    realloc: None,
                    handle_batch: None,
                });
                if module.can_hibernate() {
                    module.origin.get_or_init(|| new.origin());
                }
                Ok(new)
            }
            Err(error) => {
                let guest = store.into_data();
                Err(Box::new((guest.host, fault::at_creation(&error, guest.refusal))))
            }
        }
    }

    #[inline]
    pub fn host(&mut self) -> &mut H {
        &mut self.store.data_mut().host
    }

    pub fn into_host(self) -> H {
        self.store.into_data().host
    }

    /// Forgets the ticks that came while the actor was not running.
    #[inline]
    pub fn begin_turn(&mut self) {
        self.store.data_mut().ticks = ticks();
        self.store.set_epoch_deadline(1);
    }

    /// Runs the module's start function, and then `init`.
    pub fn init(&mut self, args: &Envelope) -> Result<(), Exit> {
        self.enter(|this| {
            let start = this.start_with(&args.body)?;
            this.call(this.module.exports.init, (args.format, start, args.body.len() as u32))
        })
    }

    /// Runs the module's start function, and then `restore`.
    pub fn take_state(&mut self, state: &[u8]) -> Result<(), Exit> {
        self.enter(|this| {
            let start = this.start_with(state)?;
            this.call_if_any(this.module.exports.restore, (start, state.len() as u32))
        })
    }

    fn start_with(&mut self, body: &[u8]) -> wasmtime::Result<u32> {
        self.call_if_any(self.module.exports.start, ())?;
        self.call_if_any(self.module.exports.initialize, ())?;
        self.place_any(body)
    }

    pub fn save(&mut self) -> Result<(), Exit> {
        self.enter(|this| this.call_if_any(this.module.exports.save, ()))
    }

    pub fn resume(&mut self) -> Result<(), Exit> {
        self.enter(|this| this.call_if_any(this.module.exports.resume, ()))
    }

    #[inline(always)]
    pub fn handle(&mut self, envelope: &Envelope) -> Result<(), Exit> {
        let Envelope { kind, source, id, format, body, .. } = envelope;
        self.store.data_mut().refusal = None;
        let start = self.place(body).map_err(|error| self.explain(&error))?;
        let params = (*kind as u32, source.0, *id, *format, start, body.len() as u32);
        self.handle.call(&mut self.store, params).map_err(|error| self.explain(&error))
    }

    pub fn stop(&mut self) -> Result<(), Exit> {
        self.enter(|this| this.call_if_any(this.module.exports.stop, ()))
    }

    pub fn signal(&mut self, number: u32) -> Result<(), Exit> {
        self.enter(|this| this.call_if_any(this.module.exports.signal, number))
    }

    #[inline]
    pub(super) fn enter(&mut self, run: impl FnOnce(&mut Self) -> wasmtime::Result<()>) -> Result<(), Exit> {
        self.store.data_mut().refusal = None;
        run(self).map_err(|error| self.explain(&error))
    }

    fn call(&mut self, export: ModuleExport, params: impl WasmParams) -> wasmtime::Result<()> {
        function(&mut self.store, self.instance, &export).call(&mut self.store, params)
    }

    fn call_if_any(&mut self, export: Option<ModuleExport>, params: impl WasmParams) -> wasmtime::Result<()> {
        export.map_or(Ok(()), |export| self.call(export, params))
    }

    /// Writes a body into the guest, and returns where.
    #[inline(always)]
    fn place(&mut self, body: &Body) -> wasmtime::Result<u32> {
        if let (Body::Inline { bytes, .. }, Some((start, capacity))) = (body, self.store.data().inbox)
            && capacity as usize >= INLINE_BYTES
        {
            View(self.memory.data_mut(&mut self.store)).write(start, bytes.0.as_flattened())?;
            return Ok(start);
        }
        self.place_any(body)
    }

    #[inline(never)]
    fn place_any(&mut self, body: &[u8]) -> wasmtime::Result<u32> {
        let start = match self.store.data().inbox {
            Some((start, capacity)) if body.len() <= capacity as usize => start,
            _ => self.allocate(body.len())?,
        };
        View(self.memory.data_mut(&mut self.store)).write(start, body)?;
        Ok(start)
    }

    pub(super) fn allocate(&mut self, len: usize) -> wasmtime::Result<u32> {
        let find = || Box::new(function(&mut self.store, self.instance, &self.module.exports.realloc));
        self.realloc.get_or_insert_with(find).call(&mut self.store, (0, 0, 1, len.try_into()?))
    }

    pub(super) fn stack_pointer(&mut self) -> Option<u32> {
        let global = self.instance.get_module_export(&mut self.store, &self.module.exports.stack_pointer?)?;
        global.into_global()?.get(&mut self.store).i32().map(|top| top as u32)
    }

    #[cold]
    #[inline(never)]
    fn explain(&mut self, error: &wasmtime::Error) -> Exit {
        let scene = Scene {
            stack_pointer: self.stack_pointer(),
            memory_size: self.memory.data_size(&self.store),
            stack_limit: self.module.stack,
            refusal: self.store.data_mut().refusal.take(),
        };
        fault::in_callback(error, scene)
    }
}

/// The C library extends a thread's heap by just the pages that it lacks, with a system call each time. That
/// is two for each instance, and they wait for the thread that prepares pages.
fn widen_heap() {
    thread_local!(static MADE: Cell<u8> = const { Cell::new(0) });
    if MADE.replace((MADE.get() + 1) % 12) == 0 {
        drop(black_box(Vec::<u8>::with_capacity(120 << 10)));
    }
}

pub(super) fn function<T, P: WasmParams, R: WasmResults>(
    store: &mut Store<T>,
    instance: wasmtime::Instance,
    export: &ModuleExport,
) -> TypedFunc<P, R> {
    let function = instance.get_module_export(&mut *store, export).and_then(wasmtime::Extern::into_func);
    function.and_then(|function| function.typed(store).ok()).expect("checked at load")
}

/// Wasmtime asks before it checks the maximum that the module declares, so that comes first here.
impl<H: Host> ResourceLimiter for Guest<H> {
    fn memory_growing(&mut self, _current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        if desired > maximum.unwrap_or(1 << 32) {
            self.refusal = Some(Failure::limit("memory", "the most that the module can address"));
            return Ok(false);
        }
        self.refusal = self.host.grow_memory(desired).err();
        Ok(self.refusal.is_none())
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        let elements = self.table_elements.saturating_add(desired - current);
        self.refusal = self.host.grow_tables(elements).map(|()| self.table_elements = elements).err();
        Ok(self.refusal.is_none())
    }
}

//! One guest's instance, and the ways into it. After an error it must not be entered again.

use std::cell::Cell;
use std::hint::black_box;
use std::sync::Arc;

use wasmtime::{Memory, ModuleExport, Store, TypedFunc, UpdateDeadline, WasmParams, WasmResults};

use super::batch::{self, Buffer, Records};
use super::fault::{self, Scene};
use super::globals;
use super::guest::{Guest, batch_buffer, handle_tick};
use super::host::Host;
use super::memory::View;
use super::module::Module;
use super::snapshot::{Live, Snapshot};
use super::ticks::ticks;
use crate::actor::envelope::{Body, Envelope, INLINE_BYTES, Payload, format};
use crate::actor::failure::{Exit, Reason};

/// The longest text that `describe-shapes` may return.
const MAX_SHAPES_BYTES: u32 = 1 << 20;

type Realloc = TypedFunc<(u32, u32, u32, u32), u32>;

pub struct Instance<H: Host> {
    store: Store<Guest<H>>,
    handle: TypedFunc<(u32, u64, u64, u32, u32, u32), ()>,
    memory: Memory,
    instance: wasmtime::Instance,
    module: Arc<Module>,
    /// The guest's `cabi_realloc`, looked up when a body first does not fit the inbox.
    realloc: Option<Box<Realloc>>,
    /// The guest's `handle-batch`, looked up for the first batch.
    handle_batch: Option<Box<TypedFunc<u32, ()>>>,
}

impl<H: Host> Instance<H> {
    /// Makes an instance in which no guest code has run. On failure the host comes back.
    ///
    /// Copying a large module's data takes long, so the host gets ticks meanwhile, as it does in a callback. That time
    /// counts toward no limit.
    pub fn new(module: &Arc<Module>, host: H) -> Result<Box<Self>, Box<(H, Exit)>> {
        widen_heap();
        let linked = module.linked();
        let mut store = Store::new(linked.module().engine(), Guest::new(host));
        store.limiter(|guest| guest);
        store.epoch_deadline_callback(|mut store| Ok(handle_tick(&mut store).map(|()| UpdateDeadline::Continue(1))?));
        store.set_epoch_deadline(1);
        let instantiated = linked.instantiate(&mut store);
        store.data_mut().host.end_callback();
        let instance = match instantiated {
            Ok(instance) => instance,
            Err(error) => {
                let guest = store.into_data();
                return Err(Box::new((guest.host, fault::at_creation(&error, guest.refusal))));
            }
        };
        let memory = instance.get_module_export(&mut store, &module.exports.memory);
        let memory = memory.and_then(wasmtime::Extern::into_memory).expect("checked at load");
        store.data_mut().memory = Some(memory);
        let handle = function(&mut store, instance, &module.exports.handle);
        let module = module.clone();
        let mut new = Box::new(Self { store, handle, memory, instance, module, realloc: None, handle_batch: None });
        if let Some(live) = new.live() {
            live.record_baseline();
        }
        Ok(new)
    }

    /// Makes a hibernated actor's instance again. On failure the host comes back.
    pub fn restore(module: &Arc<Module>, host: H, snapshot: Snapshot) -> Result<Box<Self>, Box<(H, Exit)>> {
        let mut instance = Self::new(module, host)?;
        let applied =
            instance.live().map_or_else(|| Err(fault::at_waking("it has other state")), |live| live.apply(snapshot));
        instance.host().end_callback();
        match applied {
            Ok(()) => Ok(instance),
            Err(exit) => Err(Box::new((instance.into_host(), exit))),
        }
    }

    /// The instance's state, for a snapshot. Returns `None` if the module has state that no snapshot can reach.
    pub fn live(&mut self) -> Option<Live<'_, H>> {
        let Self { store, instance, memory, module, .. } = self;
        module.can_hibernate().then_some(Live { store, instance: *instance, memory: *memory, module })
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
        let Payload { format, body } =
            if self.module.has_shapes() { args.payload() } else { args.payload().without_shape() };
        self.enter(|this| {
            let start = this.start_with(body)?;
            this.call(this.module.exports.init, (format, start, body.len() as u32))
        })
    }

    /// Runs the module's start function, and then `describe-shapes`, in a new instance that is used for nothing else.
    /// The text is empty if the module lacks that export, and may be false.
    pub fn describe_shapes(&mut self) -> Result<String, Exit> {
        let Some(export) = self.module.exports.describe_shapes else { return Ok(String::new()) };
        let mut result = 0;
        self.enter(|this| {
            this.start()?;
            result = function(&mut this.store, this.instance, &export).call(&mut this.store, ())?;
            Ok(())
        })?;
        let memory = View(self.memory.data_mut(&mut self.store));
        let (words, _) = memory.bytes(result, 8)?.as_chunks();
        let [start, len] = [words[0], words[1]].map(u32::from_le_bytes);
        if len > MAX_SHAPES_BYTES {
            return Err(Reason::Limit.because(format!("the description of its types is over {MAX_SHAPES_BYTES} bytes")));
        }
        Ok(String::from_utf8_lossy(memory.bytes(start, len)?).into())
    }

    /// Runs the module's start function, and then `restore`.
    pub fn take_state(&mut self, state: &[u8]) -> Result<(), Exit> {
        self.start_with_state(self.module.exports.restore, state)
    }

    /// Runs the module's start function, and then `verify`.
    pub fn verify_state(&mut self, state: &[u8]) -> Result<(), Exit> {
        self.start_with_state(self.module.exports.verify, state)
    }

    /// Runs the module's start function, and then `activate-durable`.
    pub fn activate(&mut self, version: u32, state: &[u8]) -> Result<(), Exit> {
        self.enter(|this| {
            let start = this.start_with(state)?;
            this.call_if_any(this.module.exports.activate, (version, start, state.len() as u32))
        })
    }

    pub fn end_turn(&mut self) -> Result<(), Exit> {
        self.enter(|this| this.call_if_any(this.module.exports.end_turn, ()))
    }

    fn start_with_state(&mut self, export: Option<ModuleExport>, state: &[u8]) -> Result<(), Exit> {
        self.enter(|this| {
            let start = this.start_with(state)?;
            this.call_if_any(export, (start, state.len() as u32))
        })
    }

    fn start(&mut self) -> wasmtime::Result<()> {
        self.call_if_any(self.module.exports.start, ())?;
        self.call_if_any(self.module.exports.initialize, ())
    }

    fn start_with(&mut self, body: &[u8]) -> wasmtime::Result<u32> {
        self.start()?;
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
        if format::is_shaped(*format) && !self.module.has_shapes() {
            return self.handle_without_shape(envelope);
        }
        self.enter(
            #[inline(always)]
            |this| {
                let params = (*kind as u32, source.0, *id, *format, this.place(body)?, body.len() as u32);
                this.handle.call(&mut this.store, params)
            },
        )
    }

    #[inline(never)]
    fn handle_without_shape(&mut self, envelope: &Envelope) -> Result<(), Exit> {
        let Envelope { kind, source, id, .. } = *envelope;
        let Payload { format, body } = envelope.payload().without_shape();
        self.enter(|this| {
            let params = (kind as u32, source.0, id, format, this.place_any(body)?, body.len() as u32);
            this.handle.call(&mut this.store, params)
        })
    }

    /// Offers the guest the messages that `fill` writes. Returns how many the guest has begun, even if it has ended.
    pub fn handle_batch(&mut self, fill: impl FnOnce(Records<'_>) -> usize) -> (usize, Result<(), Exit>) {
        let Some(export) = self.module.exports.handle_batch else { return (0, Ok(())) };
        let mut count = 0;
        let result = self.enter(|this| {
            let start = this.store.data().batch.map_or_else(|| this.allocate(batch::BYTES), Ok)?;
            let mut memory = View(this.memory.data_mut(&mut this.store));
            count = Buffer(memory.bytes_mut(start, batch::BYTES)?).start(this.module.has_shapes(), fill);
            this.store.data_mut().batch = Some(start);
            let find = || Box::new(function(&mut this.store, this.instance, &export));
            if count == 0 { Ok(()) } else { this.handle_batch.get_or_insert_with(find).call(&mut this.store, start) }
        });
        (batch_buffer(&mut self.store).map_or(0, Buffer::begun).min(count), result)
    }

    pub fn stop(&mut self) -> Result<(), Exit> {
        self.enter(|this| this.call_if_any(this.module.exports.stop, ()))
    }

    pub fn signal(&mut self, number: u32) -> Result<(), Exit> {
        self.enter(|this| this.call_if_any(this.module.exports.signal, number))
    }

    #[inline(always)]
    fn enter(&mut self, run: impl FnOnce(&mut Self) -> wasmtime::Result<()>) -> Result<(), Exit> {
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

    fn allocate(&mut self, len: usize) -> wasmtime::Result<u32> {
        let find = || Box::new(function(&mut self.store, self.instance, &self.module.exports.realloc));
        self.realloc.get_or_insert_with(find).call(&mut self.store, (0, 0, 1, len.try_into()?))
    }

    #[cold]
    #[inline(never)]
    fn explain(&mut self, error: &wasmtime::Error) -> Exit {
        let scene = Scene {
            stack_pointer: globals::stack_pointer(&mut self.store, self.instance, self.module.exports.stack_pointer),
            memory_size: self.memory.data_size(&self.store),
            stack_limit: self.module.stack,
            refusal: self.store.data_mut().refusal.take(),
        };
        fault::in_callback(error, scene)
    }
}

/// Grows this thread's heap ahead of need. The C library extends a heap by just the pages that it lacks, with a system
/// call each time. That makes two calls for each instance, and they wait for the prefault thread.
fn widen_heap() {
    thread_local!(static MADE: Cell<u8> = const { Cell::new(0) });
    if MADE.replace((MADE.get() + 1) % 12) == 0 {
        drop(black_box(Vec::<u8>::with_capacity(120 << 10)));
    }
}

fn function<T, P: WasmParams, R: WasmResults>(
    store: &mut Store<T>,
    instance: wasmtime::Instance,
    export: &ModuleExport,
) -> TypedFunc<P, R> {
    let function = instance.get_module_export(&mut *store, export).and_then(wasmtime::Extern::into_func);
    function.and_then(|function| function.typed(store).ok()).expect("checked at load")
}

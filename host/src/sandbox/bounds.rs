//! Remembers where a guest's memory is. Wasmtime's own way to it is six loads, each waiting for the last, and every message
//! takes that way twice.

#![allow(unsafe_code)]

use std::ptr;

use wasmtime::{AsContextMut, Caller, Memory, Store};

use super::memory::View;

/// A part of a store's data.
#[derive(Default)]
pub struct Bounds {
    /// `None` while the instance is being made.
    memory: Option<Memory>,
    /// The memory's address and length, or zeros if those are not known.
    start: usize,
    len: usize,
}

impl Bounds {
    pub fn of(memory: Memory) -> Self {
        Self { memory: Some(memory), start: 0, len: 0 }
    }

    pub fn memory(&self) -> Option<Memory> {
        self.memory
    }

    /// The store's limiter must call this. Wasmtime asks it before every growth, which is the only way for a memory's address
    /// or length to change.
    pub fn forget(&mut self) {
        (self.start, self.len) = (0, 0);
    }
}

/// As `Memory::data_and_store_mut`.
#[inline(always)]
pub fn memory_and_data<T: AsMut<Bounds> + 'static>(store: &mut impl Holder<T>) -> (View<'_>, &mut T) {
    if store.held().as_mut().start == 0 {
        look_up(store);
    }
    let data = store.held();
    let Bounds { start, len, .. } = *data.as_mut();
    // SAFETY: these are the bounds of the store's memory, which has not grown since. The store is borrowed for as long as
    // the slice is, so nothing else can reach, grow or drop the memory. The store's data does not overlap it.
    (View(unsafe { std::slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(start), len) }), data)
}

#[cold]
#[inline(never)]
fn look_up<T: AsMut<Bounds> + 'static>(store: &mut impl Holder<T>) {
    let memory = store.held().as_mut().memory.expect("no guest code runs while an instance is being made");
    let (bytes, data) = memory.data_and_store_mut(store);
    *data.as_mut() = Bounds { memory: Some(memory), start: bytes.as_mut_ptr().expose_provenance(), len: bytes.len() };
}

/// A store, or an import's access to it.
pub trait Holder<T: 'static>: AsContextMut<Data = T> {
    fn held(&mut self) -> &mut T;
}

impl<T> Holder<T> for Store<T> {
    #[inline(always)]
    fn held(&mut self) -> &mut T {
        self.data_mut()
    }
}

impl<T> Holder<T> for Caller<'_, T> {
    #[inline(always)]
    fn held(&mut self) -> &mut T {
        self.data_mut()
    }
}

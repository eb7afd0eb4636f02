//! Reads and writes the mutable globals that `prepare.rs` has made exports.

use wasmtime::{Global, Instance, ModuleExport, Store, V128, Val};

fn find<T>(store: &mut Store<T>, instance: Instance, export: &ModuleExport) -> Option<Global> {
    instance.get_module_export(store, export)?.into_global()
}

/// Returns the global's bits, or `None` if it holds a reference.
pub fn read<T>(store: &mut Store<T>, instance: Instance, export: &ModuleExport) -> Option<u128> {
    match find(store, instance, export)?.get(store) {
        Val::I32(bits) => Some(bits as u128),
        Val::I64(bits) => Some(bits as u128),
        Val::F32(bits) => Some(bits.into()),
        Val::F64(bits) => Some(bits.into()),
        Val::V128(bits) => Some(bits.as_u128()),
        _ => None,
    }
}

/// Returns `None` if the global holds a reference.
pub fn write<T>(store: &mut Store<T>, instance: Instance, export: &ModuleExport, bits: u128) -> Option<()> {
    let global = find(store, instance, export)?;
    let value = match global.get(&mut *store) {
        Val::I32(_) => Val::I32(bits as i32),
        Val::I64(_) => Val::I64(bits as i64),
        Val::F32(_) => Val::F32(bits as u32),
        Val::F64(_) => Val::F64(bits as u64),
        _ => Val::V128(V128::from(bits)),
    };
    global.set(store, value).ok()
}

/// Reads a global that holds an address, such as the stack pointer, if the module has it.
pub fn address<T>(store: &mut Store<T>, instance: Instance, export: Option<ModuleExport>) -> Option<u32> {
    find(store, instance, &export?)?.get(store).i32().map(|address| address as u32)
}

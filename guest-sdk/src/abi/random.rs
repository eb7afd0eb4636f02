//! Randomness for the crates that take it from `getrandom`, which knows of none in a guest. `waspnest build` selects
//! this by `--cfg getrandom_backend="custom"`.

/// # Safety
///
/// `start` is valid for writes of `len` bytes.
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(start: *mut u8, len: usize) -> Result<(), getrandom::Error> {
    // SAFETY: the bytes may be written, and are a slice only once they have been.
    let bytes = unsafe {
        start.write_bytes(0, len);
        std::slice::from_raw_parts_mut(start, len)
    };
    crate::system::fill_random(bytes);
    Ok(())
}

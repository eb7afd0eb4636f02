//! A backend for `getrandom`, which has no source of randomness in a guest. `waspnest build` selects this backend with
//! `--cfg getrandom_backend="custom"`.

/// # Safety
///
/// `start` is valid for writes of `len` bytes.
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(start: *mut u8, len: usize) -> Result<(), getrandom::Error> {
    // SAFETY: the bytes are valid for writes, and become a slice only after they are initialized.
    let bytes = unsafe {
        start.write_bytes(0, len);
        std::slice::from_raw_parts_mut(start, len)
    };
    crate::system::fill_random(bytes);
    Ok(())
}

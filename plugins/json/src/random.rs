//! The validator's hash maps want a random seed, and `getrandom` knows no source on this target.

/// # Safety
/// `destination` is valid for `length` bytes.
#[unsafe(no_mangle)]
unsafe extern "Rust" fn __getrandom_v03_custom(destination: *mut u8, length: usize) -> Result<(), getrandom::Error> {
    let bytes = wasip2::random::random::get_random_bytes(length as u64);
    // SAFETY: the caller vouches for `destination`, and at most `length` bytes are written.
    unsafe { destination.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len().min(length)) };
    Ok(())
}

//! Keeps the agent's resident memory close to what it uses.

/// Gives the free pages of the heap back to the system. By itself, glibc returns only those at the heap's end,
/// so that one small allocation keeps the buffers of every trace before it resident.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code, reason = "neither nix nor rustix has the call")]
pub fn return_freed_memory() {
    // SAFETY: the call takes no pointer, and locks each arena while it works on it.
    unsafe { libc::malloc_trim(0) };
}

/// Other C libraries have no such call.
#[cfg(not(target_env = "gnu"))]
pub fn return_freed_memory() {}

//! Keeps a process that runs for months from spreading over more and more memory.

/// glibc gives each thread a heap of its own, and none can use the others' gaps. Our threads mostly wait, so
/// they lose nothing by sharing one. Call this before the first is started.
#[allow(unsafe_code, reason = "MALLOC_ARENA_MAX would be inherited by slurmd, and so by jobs")]
pub fn use_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers, and glibc does the locking.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}

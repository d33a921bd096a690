// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! What the polling thread asks of the host's scheduler.

/// The shortest time slice that Linux grants, in nanoseconds.
const SLICE: u64 = 100_000;

/// Makes the calling thread's naps end on time, and lets it take the core from a busy vCPU.
///
/// Neither needs privilege. A kernel that ignores or refuses them only makes the model slower.
pub(super) fn ask_for_prompt_wakeups() {
    // SAFETY: This option takes a number and touches no memory.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) };

    // SAFETY: The call takes numbers and touches no memory. For the calling thread it cannot fail.
    let nice = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: nice,
        sched_priority: 0,
        sched_runtime: SLICE,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: The kernel reads `size` bytes of `attributes`, which is that large and outlives the call.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Tunes the host's scheduler for the polling thread.

/// The shortest time slice that Linux grants, in nanoseconds.
const SLICE: u64 = 100_000;

/// Asks for minimal timer slack and a short time slice, so that the calling thread wakes on time
/// and can preempt a busy vCPU.
///
/// Neither needs privilege. A kernel that ignores or refuses them only makes the model slower.
pub(super) fn reduce_wakeup_latency() {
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
    // SAFETY: The kernel reads `size` bytes of `attributes`, which is that large and outlives the
    // call.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

/// Returns the CPU time that the calling thread has used, in nanoseconds.
pub(super) fn cpu_time() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: The kernel writes only `time`, which outlives the call.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

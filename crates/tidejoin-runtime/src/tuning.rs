//! What a job that owns its process asks of Linux. Each request is a hint, which may be refused.

use crate::job::Job;

/// Must be called before the job's threads start, since they inherit the policy.
#[expect(unsafe_code)]
pub(crate) fn tune_process(job: &Job) {
    if job.is_endless() {
        // Huge pages speed a batch up, but the first touch of each stalls a live job for milliseconds.
        // SAFETY: This option takes no pointer.
        unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1_usize, 0_usize, 0_usize, 0_usize) };
    } else if job.shape.processes > 1 && !job.graph.is_prompt() {
        // A network thread then waits for its turn on a busy core, and does not interrupt a worker for each message.
        // SAFETY: The parameters outlive the call, and all zeros is valid for them.
        unsafe {
            if libc::sched_getscheduler(0) == libc::SCHED_OTHER {
                libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed());
            }
        }
    }
}

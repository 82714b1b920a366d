//! Work for the processor whose cost a caller controls. It has a budget, and principals take turns at it.
//!
//! The turns belong to the process, as its cores do.

use std::num::NonZero;
use std::sync::LazyLock;

use tokio::sync::Semaphore;

use super::turns::Turns;
use crate::arm::ApiError;
use crate::arm::message::invalid;
use crate::schema::budget::Budget;

/// Less input than this is parsed sooner than it is handed to another thread.
const SMALL_INPUT: usize = 16 << 10;

static TURNS: LazyLock<Turns> = LazyLock::new(Turns::default);
/// At least two, so that one principal never has them all.
static THREADS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get).max(2)));

/// Runs `work`, which reads about `input_bytes` and reports anything else that it costs to [`crate::schema::budget`].
///
/// Small work is tried in place. If it proves not to be small, it is stopped and begun again on another thread, so it
/// must have no effect but its result.
pub async fn run<T: Send + 'static>(
    principal: &str,
    input_bytes: usize,
    work: impl Fn() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::coop::consume_budget().await;
    if input_bytes <= SMALL_INPUT
        && let Some(result) = Budget::BRIEF.run(&work)
    {
        return result;
    }
    // Only the first of a principal's jobs waits for a thread, so another's is behind one of them at most.
    let turn = TURNS.of(principal).lock_owned().await;
    let thread = THREADS.acquire().await.map_err(|_| ApiError::internal("No thread is left to work on."))?;
    let job = tokio::task::spawn_blocking(move || {
        // A caller that hangs up gets no new turn while its work still runs.
        let _held = (turn, thread);
        Budget::FULL.run(work)
    });
    let result = job.await.map_err(|_| ApiError::internal("The request could not be worked out."))?;
    result.ok_or_else(|| invalid("This is too costly to check against its schema. Make either smaller or simpler."))?
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::FutureExt;
    use parking_lot::Mutex;

    use super::*;

    #[tokio::test]
    async fn a_bystander_passes_the_queue_of_another_principal() {
        let (release, released) = std::sync::mpsc::channel::<()>();
        let released = Arc::new(Mutex::new(released));
        let mut queue = Vec::new();
        for _ in 0..200 {
            let released = released.clone();
            let job = run("abuser", usize::MAX, move || Ok(released.lock().recv().is_err()));
            let mut job = Box::pin(tokio::task::coop::unconstrained(job));
            assert!(job.as_mut().now_or_never().is_none());
            queue.push(job);
        }
        assert_eq!(run("bystander", usize::MAX, || Ok(7)).await.ok(), Some(7));
        drop(release);
    }
}

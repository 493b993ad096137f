//! `acquire` on tokio's timer.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use super::{AcquireStep, Acquisition, Call, SharedLimiter};
use crate::decision::Decision;
use crate::error::Result;

type Stepping = Pin<Box<dyn Future<Output = (Acquisition, Result<AcquireStep>)> + Send>>;

/// A wait that, if dropped on a remote store, finishes its step and refunds its charge in a
/// task of its own.
#[derive(Default)]
struct Waiting {
    resting: Option<Acquisition>,
    stepping: Option<Stepping>,
    is_remote: bool,
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let (mut resting, stepping) = (self.resting.take(), self.stepping.take());
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        if self.is_remote && (resting.is_some() || stepping.is_some()) {
            runtime.spawn(async move {
                if let Some(stepping) = stepping {
                    let (acquisition, step) = stepping.await;
                    let acquisition = resting.insert(acquisition);
                    if let Ok(AcquireStep::Done(decision)) = step {
                        acquisition.take_back(decision);
                    }
                }
                Some(resting?.abandon_async().await)
            });
        }
    }
}

impl SharedLimiter {
    /// [`acquire_with`](Self::acquire_with) on tokio's timer. Dropping the future spends nothing.
    pub async fn acquire_async(
        &self,
        key: impl AsRef<[u8]>,
        call: Call<'_>,
        timeout: Option<Duration>,
    ) -> Result<Decision> {
        let mut acquisition = self.acquisition(key, call, timeout);
        let mut waiting = Waiting::default();
        waiting.is_remote = self.is_remote();
        loop {
            let stepping = waiting.stepping.insert(Box::pin(async move {
                let step = acquisition.step_async(None).await;
                (acquisition, step)
            }));
            let (stepped, step) = stepping.await;
            waiting.stepping = None;
            match step? {
                AcquireStep::Done(decision) => return Ok(decision),
                AcquireStep::Sleep(duration) => {
                    waiting.resting = Some(stepped);
                    tokio::time::sleep(duration).await;
                    acquisition = waiting.resting.take().expect("it was put there above");
                }
                AcquireStep::Queue(timeout) => {
                    let turn = poll_fn(|context| stepped.poll_turn(context.waker()));
                    // At its turn or at the timeout alike, the next step decides.
                    let _ = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), turn).await;
                    acquisition = stepped;
                }
            }
        }
    }
}

//! Sends a key's backlog to the server: ahead of a step in the same call, or else on its own.

use std::sync::Arc;

use smallvec::smallvec;

use super::client::{Deadline, Keys};
use super::encode::{StepTime, encode_decide};
use super::executor::OperationExecutor;
use super::sequence::SequenceEncoder;
use crate::store::backlog::Batch;
use crate::store::failover::read_time;
use crate::store::operation::{Failure, LimitCheck, Mode};

impl OperationExecutor<'_> {
    /// Calls the script with the backlog of each of `checks`, and then the items that `write` adds.
    ///
    /// It fails at once for a key whose last replay failed, until [`replay`](Self::replay) succeeds.
    pub async fn call_with_backlog(
        &self,
        checks: &[LimitCheck<'_>],
        keys: &Keys,
        write: impl Fn(&mut SequenceEncoder, StepTime),
    ) -> Result<Vec<u8>, Failure> {
        let mut batches = Vec::new();
        for (index, check) in checks.iter().enumerate() {
            let backlog = &check.handle.namespace.backlog;
            if backlog.check_key(check.key).map_err(Failure::Unreached)? {
                batches.push((index, self.seal_backlog(check)));
            }
        }
        self.send_batches(checks, keys, &batches, write).await
    }

    pub async fn replay(&self, check: &LimitCheck<'_>) -> Result<(), Failure> {
        let keys: Keys = smallvec![self.format_key(check.handle, check.key)];
        let checks = &[*check];
        // The open batch keeps merging changes for as long as this probe fails. Its reply also gives
        // the clock skew, which sealing needs.
        let (requested_at, encode) = (self.read_host_clock(), |time| {
            encode_decide(time, Mode::Peek, checks, false)
        });
        let payload = self.call_script(&keys, encode).await?;
        self.decode_reply(&payload, checks, &keys, requested_at)?;
        let batches = [(0, self.seal_backlog(check))];
        let executor = Self {
            deadline: Deadline::after(self.deadline.timeout),
            ..*self
        };
        let result = executor.send_batches(checks, &keys, &batches, |_, _| {});
        result.await.map(drop)
    }

    fn seal_backlog(&self, check: &LimitCheck) -> Vec<Arc<Batch>> {
        let now = read_time(self.store, None).now;
        (check.handle.namespace.backlog).seal(check.key, now, self.skew.get())
    }

    /// `batches` holds indexes in `checks`, each with that key's batches.
    async fn send_batches(
        &self,
        checks: &[LimitCheck<'_>],
        keys: &Keys,
        batches: &[(usize, Vec<Arc<Batch>>)],
        write: impl Fn(&mut SequenceEncoder, StepTime),
    ) -> Result<Vec<u8>, Failure> {
        let encode = |time| {
            let mut sequence = SequenceEncoder::new(time, keys.len());
            for (index, batches) in batches {
                (batches.iter()).for_each(|batch| sequence.write_batch(*index, batch));
            }
            write(&mut sequence, time);
            sequence.into_bytes()
        };
        let result = self.call_script(keys, encode).await;
        for (index, batches) in batches {
            let (backlog, key) = (&checks[*index].handle.namespace.backlog, checks[*index].key);
            match &result {
                Ok(_) => {
                    self.shared.denial_cache.invalidate(&keys[*index]);
                    backlog.acknowledge(key, batches);
                }
                Err(Failure::Outage(error) | Failure::Unreached(error)) => {
                    backlog.set_outage(key, error);
                }
                Err(_) => {}
            }
        }
        result
    }
}

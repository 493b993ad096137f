//! Keeps a ban from starting on usage that is unconfirmed, or that only `max_waiting` denies.
//!
//! Under `count_when`, a key's count includes requests that may still be refunded, in any worker.
//! So the requests that did count are also charged to a second key, and a denial starts a ban only
//! if that key is over the limit too.

use std::sync::Arc;

use super::key::StoredKey;
use super::limit::Limit;
use super::limit_check::LimitChecks;
use crate::error::Error;
use crate::store::{IoMode, LimitCheck, Mode, Store};
use crate::time::Micros;

/// The key that holds the confirmed usage of `key`.
pub(super) fn format_confirmed_key(key: &[u8]) -> StoredKey {
    let mut confirmed_key = StoredKey::from_slice(b"confirmed:");
    confirmed_key.extend_from_slice(key);
    confirmed_key
}

/// Removes the `ban` from each of `checks` that confirmed usage under its own rule would not deny.
pub(super) async fn suppress_unconfirmed_bans(
    (store, io_mode): (&Store, IoMode),
    limits: &[Arc<Limit>],
    checks: &mut LimitChecks,
    now: Option<Micros>,
) -> Result<(), Error> {
    for owned in checks
        .0
        .iter_mut()
        .filter(|it| it.has_conditional_ban(limits))
    {
        let check = owned.as_check(limits);
        let confirmed_key = format_confirmed_key(check.key);
        let check = LimitCheck {
            rule: owned.uncapped_rule(limits),
            key: match owned.tracks_confirmed_usage(limits) {
                true => &confirmed_key,
                false => check.key,
            },
            ..check
        };
        let peeked = store
            .decide_with(io_mode, Mode::Peek, &[check], now)
            .await?;
        if peeked[0].is_allowed() || peeked[0].is_unavailable() {
            owned.suppress_ban(limits);
        }
    }
    Ok(())
}

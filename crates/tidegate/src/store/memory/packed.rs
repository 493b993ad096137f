//! A call on a packed slot, inlined into its caller so that the values of the decision that the
//! caller does not read are never computed.

use std::sync::atomic::Ordering::Relaxed;

use super::Memory;
use super::locked::Location;
use super::slot::{Slot, Time};
use crate::decision::Decision;
use crate::store::arity::InRegisters;
use crate::store::local;
use crate::store::operation::{LimitCheck, Mode};
use crate::store::record::{Scalar, Writer};
use crate::store::single_state::SingleCall;
use crate::time::Micros;

impl Memory {
    /// [`local::decide`] for one key that has only the state of its limit's default algorithm, and
    /// whose state keeps its size. `None`, with nothing changed, for any other call.
    // An unoptimised build would copy it whole into every caller.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_decide_packed(
        &self,
        mode: Mode,
        check: &LimitCheck,
        now_override: Option<Micros>,
    ) -> Option<Decision> {
        let [quota] = check.rule.quotas() else {
            return None;
        };
        if quota.id != check.handle.namespace.default_spec_id {
            return None;
        }
        let checks = std::slice::from_ref(check);
        let (keys, locations, time) = local::locate::<InRegisters, _>(self, checks, now_override);
        let Location {
            table,
            key,
            shard: shard_index,
        } = locations[0];
        table.sweep_if_due(time.now);
        let mut shard = table.lock(shard_index);
        let call = SingleCall {
            mode,
            checks,
            quota,
            now: time.now,
            generation: table.base_generation.load(Relaxed),
        };
        let (mut new_expiry, mut new_value) = (Time::new(0), 0);
        let (mut decisions, _) = 'evaluate: {
            let (expiry, value) = match shard.get_mut(key) {
                Some(Slot::Packed { expiry, value }) => (expiry, value),
                Some(Slot::Record(block)) => {
                    break 'evaluate call.evaluate_narrow_ring(
                        call.find_only_field(block.get_words())?,
                        Writer(None),
                    )?;
                }
                None if table.can_add_packed(shard_index) => (&mut new_expiry, &mut new_value),
                None => return None,
            };
            call.evaluate_scalar(
                Scalar::new(expiry.get(), *value),
                #[inline(always)]
                |scalar| {
                    if scalar.has_single_value() {
                        (*expiry, *value) = (Time::new(scalar.expiry), scalar.values[0]);
                    }
                    scalar.has_single_value()
                },
            )?
        };
        if new_value != 0 {
            table.put(
                &mut shard,
                key,
                Slot::Packed {
                    expiry: new_expiry,
                    value: new_value,
                },
            );
        }
        local::count_decisions(
            mode,
            checks,
            &decisions,
            #[inline(always)]
            |_, event| {
                table
                    .counters
                    .own(shard_index)
                    .count(event, key.hash, check.key);
            },
        );
        drop(shard);
        local::set_owners(&mut decisions, &keys);
        local::log_denials(mode, checks, &decisions, time);
        Some(decisions.into_item())
    }
}

//! Encodes a decision's reservation as doubles, for a binding that stores it outside Rust.

use crate::algorithm::{ChargePosition, RuleStatus};
use crate::decision::{Decision, Delivery, ReservationHeader};
use crate::rule::{MAX_RULES, Rule};

/// A double holds 53 bits exactly, so a wider integer is split into chunks of this width.
const CHUNK_BITS: u32 = 48;

#[inline]
fn split(value: u128, chunk_count: u32, put: &mut impl FnMut(f64)) {
    for chunk in 0..chunk_count {
        put(((value >> (chunk * CHUNK_BITS)) as i64 & ((1 << CHUNK_BITS) - 1)) as f64);
    }
}

fn join(chunk_count: u32, values: &mut impl Iterator<Item = f64>) -> Option<u128> {
    (0..chunk_count).try_fold(0, |value, chunk| {
        Some(value | (values.next()? as u128) << (chunk * CHUNK_BITS))
    })
}

fn read_position(values: &mut impl Iterator<Item = f64>) -> Option<ChargePosition> {
    Some(ChargePosition {
        at: join(2, values)? as u64,
        level: join(3, values)?,
        refunded: join(2, values)? as u64,
    })
}

fn read_charge(values: &mut impl Iterator<Item = f64>) -> Option<ReservationHeader> {
    let (owner, cost) = (join(2, values)? as u64, values.next()? as u64);
    let packed_fields = values.next()? as u64;
    Some(ReservationHeader {
        owner,
        cost,
        fallbacks: packed_fields as u8,
        delivery: [Delivery::Stored, Delivery::Deferred, Delivery::Unknown]
            .into_iter()
            .nth(usize::from((packed_fields >> 8) as u8))?,
        generation: (packed_fields >> 16) as u32,
    })
}

/// Calls `put` with each value that [`read_reservation`] needs: none if `decision` cannot be
/// settled. The caller must ensure that the values are used at most once.
#[inline]
pub fn write_reservation(decision: &Decision, mut put: impl FnMut(f64)) {
    let Some(reservation) = &decision.charge else {
        return;
    };
    split(reservation.owner.into(), 2, &mut put);
    put(reservation.cost as f64);
    let (generation, delivery) = (
        u64::from(reservation.generation),
        reservation.delivery as u64,
    );
    put((generation << 16 | delivery << 8 | u64::from(reservation.fallbacks)) as f64);
    for position in decision.positions() {
        split(position.at.into(), 2, &mut put);
        split(position.level, 3, &mut put);
        split(position.refunded.into(), 2, &mut put);
    }
}

/// Rebuilds a decision that is valid only for settling. `rule` is the call's own rule, if it had one.
pub fn read_reservation(
    is_allowed: bool,
    rule_count: usize,
    rule: Option<&Rule>,
    mut values: impl Iterator<Item = f64>,
) -> Decision {
    let status = RuleStatus {
        retry_after: (!is_allowed).into(),
        ..RuleStatus::default()
    };
    let charge = read_charge(&mut values);
    let part = |_| (status, read_position(&mut values).unwrap_or_default());
    let mut decision = Decision::of(rule_count.clamp(1, MAX_RULES), charge, part);
    decision.keep_plan(rule);
    decision
}

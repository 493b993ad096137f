//! Encodes one step as the argument that `lua/main.lua` and `lua/parse.lua` read.

use std::io::Write;

use crate::algorithm::{ChargePosition, MAX_DRAIN};
use crate::clock;
use crate::decision::Reservation;
use crate::rule::{AlgorithmSpec, Quota, Rate, Rule};
use crate::store::backlog::{Change, ReplayStep};
use crate::store::operation::{LimitCheck, Mode};
use crate::time::{DAY, HOUR, Micros};

/// Exceeds every count and level, so that a forced charge always fits.
const UNBOUNDED_HEADROOM: f64 = (1u64 << 52) as f64;

/// The clock that a step uses.
#[derive(Clone, Copy)]
pub(super) enum StepTime {
    /// The server's clock; the value is this host's estimate of it.
    Server(Micros),
    /// This host's wall clock.
    Client(Micros),
    /// A caller's `now`, which may advance at any rate.
    Override(Micros),
}

#[derive(Clone, Copy)]
#[repr(u8)]
enum Action {
    Decide = b'd',
    Force = b'f',
    Refund = b'r',
    Reset = b'x',
    Clear = b'c',
    Ban = b'b',
    Sequence = b'm',
}

#[derive(Clone, Copy, PartialEq)]
enum ChargeKind {
    Checked,
    Forced,
    /// Forced, and counted at its own time even if the state has later charges.
    Replayed,
}

/// With `is_vetoed`, another step has denied the call: nothing is charged, but bans start.
pub(super) fn encode_decide(
    time: StepTime,
    mode: Mode,
    checks: &[LimitCheck],
    is_vetoed: bool,
) -> Vec<u8> {
    let mut encoder = StepEncoder::new(Action::Decide, time, checks.len());
    for check in checks {
        let is_charged = mode != Mode::Peek && check.cost > 0 && !is_vetoed;
        let ban = if mode == Mode::Hit {
            check.handle.ban
        } else {
            0
        };
        let quotas = check.rule.quotas();
        for (index, quota) in quotas.iter().enumerate() {
            encoder.write_check_fields(
                check.handle.shadow,
                is_charged,
                ban,
                index + 1 == quotas.len(),
            );
            encoder.write_charge(quota, time, check.cost, ChargeKind::Checked);
        }
    }
    encoder.step
}

/// Adjusts the charge of `reservation` to `check.cost`, which must differ from its cost.
pub(super) fn encode_settle(
    time: StepTime,
    check: &LimitCheck,
    reservation: &Reservation,
) -> Vec<u8> {
    encode_adjustment(
        time,
        check.rule,
        reservation,
        check.cost,
        ChargeKind::Forced,
    )
}

/// `is_override` is whether the time of `step` is a caller's own.
pub(super) fn encode_replay(step: &ReplayStep, is_override: bool) -> Vec<u8> {
    let time = match is_override {
        true => StepTime::Override(step.at),
        false => StepTime::Client(step.at),
    };
    match &step.change {
        Change::Settle {
            rule,
            reservation,
            cost,
        } => encode_adjustment(time, rule, reservation, *cost, ChargeKind::Replayed),
        Change::Ban { end } => {
            let mut encoder = StepEncoder::new(Action::Ban, time, 1);
            encoder.write_number(*end);
            encoder.step
        }
    }
}

fn encode_adjustment(
    time: StepTime,
    rule: &Rule,
    reservation: &Reservation,
    cost: u64,
    debt_kind: ChargeKind,
) -> Vec<u8> {
    let (quotas, amount) = (rule.quotas(), cost.abs_diff(reservation.cost));
    if cost > reservation.cost {
        let mut encoder = StepEncoder::new(Action::Force, time, 1);
        for (index, quota) in quotas.iter().enumerate() {
            encoder.write_check_fields(false, true, 0, index + 1 == quotas.len());
            encoder.write_charge(quota, time, amount, debt_kind);
        }
        return encoder.step;
    }
    let mut encoder = StepEncoder::new(Action::Refund, time, 1);
    encoder.write_number(reservation.generation.into());
    for (quota, position) in quotas.iter().zip(&reservation.positions) {
        encoder.write_refund(quota, amount, reservation.cost, position);
    }
    encoder.step
}

/// Lifts the ban and deletes the states of `rule`, or all states if it is `None`. The key gets a
/// new generation, which no earlier reservation has.
pub(super) fn encode_reset(rule: Option<&Rule>) -> Vec<u8> {
    let quotas = rule.map_or(&[][..], Rule::quotas);
    // At time 0 no other state has expired, so nothing else changes.
    let mut encoder = StepEncoder::new(Action::Reset, StepTime::Client(0), 1);
    // Not `fastrand`, whose sequence a forked child would repeat.
    let generation = ahash::RandomState::new().hash_one(clock::now().wall) as u32;
    encoder.write_number(generation.max(1).into());
    quotas
        .iter()
        .for_each(|quota| encoder.write_quota(quota, &[]));
    encoder.step
}

/// Deletes the key's hash.
pub(super) fn encode_clear() -> Vec<u8> {
    StepEncoder::new(Action::Clear, StepTime::Client(0), 1).step
}

pub(super) fn encode_sequence_header(time: StepTime, key_count: usize) -> Vec<u8> {
    StepEncoder::new(Action::Sequence, time, key_count).step
}

/// Builds the script argument for one step.
struct StepEncoder {
    step: Vec<u8>,
}

impl StepEncoder {
    fn new(action: Action, time: StepTime, check_count: usize) -> Self {
        let mut step = Vec::with_capacity(128);
        step.extend([action as u8, matches!(time, StepTime::Override(_)).into()]);
        step.extend(f64::to_le_bytes(match time {
            StepTime::Server(_) => -1.0,
            StepTime::Client(now) | StepTime::Override(now) => now as f64,
        }));
        step.extend((check_count as u32).to_le_bytes());
        Self { step }
    }

    fn write_number(&mut self, number: u64) {
        self.step.extend((number as f64).to_le_bytes());
    }

    /// Precedes every charge, so that the script parses a quota with one `unpack`.
    fn write_check_fields(
        &mut self,
        is_shadow: bool,
        is_charged: bool,
        ban: Micros,
        ends_check: bool,
    ) {
        self.step.extend([u8::from(is_shadow), is_charged.into()]);
        self.write_number(ban);
        self.step.push(ends_check.into());
    }

    fn write_charge(&mut self, quota: &Quota, time: StepTime, cost: u64, kind: ChargeKind) {
        let (limit, is_forced) = (quota.limit as f64, kind != ChargeKind::Checked);
        let headroom = if is_forced {
            UNBOUNDED_HEADROOM
        } else {
            limit - cost as f64
        };
        let parameters: [f64; 6] = match &quota.spec {
            &(AlgorithmSpec::Fixed(window)
            | AlgorithmSpec::Counter(window)
            | AlgorithmSpec::Log(window)) => [
                headroom,
                cost as f64,
                window as f64,
                quota.slice as f64,
                limit,
                f64::from(kind == ChargeKind::Replayed),
            ],
            AlgorithmSpec::Calendar(calendar) => {
                let (StepTime::Server(now) | StepTime::Client(now) | StepTime::Override(now)) =
                    time;
                let from = now.saturating_sub(HOUR + now % HOUR);
                let first = calendar.end_of_period(from);
                let second = calendar.end_of_period(first);
                [
                    headroom,
                    cost as f64,
                    0.0,
                    from as f64,
                    first as f64,
                    second as f64,
                ]
            }
            &(AlgorithmSpec::Tokens(rate) | AlgorithmSpec::Queue(rate)) => {
                let (headroom, headroom_remainder) = match quota.limit.checked_sub(cost) {
                    Some(headroom) if !is_forced => split_level(rate, rate.level_of(headroom)),
                    _ => (headroom, 0.0),
                };
                let (cost, cost_remainder) = split_level(rate, rate.level_of(cost));
                [
                    headroom,
                    headroom_remainder,
                    cost,
                    cost_remainder,
                    rate.count as f64,
                    MAX_DRAIN as f64,
                ]
            }
        };
        self.write_quota(quota, &parameters);
    }

    fn write_refund(
        &mut self,
        quota: &Quota,
        amount: u64,
        charged: u64,
        position: &ChargePosition,
    ) {
        let at = position.at as f64;
        match quota.spec {
            AlgorithmSpec::Tokens(rate) | AlgorithmSpec::Queue(rate) => {
                let (amount, amount_remainder) = split_level(rate, rate.level_of(amount));
                let (charged, charged_remainder) = split_level(rate, rate.level_of(charged));
                let (level, level_remainder) = split_level(rate, position.level);
                let (count, is_queue) = (rate.count as f64, f64::from(quota.is_queue()));
                let refunded = position.refunded as f64;
                let parameters = [
                    amount,
                    amount_remainder,
                    charged,
                    charged_remainder,
                    count,
                    is_queue,
                    at,
                    level,
                    level_remainder,
                    refunded,
                ];
                self.write_quota(quota, &parameters);
            }
            _ => self.write_quota(
                quota,
                &[amount as f64, at, quota.window() as f64, quota.slice as f64],
            ),
        }
    }

    /// The state's name is part of the stored format. It excludes the limit.
    fn write_quota(&mut self, quota: &Quota, parameters: &[f64]) {
        let step = &mut self.step;
        let length_index = step.len();
        step.push(0);
        // Writing to a vector cannot fail.
        let _ = match &quota.spec {
            AlgorithmSpec::Fixed(window) => write!(step, "f{window}"),
            AlgorithmSpec::Calendar(calendar) => write!(
                step,
                "c{}@{}",
                calendar.period() / DAY,
                calendar.zone_name()
            ),
            AlgorithmSpec::Counter(window) => write!(step, "s{window}"),
            AlgorithmSpec::Log(window) => write!(step, "l{window}"),
            AlgorithmSpec::Tokens(rate) => write!(step, "t{}/{}", rate.count, rate.period),
            AlgorithmSpec::Queue(rate) => write!(step, "q{}/{}", rate.count, rate.period),
        };
        step[length_index] = (step.len() - length_index - 1) as u8;
        // The first letter of the name selects the algorithm.
        step.push(step[length_index + 1]);
        step.push(size_of_val(parameters) as u8);
        parameters
            .iter()
            .for_each(|parameter| step.extend(parameter.to_le_bytes()));
    }
}

/// Splits `level` into its drain time in whole microseconds and a remainder. Both fit a double.
fn split_level(rate: Rate, level: u128) -> (f64, f64) {
    let (level, count) = (
        level.min(rate.drained_in(MAX_DRAIN)),
        u128::from(rate.count),
    );
    ((level / count) as u64 as f64, (level % count) as u64 as f64)
}

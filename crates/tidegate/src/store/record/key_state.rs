//! A [`Record`] as the evaluator's [`KeyState`], and conversion to and from a plain [`State`].

use super::codec::Codec;
use super::field::{self, Field, Scalar, Words};
use super::journal::Writer;
use super::ring::{Ring, RingLayout};
use super::{BAN, Record};
use crate::algorithm::{
    Algorithm, ChargePosition, Entries, Entry, Log, Refund, RuleStatus, SlidingLog, State,
    with_algorithm,
};
use crate::rule::{AlgorithmSpec, Quota};
use crate::store::evaluate::KeyState;
use crate::time::{Micros, Now};

/// Evaluates `$body` on the state of `$quota` in `$record`, with `$now` on the algorithm's clock.
/// `$save` is a closure that writes the state back, or returns false if it has outgrown its field.
macro_rules! with_state {
    ($record:expr, $quota:expr, $time:expr, |$algorithm:ident, $state:ident, $now:ident| $body:expr, ring: $on_ring:expr, scalar: $on_scalar:expr) => {{
        let field = $record.find_field($quota.id);
        match (
            &$quota.spec,
            field.and_then(|field| Some((field, field.get_ring_layout()?))),
        ) {
            (&AlgorithmSpec::Log(window), Some((field, layout))) => {
                let slice = $quota.slice;
                let ($algorithm, $now) = (SlidingLog { window, slice }, $time.monotonic);
                let $state = &mut Ring::open(field, layout, window, $record.get_writer());
                ($body, $on_ring(&$state.entries, window))
            }
            _ => with_algorithm!($quota, $time, |$algorithm, $now| {
                let $state =
                    &mut $algorithm.decode(field.map(Field::read_scalar).unwrap_or_default());
                ($body, $on_scalar($algorithm.encode($state), field))
            }),
        }
    }};
}

/// Evaluates `$body` on the state of `$quota`, which it does not change.
macro_rules! read_state {
    ($record:expr, $quota:expr, $time:expr, |$algorithm:ident, $state:ident, $now:ident| $body:expr) => {
        with_state!($record, $quota, $time, |$algorithm, $state, $now| $body, ring: |_, _| (), scalar: |_, _| ()).0
    };
}

/// Evaluates `$body` on the state of `$quota`, and writes the state back. `None`, with nothing
/// changed, if a log has outgrown its field.
macro_rules! update_state {
    ($record:expr, $quota:expr, $time:expr, |$algorithm:ident, $state:ident, $now:ident| $body:expr) => {{
        let writer = $record.get_writer();
        let (output, write) = with_state!($record, $quota, $time, |$algorithm, $state, $now| $body,
            ring: |ring: &Ring, window| if ring.try_save(window) { Write::Done } else { Write::Outgrown },
            scalar: |scalar, field| Write::try_scalar(scalar, field, writer));
        $record.is_modified = true;
        match write {
            Write::Done => Some(output),
            Write::NewField(scalar) => {
                $record.replace_scalar($quota.id, &scalar, $time);
                Some(output)
            }
            Write::Outgrown => None,
        }
    }};
}

/// What is left to do after an attempt to write a state in place.
enum Write {
    Done,
    NewField(Scalar),
    Outgrown,
}

impl Write {
    #[inline(always)]
    fn try_scalar(scalar: Option<Scalar>, field: Option<Field>, writer: Writer) -> Self {
        match (scalar, field) {
            (Some(scalar), Some(field)) if field.try_write_scalar(&scalar, writer) => Self::Done,
            (Some(scalar), _) => Self::NewField(scalar),
            (None, _) => Self::Outgrown,
        }
    }
}

impl KeyState for Record<'_> {
    #[inline(always)]
    fn get_ban_end(&self) -> Micros {
        self.ban_end
    }

    fn set_ban_end(&mut self, end: Micros) {
        self.ban_end = end;
        self.put_metadata(BAN, end, 0);
    }

    #[inline(always)]
    fn is_approximate(&self, now: Now) -> bool {
        now.monotonic < self.approximate_until
    }

    #[inline(always)]
    fn get_generation(&self) -> u32 {
        self.generation
    }

    #[inline]
    fn get_retry_after(&self, quota: &Quota, now: Now, cost: u64) -> Micros {
        read_state!(self, quota, now, |algorithm, state, now| algorithm
            .retry_after(state, now, quota.limit, cost))
    }

    #[inline]
    fn peek(&self, quota: &Quota, now: Now, cost: u64) -> RuleStatus {
        read_state!(self, quota, now, |algorithm, state, now| algorithm.peek(
            state,
            now,
            quota.limit,
            cost
        ))
    }

    #[inline]
    fn charge(&mut self, quota: &Quota, now: Now, cost: u64) -> (RuleStatus, ChargePosition) {
        let charged = update_state!(self, quota, now, |algorithm, state, now| algorithm.admit(
            state,
            now,
            quota.limit,
            cost
        ));
        // A bucket's level carries an error forward until it has drained.
        if self.is_approximate(now)
            && matches!(
                quota.spec,
                AlgorithmSpec::Tokens(_) | AlgorithmSpec::Queue(_)
            )
        {
            self.mark_approximate(now);
        }
        charged.unwrap_or_else(|| self.charge_outgrown_log(quota, now, cost))
    }

    fn refund(&mut self, quota: &Quota, now: Now, refund: &Refund) {
        if self.find_field(quota.id).is_some() {
            // A refund adds no entry and no cost, so it cannot outgrow a log.
            let _ = update_state!(self, quota, now, |algorithm, state, now| algorithm
                .refund(state, now, refund));
        }
    }
}

impl Record<'_> {
    /// A copy of the state of `quota`.
    pub fn get_state(&self, quota: &Quota) -> State {
        read_state!(self, quota, Now::fixed(0), |_algorithm, state, _now| {
            State::from(&*state)
        })
    }

    /// Replaces the state of `quota`, which `state` must be of.
    pub fn set_state(&mut self, quota: &Quota, state: State, now: Now) {
        use crate::algorithm::{Bucket, FixedWindow, SlidingCounter};
        let scalar = match (&quota.spec, state) {
            (_, State::Count(count)) => FixedWindow::Aligned(0).encode(&count),
            (&AlgorithmSpec::Counter(window), State::Counts(counts)) => {
                SlidingCounter { window }.encode(&counts)
            }
            (&(AlgorithmSpec::Tokens(rate) | AlgorithmSpec::Queue(rate)), State::Level(level)) => {
                Bucket {
                    rate,
                    queues: false,
                }
                .encode(&level)
            }
            (_, State::Log(log)) => return self.set_log(quota, log, now),
            _ => unreachable!("a state belongs to its own algorithm"),
        };
        self.put_scalar(quota.id, &scalar.unwrap_or_default(), now);
    }

    #[cold]
    fn charge_outgrown_log(
        &mut self,
        quota: &Quota,
        now: Now,
        cost: u64,
    ) -> (RuleStatus, ChargePosition) {
        let mut state = self.get_state(quota);
        let charged = state.charge(quota, now, cost);
        self.set_state(quota, state, now);
        charged
    }

    /// Where the record may not grow enough, entries are merged into later ones, so they count for
    /// longer than they should and never for less.
    fn set_log(&mut self, quota: &Quota, mut log: Log, now: Now) {
        let (window, exact_count) = (quota.window(), log.entries.len());
        let max_words = self.get_max_field_words(quota.id);
        while log.entries.len() > RingLayout::get_entry_limit(&log, window, max_words) {
            let mut following = log.entries.len();
            log.entries.retain(|_| {
                following -= 1;
                following.is_multiple_of(2)
            });
        }
        let rebase = |entry: &Entry| entry.total.wrapping_sub(log.dropped);
        if log.entries.len() > 1 {
            let mut layout = RingLayout::fit(&log, window);
            layout.capacity =
                choose_capacity(quota, log.entries.len()).min(layout.get_max_capacity(max_words));
            let mut words = Words::new();
            field::append_ring(&mut words, quota.id, layout);
            let field = Field::parse(&words).expect("the field was just built");
            let mut ring = Ring::open(field, layout, window, Writer(None)).entries;
            for entry in &log.entries {
                ring.append(Entry {
                    at: entry.at,
                    total: rebase(entry),
                });
            }
            ring.try_save(window);
            self.replace_field(quota.id, &words, now);
        } else {
            let scalar = log
                .entries
                .back()
                .map(|it| Scalar::new(it.at + window, rebase(it)));
            self.put_scalar(quota.id, &scalar.unwrap_or_default(), now);
        }
        if log.entries.len() < exact_count {
            self.mark_approximate(now);
        }
    }
}

impl RingLayout {
    /// The most entries like those of `log` that a field of `field_words` holds.
    fn get_entry_limit(log: &Log, window: Micros, field_words: usize) -> usize {
        if log.entries.is_empty() {
            return 1;
        }
        Self::fit(log, window).get_max_capacity(field_words).max(1)
    }
}

/// The capacity for a log that has reached `count` entries: it grows geometrically, but not past
/// what the hits that `quota` admits can fill.
fn choose_capacity(quota: &Quota, count: usize) -> usize {
    let grown = match count {
        0..=8 => 8,
        9..=32 => 32,
        _ => 2 * count,
    };
    let admissible = quota.limit.min(quota.window() / quota.slice + 2) as usize;
    if count <= admissible {
        grown.min(admissible)
    } else {
        grown
    }
}

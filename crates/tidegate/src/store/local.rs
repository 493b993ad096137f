//! The driver of the stores on this host: sweep, lock, choose each key's entry, evaluate, save,
//! count and log.
//!
//! No live count is ever dropped. When a [`KeyTable`] has no capacity for a new key, the key is
//! counted in an *overflow slot*, which it shares with other keys: that can deny early, but cannot
//! admit extra.

use super::arity::{Arity, Many, Single};
use super::evaluate::{self, Effect, KeyState};
use super::key::HashedKey;
use super::operation::{
    Action, Decisions, Failure, LimitCheck, Mode, Operation, Reply, is_admitted,
};
use super::record::{Record, Words};
use super::single_state::SingleCall;
use super::table::{CallTime, Entry, KeyTable, LockedKeys};
use crate::clock;
use crate::decision::{Decision, Degradation, Reservation};
use crate::metrics::Event;
use crate::time::{MINUTE, Micros, Now};
use crate::validate;

/// Executes any operation, without counting its decisions.
pub(super) fn execute(table: &impl KeyTable, operation: &Operation) -> Reply {
    let Operation { checks, now, .. } = *operation;
    match operation.action {
        Action::Decide(mode) => return decide::<Many>(table, mode, checks, now, false),
        Action::Settle(reservation) => settle(table, &checks[0], now, reservation)?,
        Action::Reset { handle, key, rule } => {
            let location =
                [table.locate(&handle.namespace, key, handle.namespace.hasher.hash(key))];
            let mut time = CallTime::resolve(table, now);
            let mut locked = table.lock::<Single>(&location, &mut time)?;
            let Some(mut record) = open_record(&locked, 0, time.now) else {
                return match open_overflow_slot(&locked, 0) {
                    Some(_) => Err(Failure::Full(0)),
                    None => Ok(Decisions::new()),
                };
            };
            record.reset(rule);
            let change = Change::take(0, Entry::Own, &mut record);
            drop(record);
            save_changes(&mut locked, &[change], None)?;
            locked.commit()?;
        }
        Action::Replay => {}
        Action::Clear(handle) => table.clear(&handle.namespace).map_err(Failure::Outage)?,
    }
    Ok(Decisions::new())
}

/// Decides on all `checks` atomically. Under `is_counted` it also counts and logs the decisions.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn decide<A: Arity>(
    table: &impl KeyTable,
    mode: Mode,
    checks: &[LimitCheck],
    now_override: Option<Micros>,
    is_counted: bool,
) -> Result<A::List<Decision>, Failure> {
    let is_single = A::IS_SINGLE && is_counted;
    if is_single && let Some(decision) = table.try_decide_inline(mode, &checks[0], now_override) {
        return Ok(A::from_item(decision));
    }
    let (keys, locations, mut time) = locate::<A, _>(table, checks, now_override);
    for location in locations.iter() {
        table.sweep_if_due(*location, time);
    }
    if is_single && let [quota] = checks[0].rule.quotas() {
        let mut locked = table.select::<A>(&locations);
        locked.lock(&mut time)?;
        let generation = locked.get_base_generation(0);
        let call = SingleCall {
            mode,
            checks,
            quota,
            now: time.now,
            generation,
        };
        if let Some((words, writer)) = locked.get_own_words(0)
            && let Some((mut decisions, is_modified)) = call.evaluate_record(words, writer)
        {
            if is_modified {
                locked
                    .save(0, Entry::Own, None, Some(time))
                    .map_err(|_| Failure::Full(0))?;
            }
            count_decisions(
                mode,
                checks,
                &decisions,
                #[inline(always)]
                |_, event| locked.count(0, checks[0].key, event),
            );
            locked.commit()?;
            set_owners(&mut decisions, &keys);
            log_denials(mode, checks, &decisions, time);
            return Ok(A::from_item(decisions.into_item()));
        }
    }
    decide_on_records::<A, _>(table, mode, checks, (&keys, &locations), time, is_counted)
}

/// [`decide`] for any number of keys in any form.
#[inline(never)]
fn decide_on_records<'a, A: Arity, T: KeyTable>(
    table: &'a T,
    mode: Mode,
    checks: &[LimitCheck],
    (keys, locations): (&[HashedKey], &[T::Location<'a>]),
    mut time: CallTime,
    is_counted: bool,
) -> Result<A::List<Decision>, Failure> {
    // Repeating the length lets the compiler drop the loops over a single check.
    let count = if A::IS_SINGLE { 1 } else { checks.len() };
    let (checks, keys, locations) = (&checks[..count], &keys[..count], &locations[..count]);
    let mut can_reclaim = true;
    let (mut decisions, has_overflowed) = loop {
        let mut locked = table.select::<A>(locations);
        locked.lock(&mut time)?;
        let mut opened = Opened::<A>::new(&locked, checks, time.now);
        if let Some(index) = opened.find_overflow().filter(|_| can_reclaim)
            && locked.is_reclaim_due(index, time.now)
        {
            drop(opened);
            drop(locked);
            table.reclaim(locations[index], time);
            can_reclaim = false;
            continue;
        }
        opened.refuse_shared_slots(&locked, checks)?;
        for (check, record) in checks.iter().zip(opened.records.iter()) {
            if record.exceeds_max_windows(check.rule, time.now) {
                refuse_new_window(mode, check, record, time.now)?;
            }
        }
        let mut decisions = evaluate::decide::<A>(mode, checks, &mut opened.records, time.now);
        let mut has_overflowed = false;
        for (decision, record) in decisions.iter_mut().zip(opened.records.iter()) {
            if record.is_approximate(time.now) {
                decision.degradation = Some(Degradation::Degraded);
                has_overflowed = mode != Mode::Peek;
            }
        }
        let changes = opened.into_changes();
        save_changes(&mut locked, &changes, Some(time))?;
        if is_counted {
            count_decisions(
                mode,
                checks,
                &decisions,
                #[inline(always)]
                |index, event| {
                    locked.count(index, checks[index].key, event);
                },
            );
        }
        for index in (0..checks.len()).filter(|it| has_overflowed && decisions[*it].is_degraded()) {
            locked.count(index, checks[index].key, Event::Overflow);
        }
        locked.commit()?;
        break (decisions, has_overflowed);
    };
    set_owners(&mut decisions, keys);
    if is_counted {
        log_denials(mode, checks, &decisions, time);
    }
    if has_overflowed {
        for (check, _) in checks
            .iter()
            .zip(decisions.iter())
            .filter(|it| it.1.is_degraded())
        {
            log_overflow(check);
        }
    }
    Ok(decisions)
}

/// Fails if `check` would be charged.
#[cold]
fn refuse_new_window(
    mode: Mode,
    check: &LimitCheck,
    record: &Record,
    now: Now,
) -> Result<(), Failure> {
    let (checks, records) = (std::slice::from_ref(check), std::slice::from_ref(record));
    match evaluate::plan::<Single>(mode, checks, records, now, false)[0] {
        Effect::Charge => Err(Failure::Fatal(validate::build_window_count_error())),
        _ => Ok(()),
    }
}

fn settle(
    table: &impl KeyTable,
    check: &LimitCheck,
    now_override: Option<Micros>,
    reservation: &Reservation,
) -> Result<(), Failure> {
    let checks = std::slice::from_ref(check);
    let (_, locations, mut time) = locate::<Single, _>(table, checks, now_override);
    let mut locked = table.select::<Single>(&locations);
    locked.lock(&mut time)?;
    let mut opened = Opened::<Single>::new(&locked, checks, time.now);
    evaluate::settle(check, &mut opened.records[0], time.now, reservation);
    let changes = opened.into_changes();
    save_changes(&mut locked, &changes, Some(time))?;
    locked.commit()
}

/// Hashes the keys and reads the clock.
#[inline(always)]
pub(super) fn locate<'a, A: Arity, T: KeyTable>(
    table: &'a T,
    checks: &[LimitCheck<'a>],
    now_override: Option<Micros>,
) -> (A::List<HashedKey>, A::List<T::Location<'a>>, CallTime) {
    let keys = A::build(
        checks.len(),
        #[inline(always)]
        |index| {
            let LimitCheck { handle, key, .. } = checks[index];
            handle.namespace.hasher.hash(key)
        },
    );
    let locations = A::build(
        checks.len(),
        #[inline(always)]
        |index| {
            let LimitCheck { handle, key, .. } = checks[index];
            table.locate(&handle.namespace, key, keys[index])
        },
    );
    (keys, locations, CallTime::resolve(table, now_override))
}

/// Binds each reservation to its limit and key.
#[inline(always)]
pub(super) fn set_owners(decisions: &mut [Decision], keys: &[HashedKey]) {
    for (decision, key) in decisions.iter_mut().zip(keys) {
        if let Some(charge) = &mut decision.charge {
            charge.owner = key.hash;
        }
    }
}

/// Calls `count` with the index and event of each check that increments a counter.
#[inline(always)]
pub(super) fn count_decisions(
    mode: Mode,
    checks: &[LimitCheck],
    decisions: &[Decision],
    mut count: impl FnMut(usize, Event),
) {
    let is_admitted = is_admitted(
        checks,
        #[inline(always)]
        |index| decisions[index].is_allowed(),
    );
    for (index, check) in checks.iter().enumerate() {
        if let Some(event) =
            mode.get_event(check.handle, decisions[index].is_allowed(), is_admitted)
        {
            count(index, event);
        }
    }
}

#[inline(always)]
pub(super) fn log_denials(
    mode: Mode,
    checks: &[LimitCheck],
    decisions: &[Decision],
    time: CallTime,
) {
    for (check, decision) in checks.iter().zip(decisions) {
        if mode == Mode::Hit && !decision.is_allowed() {
            let get_real_time = || if time.is_override { clock::now() } else { time.now }.monotonic;
            check.handle.log_denial(check.key, get_real_time);
        }
    }
}

#[cold]
fn log_overflow(check: &LimitCheck) {
    if check
        .handle
        .namespace
        .overflow_log
        .admits(clock::now().monotonic, MINUTE)
    {
        log::warn!(
            target: "tidegate",
            "limit {:?} has reached max_keys or max_memory: new keys share counts, and may be denied early",
            check.handle.name()
        );
    }
}

/// The records of one call, and the entry that each belongs in.
struct Opened<'a, A: Arity> {
    entries: A::List<Entry>,
    records: A::List<Record<'a>>,
}

impl<'a, A: Arity> Opened<'a, A> {
    #[inline(always)]
    fn new(locked: &'a impl LockedKeys, checks: &[LimitCheck], now: Now) -> Self {
        let mut entries = A::build(checks.len(), |_| Entry::Own);
        let records = A::build(
            checks.len(),
            #[inline(always)]
            |index| match open_record(locked, index, now) {
                Some(record) => record,
                None => {
                    let record;
                    (entries[index], record) = open_overflow(locked, index, &checks[index]);
                    record
                }
            },
        );
        Self { entries, records }
    }

    #[inline(always)]
    fn find_overflow(&self) -> Option<usize> {
        self.entries.iter().position(|entry| *entry != Entry::Own)
    }

    /// Fails if two keys are in the same overflow slot, since one's charge would overwrite the other's.
    #[inline(always)]
    fn refuse_shared_slots(
        &self,
        locked: &impl LockedKeys,
        checks: &[LimitCheck],
    ) -> Result<(), Failure> {
        let get_slot = |index: usize| match self.entries[index] {
            Entry::Own => None,
            Entry::Overflow(plan) => {
                Some((checks[index].handle.name(), locked.get_slot_id(index, plan)))
            }
        };
        let is_shared = |index: &usize| {
            get_slot(*index)
                .is_some_and(|slot| (0..*index).any(|other| get_slot(other) == Some(slot)))
        };
        (1..checks.len())
            .find(is_shared)
            .map_or(Ok(()), |index| Err(Failure::Full(index)))
    }

    #[inline(always)]
    fn into_changes(mut self) -> A::List<Option<Change>> {
        A::build(
            self.entries.len(),
            #[inline(always)]
            |index| Change::take(index, self.entries[index], &mut self.records[index]),
        )
    }
}

/// The key's own record, or a new one if there is capacity for it. A new record starts from the
/// key's overflow slot, where the key may have been counted.
#[inline(always)]
pub(super) fn open_record(locked: &impl LockedKeys, index: usize, now: Now) -> Option<Record<'_>> {
    let usage = locked.get_usage(index);
    let mut record = match locked.open(index, Entry::Own) {
        Some(record) => record,
        None if usage.can_add_key() && locked.is_below_max_keys(index, 1) => {
            let generation = locked.get_base_generation(index);
            match open_overflow_slot(locked, index) {
                Some(slot) => Record::inherit(&slot, generation, now),
                None => Record::open(&[], None, generation),
            }
        }
        None => return None,
    };
    record.limit_growth(usage.count_growth_bytes());
    Some(record)
}

#[inline]
fn open_overflow_slot(locked: &impl LockedKeys, index: usize) -> Option<Record<'_>> {
    locked.open(index, Entry::Overflow(locked.get_slot_plan(index)?))
}

#[cold]
pub(super) fn open_overflow<'a>(
    locked: &'a impl LockedKeys,
    index: usize,
    check: &LimitCheck,
) -> (Entry, Record<'a>) {
    let plan = locked
        .get_slot_plan(index)
        .unwrap_or_else(|| locked.plan_slots(index, check.rule));
    let record = open_overflow_slot(locked, index).unwrap_or_else(|| Record::open(&[], None, 0));
    (
        Entry::Overflow(plan),
        record.into_overflow_slot(plan.max_words as usize),
    )
}

/// A modification of the entry of the key at `index`.
pub(super) struct Change {
    index: usize,
    entry: Entry,
    rebuilt: Option<Words>,
}

impl Change {
    #[inline(always)]
    pub fn take(index: usize, entry: Entry, record: &mut Record) -> Option<Self> {
        record.is_modified().then(|| Self {
            index,
            entry,
            rebuilt: record.take_rebuilt(),
        })
    }
}

#[inline(always)]
pub(super) fn save_changes(
    locked: &mut impl LockedKeys,
    changes: &[Option<Change>],
    time: Option<CallTime>,
) -> Result<(), Failure> {
    for Change {
        index,
        entry,
        rebuilt,
    } in changes.iter().flatten()
    {
        locked
            .save(*index, *entry, rebuilt.as_deref(), time)
            .map_err(|_| Failure::Full(*index))?;
    }
    Ok(())
}

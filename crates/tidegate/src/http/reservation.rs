//! A charge that can still be settled by the handler, or refunded.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::ban::format_confirmed_key;
use super::limit::Limit;
use super::limit_check::OwnedLimitCheck;
use super::stage::Stage;
use crate::decision::Decision;
use crate::error::{Error, ErrorCode, quoted};
use crate::store::LimitCheck;
use crate::store::{IoMode, run_blocking};
use crate::time::Micros;
use crate::validate;

/// One charge of one request. Dropping it leaves the charge in the store.
pub(super) struct Reservation {
    pub(super) stage: Stage,
    check: OwnedLimitCheck,
    /// The Unix time of the charge.
    charged_at: Micros,
    status: Mutex<Status>,
    are_conditions_taken: AtomicBool,
    /// Whether the work that it paid for has been done, so that a denial does not refund it.
    is_committed: AtomicBool,
    /// Whether it has been added to the confirmed usage.
    is_confirmed: AtomicBool,
}

enum Status {
    Open {
        decision: Decision,
        /// The limits whose `count_when` was false. A refund needs all of the joined limits.
        uncounted_indexes: SmallVec<[usize; 2]>,
    },
    Settled {
        cost: u64,
    },
    Refunded,
}

impl Status {
    /// If the reservation is open, moves it to `closed` and returns its decision.
    fn close(&mut self, closed: Self) -> Option<Decision> {
        match std::mem::replace(self, closed) {
            Self::Open { decision, .. } => Some(decision),
            previous => {
                *self = previous;
                None
            }
        }
    }
}

impl Reservation {
    pub(super) fn new(
        stage: &Stage,
        check: OwnedLimitCheck,
        decision: Decision,
        charged_at: Micros,
    ) -> Arc<Self> {
        Arc::new(Self {
            stage: stage.clone(),
            check,
            charged_at,
            is_confirmed: AtomicBool::new(false),
            status: Mutex::new(Status::Open {
                decision,
                uncounted_indexes: SmallVec::new(),
            }),
            are_conditions_taken: AtomicBool::new(false),
            is_committed: AtomicBool::new(false),
        })
    }

    pub(super) fn name(&self) -> Option<&str> {
        self.stage.limits()[self.check.limit_index].name()
    }

    pub(super) fn commit(&self) {
        self.is_committed.store(true, Relaxed);
    }

    /// The refund of the whole charge, unless it is committed or `cause` keeps it.
    pub(super) fn prepare_refund(self: &Arc<Self>, cause: RefundCause) -> Option<Settlement> {
        let limits = self.stage.limits();
        let frees_queue = cause == RefundCause::Disconnected && self.check.rule(limits).has_queue();
        let is_refunded = frees_queue || !self.check.keeps_denied_charge(limits);
        (is_refunded && !self.is_committed.swap(true, Relaxed)).then(|| Settlement {
            reservation: self.clone(),
            action: Action::Cancel { frees_queue },
        })
    }

    /// On the first call, one condition for each joined limit. There are none if any of those
    /// limits has no `count_when`, since that limit keeps the charge regardless.
    pub(super) fn take_conditions(self: &Arc<Self>) -> impl Iterator<Item = Condition> {
        let has_count_when = |index: usize| self.stage.limits()[index].options().has_count_when;
        let is_pending = self.check.limit_indexes().all(has_count_when)
            && !self.are_conditions_taken.swap(true, Relaxed);
        let limit_indexes = self.check.limit_indexes().filter(move |_| is_pending);
        limit_indexes.map(|limit_index| Condition {
            reservation: self.clone(),
            limit_index,
        })
    }

    /// Adds the charge to the confirmed usage, once.
    async fn confirm(&self, io_mode: IoMode, now: Option<Micros>) -> Result<(), Error> {
        let check = self.check.as_check(self.stage.limits());
        let cost = match *self.status.lock() {
            _ if self.is_confirmed.swap(true, Relaxed) => return Ok(()),
            Status::Open { .. } => check.cost,
            Status::Settled { cost } => cost,
            Status::Refunded => return Ok(()),
        };
        let key = &format_confirmed_key(check.key);
        let check = LimitCheck { key, cost, ..check };
        self.stage.store().force_charge(io_mode, check, now).await
    }

    /// Applies `action` to the status, and returns the decision and cost for the store, if any.
    /// The lock is released before the store call, during which a binding runs other threads.
    fn apply_action(&self, action: Action) -> Result<Option<(Decision, u64)>, Error> {
        let mut status = self.status.lock();
        let (closed, cost) = match (action, &mut *status) {
            (Action::Settle { .. }, Status::Settled { .. }) => {
                let name = quoted(self.name().unwrap_or_default());
                let message = format!("limit {name} is already settled for this request");
                return Err(Error::invalid(ErrorCode::InvalidSettlement, message));
            }
            (Action::Settle { cost }, _) => (Status::Settled { cost }, cost),
            (
                Action::Refund { limit_index },
                Status::Open {
                    uncounted_indexes, ..
                },
            ) => {
                uncounted_indexes.push(limit_index);
                let mut limit_indexes = self.check.limit_indexes();
                if !limit_indexes.all(|index| uncounted_indexes.contains(&index)) {
                    return Ok(None);
                }
                (Status::Refunded, 0)
            }
            (Action::Refund { .. } | Action::Confirm, _) => return Ok(None),
            (Action::Cancel { .. }, _) => (Status::Refunded, 0),
        };
        Ok(status.close(closed).map(|decision| (decision, cost)))
    }
}

/// A `count_when` callback to invoke with the response.
#[derive(Clone)]
pub struct Condition {
    reservation: Arc<Reservation>,
    limit_index: usize,
}

impl Condition {
    /// The stage that made the charge.
    pub fn stage(&self) -> &Stage {
        &self.reservation.stage
    }

    /// The index in [`stage`](Self::stage) of the limit that has the callback.
    pub fn limit_index(&self) -> usize {
        self.limit_index
    }

    /// The limit that has the callback.
    pub fn limit(&self) -> &Limit {
        &self.stage().limits()[self.limit_index]
    }

    /// The store call for the callback's result, if it needs one.
    ///
    /// False refunds the charge, unless the handler has settled it or a joined limit still counts
    /// the request. True confirms the usage, so that it can start a ban.
    pub fn prepare_settlement(&self, is_counted: bool) -> Option<Settlement> {
        let (check, limit_index) = (&self.reservation.check, self.limit_index);
        let action = match is_counted {
            false => Action::Refund { limit_index },
            true if check.tracks_confirmed_usage(self.stage().limits()) => Action::Confirm,
            true => return None,
        };
        let reservation = self.reservation.clone();
        Some(Settlement {
            reservation,
            action,
        })
    }
}

impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Condition")
            .field(&self.limit().id())
            .finish()
    }
}

#[derive(Clone, Copy)]
enum Action {
    Settle { cost: u64 },
    Refund { limit_index: usize },
    Confirm,
    Cancel { frees_queue: bool },
}

/// Why a request will not reach its handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefundCause {
    /// A limit denied it.
    Denied,
    /// Its client disconnected while it waited in a queue.
    Disconnected,
}

/// A pending change to one reservation. It borrows nothing, and changes nothing until it is run.
#[must_use]
pub struct Settlement {
    reservation: Arc<Reservation>,
    action: Action,
}

impl Settlement {
    pub(super) fn new(reservation: Arc<Reservation>, cost: u64) -> Self {
        Self {
            reservation,
            action: Action::Settle { cost },
        }
    }

    /// The stage that made the charge. `now` must come from the clock of that stage's gate.
    pub fn stage(&self) -> &Stage {
        &self.reservation.stage
    }

    /// Applies the change. Settling a reservation twice is an error. On Redis it blocks.
    pub fn run(self, now: Option<Micros>) -> Result<(), Error> {
        run_blocking(self.execute(IoMode::Blocking, now))
    }

    /// The async variant of [`run`](Self::run).
    pub fn run_async(self, now: Option<Micros>) -> impl Future<Output = Result<(), Error>> + Send {
        self.execute(IoMode::Async, now)
    }

    async fn execute(self, io_mode: IoMode, now: Option<Micros>) -> Result<(), Error> {
        now.map(validate::whole_now).transpose()?;
        if let Action::Confirm = self.action {
            return self.reservation.confirm(io_mode, now).await;
        }
        let Some((mut decision, cost)) = self.reservation.apply_action(self.action)? else {
            return Ok(());
        };
        let Reservation {
            stage,
            check,
            charged_at,
            ..
        } = &*self.reservation;
        let abandoned = &stage.limits()[check.limit_index].abandoned_positions;
        let check = LimitCheck {
            cost,
            ..check.as_check(stage.limits())
        };
        if let Action::Cancel { frees_queue: true } = self.action {
            let (store, charge) = ((stage.store(), io_mode), (decision, *charged_at));
            return abandoned.release(store, check, charge, now).await;
        }
        stage
            .store()
            .settle_with(io_mode, check, &mut decision, now)
            .await
    }
}

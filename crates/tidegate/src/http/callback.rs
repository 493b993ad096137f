//! The order in which an adapter invokes the application's callbacks.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::key::Key;
use super::options::LimitOptions;
use super::request::Input;

/// An option of a limit that can be a function of the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum CallbackKind {
    /// `skip`. A true result excludes the limit.
    Skip,
    /// `rule`. A result of none excludes the limit.
    Rule,
    /// `key`.
    Key,
    /// `cost`.
    Cost,
}

impl CallbackKind {
    /// The callbacks that `options` declares, in invocation order. Those that can exclude the limit
    /// come first, since `key` and `cost` may fail on a request that the limit does not apply to.
    pub(super) fn list_declared(options: &LimitOptions) -> impl Iterator<Item = Self> + use<> {
        [
            options.has_skip.then_some(Self::Skip),
            options.rule.is_none().then_some(Self::Rule),
            (options.key == Key::Function).then_some(Self::Key),
            options.cost.is_none().then_some(Self::Cost),
        ]
        .into_iter()
        .flatten()
    }
}

/// One callback of one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Callback {
    /// The limit's index in its stage.
    pub limit_index: usize,
    /// Which of the limit's callbacks it is.
    pub kind: CallbackKind,
}

/// What a callback of each [`CallbackKind`] returned.
#[derive(Clone, Debug)]
pub enum CallbackResult {
    /// Whether to exclude the limit.
    Skip(bool),
    /// Rule text, or `None` to exclude the limit.
    Rule(Option<Cow<'static, str>>),
    /// The key, or `None` to count by address.
    Key(Option<Vec<u8>>),
    /// The cost. `None` makes the stage's check an error.
    Cost(Option<u64>),
}

#[derive(Debug, Default)]
struct OwnedInput {
    key: Option<Vec<u8>>,
    rule: Option<Cow<'static, str>>,
    cost: Option<u64>,
    skip: bool,
}

/// The callbacks to invoke for one request in one stage, and their results so far.
///
/// It borrows nothing, so an adapter may await a callback before recording its result.
#[derive(Debug)]
pub struct CallbackSequence {
    /// In reverse invocation order.
    pending: SmallVec<[Callback; 4]>,
    /// By limit index. Empty if the stage has no callbacks.
    results: SmallVec<[OwnedInput; 2]>,
    limit_count: usize,
}

impl CallbackSequence {
    /// Excludes each limit whose index `selected` does not yield. `selected` is not consumed if
    /// `callbacks` is empty: the stage's check makes the same selection.
    pub(super) fn new(
        callbacks: &[Callback],
        limit_count: usize,
        selected: impl Iterator<Item = usize>,
    ) -> Self {
        let mut results = SmallVec::<[OwnedInput; 2]>::new();
        if !callbacks.is_empty() {
            results.resize_with(limit_count, || OwnedInput {
                skip: true,
                ..OwnedInput::default()
            });
            selected.for_each(|limit_index| results[limit_index].skip = false);
        }
        let pending = callbacks.iter().rev().copied();
        Self {
            pending: pending
                .filter(|callback| !results[callback.limit_index].skip)
                .collect(),
            results,
            limit_count,
        }
    }

    /// The callback to invoke now. It stays the same until its result is recorded.
    pub fn next_callback(&self) -> Option<Callback> {
        self.pending.last().copied()
    }

    /// Records the result of [`next_callback`](Self::next_callback). A result that excludes the
    /// limit also drops that limit's remaining callbacks.
    ///
    /// # Panics
    ///
    /// If no callback is pending, or if `result` is of another kind than that callback.
    pub fn record_result(&mut self, result: CallbackResult) {
        let Callback { limit_index, kind } = self.pending.pop().expect("a callback is pending");
        let input = &mut self.results[limit_index];
        match (kind, result) {
            (CallbackKind::Skip, CallbackResult::Skip(skip)) => input.skip = skip,
            (CallbackKind::Rule, CallbackResult::Rule(rule)) => {
                (input.skip, input.rule) = (rule.is_none(), rule);
            }
            (CallbackKind::Key, CallbackResult::Key(key)) => input.key = key,
            (CallbackKind::Cost, CallbackResult::Cost(cost)) => input.cost = cost,
            _ => panic!("the result is not of kind {kind:?}"),
        }
        let is_same_limit = |callback: &Callback| callback.limit_index == limit_index;
        while input.skip && self.pending.last().is_some_and(is_same_limit) {
            self.pending.pop();
        }
    }

    /// Records that [`next_callback`](Self::next_callback) raised on a request that
    /// [is answered](super::request::Request::is_answered). After `skip` the limit applies, and
    /// after another callback it is excluded. For any other request the error propagates instead.
    ///
    /// # Panics
    ///
    /// If no callback is pending.
    pub fn record_failure(&mut self) {
        let callback = self.pending.last_mut().expect("a callback is pending");
        let kind = std::mem::replace(&mut callback.kind, CallbackKind::Skip);
        self.record_result(CallbackResult::Skip(kind != CallbackKind::Skip));
    }

    /// One input for each limit of the stage. `get_header` maps a limit's index to the value of
    /// the header that the limit counts by, or to `None` if there is none.
    pub fn to_inputs<'a>(
        &'a self,
        mut get_header: impl FnMut(usize) -> Option<&'a [u8]>,
    ) -> SmallVec<[Input<'a>; 4]> {
        let to_input = |limit_index: usize| {
            let results = self.results.get(limit_index);
            let input = results.map_or_else(Input::default, |results| Input {
                key: results.key.as_deref(),
                rule: results.rule.as_deref(),
                cost: results.cost,
                skip: results.skip,
            });
            Input {
                key: input.key.or_else(|| get_header(limit_index)),
                ..input
            }
        };
        (0..self.limit_count).map(to_input).collect()
    }
}

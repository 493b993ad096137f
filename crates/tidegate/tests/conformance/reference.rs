//! The algorithms as defined, worked out from the whole history at every question.

use fastrand::Rng;
use tidegate::{NEVER, RuleStatus};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Fixed,
    Plain,
    Log,
    Counter,
    Burst,
    Queue,
}

pub const KINDS: [Kind; 6] = [
    Kind::Fixed,
    Kind::Plain,
    Kind::Log,
    Kind::Counter,
    Kind::Burst,
    Kind::Queue,
];

#[derive(Debug, Clone)]
pub struct Reference {
    pub kind: Kind,
    pub limit: u64,
    pub window: u64,
    /// What a bucket drains in one window.
    drain: u64,
    /// Whether a large log merges hits, or is held to the exact definition.
    pub merges: bool,
    /// The time and cost of every charge, in order.
    pub history: Vec<(u64, u64)>,
}

impl Reference {
    pub fn random(kind: Kind, rng: &mut Rng) -> Self {
        let limit: u64 = *rng
            .choice(&[1, 2, 3, 7, 20, 100, 101, 997, 20_011, 999_999_999_989])
            .unwrap();
        let window = *rng
            .choice(&[7_000, 1_000_000, 2_500_000, 60_000_000, 2_592_000_000_000])
            .unwrap();
        let drain = rng.u64(limit.div_ceil(4)..=limit);
        Self {
            kind,
            limit,
            window,
            drain,
            merges: true,
            history: Vec::new(),
        }
    }

    pub fn rule(&self) -> String {
        let Self { limit, drain, .. } = self;
        let window = self.window / 1_000;
        match self.kind {
            Kind::Fixed => format!("{limit}/{window}ms fixed"),
            Kind::Plain => format!("{limit}/{window}ms"),
            Kind::Log => format!("{limit}/{window}ms log"),
            Kind::Counter => format!("{limit}/{window}ms counter"),
            Kind::Burst => format!("{drain}/{window}ms burst {limit}"),
            Kind::Queue => format!("{drain}/{window}ms queue {limit}"),
        }
    }

    /// A cost that is often small, and sometimes all of the limit or more.
    pub fn random_cost(&self, rng: &mut Rng) -> u64 {
        match rng.u8(..20) {
            0 => 0,
            1 => self.limit,
            2 => self.limit + 1,
            3..10 => 1,
            _ => rng.u64(1..=self.limit.div_ceil(4)),
        }
    }

    /// A pause that is often nothing or short, and sometimes past the window.
    pub fn random_pause(&self, rng: &mut Rng) -> u64 {
        match rng.u8(..20) {
            0..6 => 0,
            6 => self.window,
            7 => rng.u64(..3 * self.window),
            8..14 => rng.u64(..self.window / 100),
            _ => rng.u64(..self.window / 5),
        }
    }

    fn cost_where(&self, counts: impl Fn(u64) -> bool) -> u128 {
        self.history
            .iter()
            .filter(|(at, _)| counts(*at))
            .map(|(_, cost)| u128::from(*cost))
            .sum()
    }

    /// What is taken at `now`, times the window.
    fn taken(&self, now: u64) -> u128 {
        let window = self.window;
        let whole = u128::from(window);
        match self.kind {
            Kind::Fixed => whole * self.cost_where(|at| at / window == now / window),
            Kind::Counter => {
                let previous = self.cost_where(|at| at / window + 1 == now / window);
                previous * u128::from(window - now % window)
                    + whole * self.cost_where(|at| at / window == now / window)
            }
            Kind::Plain | Kind::Log => {
                let entries = if self.kind == Kind::Plain {
                    100
                } else {
                    10_000
                };
                let slice = if self.merges && self.limit > entries {
                    window.div_ceil(entries)
                } else {
                    1
                };
                let slices = self
                    .history
                    .chunk_by(|one, other| one.0 / slice == other.0 / slice);
                let live = slices.filter(|hits| now < hits[hits.len() - 1].0 + window);
                whole
                    * live
                        .flatten()
                        .map(|(_, cost)| u128::from(*cost))
                        .sum::<u128>()
            }
            Kind::Burst | Kind::Queue => {
                let step = |(level, since): (u128, u64), &(at, cost): &(u64, u64)| {
                    let drained = u128::from(at - since) * u128::from(self.drain);
                    (level.saturating_sub(drained) + whole * u128::from(cost), at)
                };
                self.history.iter().chain([&(now, 0)]).fold((0, 0), step).0
            }
        }
    }

    pub fn remaining(&self, now: u64) -> u64 {
        self.limit
            .saturating_sub(self.taken(now).div_ceil(self.window.into()) as u64)
    }

    /// The least wait after which `cost` fits, by bisection.
    fn wait(&self, now: u64, cost: u64) -> u64 {
        if cost > self.limit {
            return NEVER;
        }
        let (mut low, mut high) = (0, 8 * self.window);
        while low < high {
            let middle = low.midpoint(high);
            if self.remaining(now + middle) >= cost {
                high = middle
            } else {
                low = middle + 1
            }
        }
        low
    }

    pub fn hit(&mut self, now: u64, cost: u64) -> RuleStatus {
        let retry_after = self.wait(now, cost);
        let queued = self.kind == Kind::Queue && retry_after == 0;
        let delay = if queued {
            self.wait(now, self.limit)
        } else {
            0
        };
        if retry_after == 0 && cost > 0 {
            self.history.push((now, cost));
        }
        RuleStatus {
            limit: self.limit,
            remaining: self.remaining(now),
            retry_after,
            reset_after: self.wait(now, self.limit),
            next_after: self.wait(now, 1),
            delay,
        }
    }
}

/// Runs `scenario` on seeded rules of every kind, from a time near today.
pub fn for_random_rules(seeds: u64, mut scenario: impl FnMut(Reference, u64, &mut Rng)) {
    for (seed, kind) in (0..seeds).flat_map(|seed| KINDS.map(|kind| (seed, kind))) {
        let mut rng = Rng::with_seed(seed * 8 + kind as u64);
        let start = 1_798_900_000_000_000 + rng.u64(..1 << 40);
        scenario(Reference::random(kind, &mut rng), start, &mut rng);
    }
}

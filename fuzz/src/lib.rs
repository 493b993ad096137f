//! What the fuzz targets share: rules and calls that a fuzzer chooses.

use std::fs;
use std::sync::LazyLock;

use libfuzzer_sys::arbitrary::{self, Arbitrary, Unstructured};
use tidegate::binding::validate::{MAX_COUNT, MAX_NOW};
use tidegate::{Call, Decision, Error, Micros, Rule, SharedLimiter};

/// The values that the fuzzer chooses among where any number would mostly miss the edges.
const EDGES: [u64; 8] = [
    0,
    MAX_COUNT,
    MAX_COUNT + 1,
    1_000_000_000_000_000,
    1 << 52,
    1 << 53,
    1 << 63,
    u64::MAX,
];

/// A small number, one at an edge, or any.
#[derive(Arbitrary, Debug, Clone, Copy)]
pub enum Number {
    Small(u8),
    Edge(u8),
    Shifted(u16, u8),
    Any(u64),
}

impl Number {
    /// Its value.
    pub fn get(self) -> u64 {
        match self {
            Self::Small(small) => small.into(),
            Self::Edge(index) => EDGES[usize::from(index) % EDGES.len()],
            Self::Shifted(digits, bits) => u64::from(digits) << (bits % 64),
            Self::Any(any) => any,
        }
    }
}

/// One of the rules in `seeds/rule.txt`, which has every algorithm at small and extreme sizes.
#[derive(Debug, Clone, Copy)]
pub struct SomeRule(pub &'static Rule);

impl Arbitrary<'_> for SomeRule {
    fn arbitrary(input: &mut Unstructured) -> arbitrary::Result<Self> {
        static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
            let path = concat!(env!("CARGO_MANIFEST_DIR"), "/seeds/rule.txt");
            let seeds = fs::read_to_string(path).unwrap();
            seeds.lines().map(|line| line.parse().unwrap()).collect()
        });
        input.choose(&RULES).map(Self)
    }
}

/// A move of the clock, or a call on a key.
#[derive(Arbitrary, Debug, Clone, Copy)]
pub enum Step {
    Forward(Number),
    Back(Number),
    Hit {
        key: u8,
        cost: Number,
    },
    HitWithPlan {
        key: u8,
        cost: Number,
        plan: SomeRule,
    },
    Trickle {
        key: u8,
        hits: u8,
        gap: Number,
    },
    Peek {
        key: u8,
        cost: Number,
    },
    Settle {
        which: u8,
        cost: Number,
    },
    Reset {
        key: u8,
    },
    Sweep,
}

/// Makes steps on a limiter, and panics where an answer contradicts itself.
pub struct Caller {
    /// What the calls go to.
    pub limiter: SharedLimiter,
    /// The codes of the store errors that may happen.
    pub expected_failures: &'static [&'static str],
    keys: u8,
    now: Micros,
    unsettled: Vec<(u8, Decision)>,
}

impl Caller {
    /// Its keys are the bytes below `keys`.
    pub fn new(limiter: SharedLimiter, keys: u8) -> Self {
        Self {
            limiter,
            expected_failures: &[],
            keys,
            now: 1_800_000_000_000_000,
            unsettled: Vec::new(),
        }
    }

    /// Makes the first few `steps`, which keeps every input quick.
    pub fn make(&mut self, steps: &[Step]) {
        steps.iter().take(24).for_each(|&step| self.step(step));
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Forward(span) => self.advance(span),
            Step::Back(span) => self.now = self.now.saturating_sub(span.get()),
            Step::Hit { key, cost } => self.hit(key, self.call(cost)),
            Step::HitWithPlan { key, cost, plan } => self.hit(key, self.call(cost).rule(plan.0)),
            Step::Trickle { key, hits, gap } => (0..hits % 40).for_each(|_| {
                self.hit(key, self.call(Number::Small(1)));
                self.advance(gap);
            }),
            Step::Peek { key, cost } => {
                let peeked = self.limiter.peek_with([key % self.keys], self.call(cost));
                self.accept(peeked).inspect(check);
            }
            Step::Settle { which, cost } if !self.unsettled.is_empty() => {
                let index = usize::from(which) % self.unsettled.len();
                let (key, mut decision) = self.unsettled.swap_remove(index);
                let call = self.call(cost);
                self.accept(self.limiter.settle_with([key], &mut decision, call));
            }
            Step::Settle { .. } => {}
            Step::Reset { key } => drop(self.accept(self.limiter.reset([key % self.keys]))),
            Step::Sweep => drop(self.accept(self.limiter.sweep(Some(self.now)))),
        }
    }

    fn advance(&mut self, span: Number) {
        self.now = self.now.saturating_add(span.get()).min(MAX_NOW);
    }

    fn call(&self, cost: Number) -> Call<'static> {
        Call {
            now: Some(self.now),
            ..Call::new().cost(cost.get())
        }
    }

    fn hit(&mut self, key: u8, call: Call) {
        let key = key % self.keys;
        if let Some(decision) = self.accept(self.limiter.hit_with([key], call)) {
            check(&decision);
            if decision.can_settle() {
                self.unsettled.push((key, decision));
            }
        }
    }

    fn accept<T>(&self, outcome: Result<T, Error>) -> Option<T> {
        if let Err(error) = &outcome {
            let code = error.code().as_str();
            let is_expected = code == "invalid_count" || self.expected_failures.contains(&code);
            assert!(is_expected, "{code}: {error}");
        }
        outcome.ok()
    }
}

/// Panics if `decision` contradicts itself.
pub fn check(decision: &Decision) {
    let has_no_wait = decision.retry_after().is_zero();
    assert_eq!(decision.is_allowed(), has_no_wait, "{decision:?}");
    assert!(decision.remaining() <= decision.limit(), "{decision:?}");
}

/// The first `N` fields of text that tabs divide. Those that are missing are empty.
pub fn fields<const N: usize>(bytes: &[u8]) -> [String; N] {
    let text = String::from_utf8_lossy(bytes);
    let mut fields = text.splitn(N, '\t');
    std::array::from_fn(|_| fields.next().unwrap_or_default().into())
}

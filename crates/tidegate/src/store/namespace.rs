//! One limit name on one store, and the map in which a backend keeps its own state for each.

use std::sync::OnceLock;

use super::backlog::Backlog;
use super::key::KeyHasher;
use crate::metrics::Throttle;
use crate::rule::{Rule, SpecId};

pub(super) struct Namespace {
    /// The number of namespaces that its store created before it.
    index: usize,
    pub name: Box<str>,
    /// Namespaces of equal `name` share counts in shared memory only if `owner` is equal too.
    pub owner: u64,
    /// The algorithm of the rule that most calls use, if that has one quota; else a reserved id.
    pub default_spec_id: SpecId,
    pub hasher: KeyHasher,
    pub denial_log: Throttle,
    pub failure_log: Throttle,
    pub overflow_log: Throttle,
    pub backlog: Backlog,
}

impl Namespace {
    pub fn new(index: usize, name: &str, owner: u64, default_rule: Option<&Rule>) -> Self {
        Self {
            index,
            name: name.into(),
            owner,
            default_spec_id: match default_rule.map(Rule::quotas) {
                Some([quota]) => quota.id,
                _ => SpecId::reserve(0),
            },
            hasher: KeyHasher::new(),
            denial_log: Throttle::default(),
            failure_log: Throttle::default(),
            overflow_log: Throttle::default(),
            backlog: Backlog::new(),
        }
    }
}

/// A lazily created value for each namespace of one store. A lookup takes no lock.
pub(super) struct NamespaceMap<T> {
    /// The value of the first namespace, which is the only one of a limiter.
    first: OnceLock<T>,
    /// Bucket `n` holds 2^n values, so none is ever moved.
    buckets: [OnceLock<Box<[OnceLock<T>]>>; 32],
}

impl<T> Default for NamespaceMap<T> {
    fn default() -> Self {
        Self {
            first: OnceLock::new(),
            buckets: [const { OnceLock::new() }; 32],
        }
    }
}

impl<T> NamespaceMap<T> {
    #[inline(always)]
    fn locate(namespace: &Namespace) -> (usize, usize) {
        let number = namespace.index;
        let bucket = number.ilog2() as usize;
        (bucket, number - (1 << bucket))
    }

    #[inline(always)]
    pub fn get(&self, namespace: &Namespace) -> Option<&T> {
        if namespace.index == 0 {
            return self.first.get();
        }
        let (bucket, offset) = Self::locate(namespace);
        self.buckets[bucket].get()?[offset].get()
    }

    #[inline(always)]
    pub fn get_or_create(&self, namespace: &Namespace, create: impl FnOnce() -> T) -> &T {
        match self.get(namespace) {
            Some(value) => value,
            None => self.insert(namespace, create),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let others = self.buckets.iter().filter_map(OnceLock::get).flatten();
        std::iter::once(&self.first)
            .chain(others)
            .filter_map(OnceLock::get)
    }

    #[cold]
    fn insert(&self, namespace: &Namespace, create: impl FnOnce() -> T) -> &T {
        if namespace.index == 0 {
            return self.first.get_or_init(create);
        }
        let (bucket, offset) = Self::locate(namespace);
        let allocate = || (0..1_usize << bucket).map(|_| OnceLock::new()).collect();
        self.buckets[bucket].get_or_init(allocate)[offset].get_or_init(create)
    }
}

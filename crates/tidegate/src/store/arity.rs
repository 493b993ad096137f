//! How many checks a call has, as a type: code that is generic over [`Arity`] is written once, and
//! compiles to no loop or allocation for a single check.

use std::mem::ManuallyDrop;
use std::ops::DerefMut;

use smallvec::SmallVec;

pub(super) trait Arity: Copy {
    const IS_SINGLE: bool;
    type List<T>: DerefMut<Target = [T]>;

    /// A list of `count` items, which `create` makes in order.
    fn build<T>(count: usize, create: impl FnMut(usize) -> T) -> Self::List<T>;

    #[inline(always)]
    fn from_item<T>(item: T) -> Self::List<T> {
        let mut item = ManuallyDrop::new(Some(item));
        Self::build(
            1,
            #[inline(always)]
            |_| item.take().expect("a list of one has one item"),
        )
    }
}

/// Exactly one check.
#[derive(Clone, Copy)]
pub(super) struct Single<T = ()>(T);

/// [`Single`] without a destructor, which would take the item's address and so keep it out of
/// registers. Its item must own nothing, or be taken by [`into_item`](Self::into_item).
#[derive(Clone, Copy)]
pub(super) struct InRegisters<T = ()>(ManuallyDrop<T>);

impl<T> Single<T> {
    #[inline(always)]
    pub fn into_item(self) -> T {
        self.0
    }
}

impl<T> InRegisters<T> {
    #[inline(always)]
    pub fn into_item(self) -> T {
        ManuallyDrop::into_inner(self.0)
    }
}

/// Any number of checks.
#[derive(Clone, Copy)]
pub(super) struct Many;

impl Arity for Many {
    const IS_SINGLE: bool = false;
    type List<T> = SmallVec<[T; 2]>;

    #[inline(always)]
    fn build<T>(count: usize, mut create: impl FnMut(usize) -> T) -> Self::List<T> {
        let mut list = SmallVec::with_capacity(count);
        for index in 0..count {
            list.push(create(index));
        }
        list
    }
}

macro_rules! implement_single {
    ($name:ident, $wrap:path) => {
        impl Arity for $name {
            const IS_SINGLE: bool = true;
            type List<T> = $name<T>;

            #[inline(always)]
            fn build<T>(_count: usize, mut create: impl FnMut(usize) -> T) -> $name<T> {
                $name($wrap(create(0)))
            }
        }

        impl<T> std::ops::Deref for $name<T> {
            type Target = [T];

            #[inline(always)]
            fn deref(&self) -> &[T] {
                std::slice::from_ref::<T>(&self.0)
            }
        }

        impl<T> DerefMut for $name<T> {
            #[inline(always)]
            fn deref_mut(&mut self) -> &mut [T] {
                std::slice::from_mut::<T>(&mut self.0)
            }
        }
    };
}

implement_single!(Single, std::convert::identity);
implement_single!(InRegisters, ManuallyDrop::new);

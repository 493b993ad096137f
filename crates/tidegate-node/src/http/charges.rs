//! Keeps the refundable charges of the requests whose state is a snapshot.

use std::mem;

use tidegate::binding::http::RefundableCharges;

/// A request's charges stay refundable until this many other requests have stored theirs.
const CAPACITY: u64 = 1024;

/// Nothing reports the end of a request, so the oldest entry is overwritten. It then stays charged.
#[derive(Default)]
pub struct ChargeRing {
    entries: Vec<(u64, RefundableCharges)>,
    last_id: u64,
}

impl ChargeRing {
    /// Takes `charges`, and returns their id, which is 0 if they are empty.
    #[inline(always)]
    pub fn store(&mut self, charges: &mut RefundableCharges) -> u64 {
        if charges.is_empty() {
            return 0;
        }
        self.entries
            .resize_with(CAPACITY as usize, Default::default);
        self.last_id += 1;
        let (id, stored) = &mut self.entries[(self.last_id % CAPACITY) as usize];
        (*id, *stored) = (self.last_id, RefundableCharges::default());
        mem::swap(stored, charges);
        self.last_id
    }

    /// Moves the charges with this `id` into the empty `charges`, unless they were overwritten.
    #[inline(always)]
    pub fn restore(&mut self, id: u64, charges: &mut RefundableCharges) {
        if let Some((stored_id, stored)) = self.entries.get_mut((id % CAPACITY) as usize)
            && *stored_id == id
        {
            mem::swap(stored, charges);
        }
    }
}

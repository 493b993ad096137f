//! The host's monotonic clock, which is the same for processes in different time namespaces.

use std::io;

use nix::time::{ClockId, clock_gettime};

use crate::clock;
use crate::time::{Micros, SECOND, micros};

/// What this process's time namespace adds to the monotonic clock, wrapping. See time_namespaces(7).
pub(super) fn read_namespace_offset() -> Micros {
    // A kernel without time namespaces has no such file.
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let monotonic = offsets
        .lines()
        .find_map(|line| line.strip_prefix("monotonic"));
    let mut numbers = monotonic
        .unwrap_or_default()
        .split_whitespace()
        .flat_map(str::parse::<i64>);
    let [seconds, nanoseconds] = [(); 2].map(|()| numbers.next().unwrap_or(0) as Micros);
    seconds
        .wrapping_mul(SECOND)
        .wrapping_add(nanoseconds / 1_000)
}

/// Unix time less the host's monotonic time, wrapping.
pub(super) fn measure_unix_offset() -> io::Result<Micros> {
    let offset = micros(clock::system_time()).wrapping_sub(read_monotonic()?);
    Ok(offset.wrapping_add(read_namespace_offset()))
}

/// This process's time less the host's monotonic time, from the least disturbed of a few readings.
pub(super) fn measure_process_offset() -> io::Result<Micros> {
    let mut best = (Micros::MAX, 0);
    for _ in 0..8 {
        let (before, own, after) = (read_monotonic()?, clock::now().monotonic, read_monotonic()?);
        best = best.min((after.saturating_sub(before), own.wrapping_sub(after)));
    }
    Ok(best.1.wrapping_add(read_namespace_offset()))
}

fn read_monotonic() -> io::Result<Micros> {
    Ok(micros(clock_gettime(ClockId::CLOCK_MONOTONIC)?.into()))
}

//! The keys that a benchmark calls with.

use std::net::Ipv4Addr;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Addresses,
    Uuids,
    Long,
}

/// Distinct keys in random order, new at every run so that nothing can be tuned to them.
pub struct Keys {
    pub all: Vec<String>,
    pub label: String,
}

impl Keys {
    pub fn new(kind: Kind, count: usize) -> Self {
        let salt = fastrand::u32(..);
        let key = |index: usize| {
            // An odd factor maps distinct indexes to distinct numbers.
            let number = (index as u32).wrapping_mul(0x9E37_79B1) ^ salt;
            let [a, b, c] = [(); 3].map(|()| fastrand::u16(..));
            let uuid = format!(
                "{number:08x}-{a:04x}-{b:04x}-{c:04x}-{:012x}",
                fastrand::u64(..1 << 48)
            );
            match kind {
                Kind::Addresses => Ipv4Addr::from(number).to_string(),
                Kind::Uuids => uuid,
                Kind::Long => format!("{uuid:x>200}"),
            }
        };
        let mut all: Vec<_> = (0..count).map(key).collect();
        fastrand::shuffle(&mut all);
        // Copied in calling order, so that reading a key is not itself a cache miss.
        let all = all.iter().map(String::clone).collect();
        let names = match kind {
            Kind::Addresses => ["address", "addresses"],
            Kind::Uuids => ["UUID", "UUIDs"],
            Kind::Long => ["200-byte key", "200-byte keys"],
        };
        Self {
            all,
            label: format!("{} {}", grouped(count), names[usize::from(count > 1)]),
        }
    }
}

pub fn grouped(count: usize) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

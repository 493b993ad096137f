//! The Redis key of the hash that stores a (name, key): `PREFIX NAME :{ KEY }`.
//!
//! The braces are a hash tag: all limits on one key share a Cluster slot, and so an atomic step.

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::metrics::key_id;

/// Bytes that are special to Cluster, to `SCAN` or to this format.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'#').add(b'{').add(b'}');
/// Text that is longer once escaped is stored as its digest.
const MAX_KEY_LENGTH: usize = 64;
const MAX_NAME_LENGTH: usize = 128;

pub(super) fn format_key(prefix: &str, name: &str, key: &[u8]) -> String {
    let mut text = format_key_prefix(prefix, name);
    append_escaped(&mut text, key, MAX_KEY_LENGTH);
    text.push('}');
    text
}

/// The `SCAN` pattern for all hashes of `name`.
pub(super) fn format_scan_pattern(prefix: &str, name: &str) -> String {
    let literal = format_key_prefix(prefix, name);
    literal
        .chars()
        .flat_map(|character| ['\\', character])
        .chain(['*'])
        .collect()
}

fn format_key_prefix(prefix: &str, name: &str) -> String {
    let mut text = String::with_capacity(128);
    text.push_str(prefix);
    append_escaped(&mut text, name.as_bytes(), MAX_NAME_LENGTH);
    text.push_str(":{");
    text
}

fn append_escaped(text: &mut String, part: &[u8], max_length: usize) {
    let start = text.len();
    if part.len() <= max_length {
        text.extend(percent_encode(part, ESCAPED));
        if text.len() - start <= max_length {
            return;
        }
    }
    text.truncate(start);
    text.push('#');
    text.push_str(&key_id(part));
}

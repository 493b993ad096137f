//! A Cluster's slot maps and redirections, with a tab for each line end. They are only parsed.
#![no_main]

use libfuzzer_sys::fuzz_target;
use tidegate::binding::fuzzing::describe_cluster_reply;

fuzz_target!(|input: &[u8]| {
    let lines: Vec<_> = input.split(|&byte| byte == b'\t').collect();
    for description in describe_cluster_reply(&lines.join(&b"\r\n"[..])) {
        assert!(!description.contains(char::is_control), "{description:?}");
    }
});

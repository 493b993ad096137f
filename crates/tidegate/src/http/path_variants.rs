//! The ways in which routers interpret a request's path.
//!
//! Counting a variant that ends in a 404 does no harm; missing one that reaches the handler is a
//! bypass. The work is done once for all of a stage's limits, and a plain path is not rewritten.

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

/// The maximum segments in a pattern. Matching reads at most one more segment of a path.
pub(super) const MAX_DEPTH: usize = 32;

/// A client may control a mount's length, so the number of its suffixes is bounded.
const MAX_NESTING: usize = 8;

/// The lists of segments that a path may be routed as.
#[derive(Default)]
pub(super) struct PathVariants<'a> {
    /// Prefixes and paths that every router reads alike, apart from letter case.
    plain: SmallVec<[[&'a str; 2]; 4]>,
    rewritten: Vec<Vec<String>>,
}

impl<'a> PathVariants<'a> {
    /// Reads `path` alone and under each suffix of `mount`: mounts nest, and a pattern may be
    /// written from the root of any of them.
    pub(super) fn new(mount: &'a str, path: &'a str) -> Self {
        let mut variants = Self::default();
        let inner = path.strip_prefix(mount).filter(|_| !mount.is_empty());
        for path in [path].into_iter().chain(inner) {
            variants.add("", path);
            let starts = mount.rmatch_indices('/').map(|(start, _)| start);
            for start in starts.filter(|start| *start > 0).take(MAX_NESTING) {
                variants.add(&mount[start..], path);
            }
            if !mount.is_empty() {
                variants.add(mount, path);
            }
        }
        variants
    }

    pub(super) fn plain(&self) -> impl Iterator<Item = impl Iterator<Item = &'a str>> {
        let plain = self.plain.iter();
        plain.map(|[mount, path]| skip_empty(mount.split('/').chain(path.split('/'))))
    }

    pub(super) fn rewritten(&self) -> impl Iterator<Item = impl Iterator<Item = &str>> {
        self.rewritten
            .iter()
            .map(|segments| segments.iter().map(String::as_str))
    }

    fn add(&mut self, mount: &'a str, path: &'a str) {
        if is_plain(mount) && is_plain(path) {
            return self.plain.push([mount, path]);
        }
        let path = format!("{mount}/{}", strip_host(path).trim_start_matches('/'));
        let ends = [
            Some(path.len()),
            path.find(['?', '#']),
            path.find(['?', '#', ';']),
        ];
        for end in ends.into_iter().flatten() {
            self.add_as_split(&path[..end]);
            self.add_as_decoded(&path[..end]);
        }
    }

    /// As a router that splits first: `%2F` stays inside its segment, which may be empty.
    fn add_as_split(&mut self, path: &str) {
        let segments = || path.trim_matches('/').split_terminator('/');
        self.push_rewritten(segments().map(normalize));
        self.push_rewritten(skip_empty(segments()).map(normalize));
    }

    /// As a router that decodes first, and may go on to resolve `.` and `..`.
    fn add_as_decoded(&mut self, path: &str) {
        let decoded = normalize(path);
        let segments = || skip_empty(decoded.split(['/', '\\']));
        let mut resolved = Vec::new();
        for segment in segments() {
            match segment {
                "." => {}
                ".." => drop(resolved.pop()),
                // Python's `$` also matches before a final newline, so "/login%0A" is routed.
                _ => resolved.push(segment.trim_end()),
            }
        }
        self.push_rewritten(segments().map(str::to_owned));
        self.push_rewritten(skip_empty(resolved.into_iter()).map(str::to_owned));
    }

    fn push_rewritten(&mut self, segments: impl Iterator<Item = String>) {
        self.rewritten.push(segments.take(MAX_DEPTH + 1).collect());
    }
}

fn skip_empty<'a>(segments: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a str> {
    segments.filter(|segment| !segment.is_empty())
}

fn is_plain(path: &str) -> bool {
    let mut previous = 0;
    path.bytes().all(|byte| {
        let follows_slash = std::mem::replace(&mut previous, byte) == b'/';
        match byte {
            b'/' | b'.' => !follows_slash,
            b'-' | b'_' | b'~' | b'@' | b':' | b'+' | b',' | b'=' => true,
            _ => byte.is_ascii_alphanumeric(),
        }
    })
}

/// A request line may hold a whole URL (RFC 9112, section 3.2.2).
fn strip_host(target: &str) -> &str {
    match target.split_once("://") {
        Some((scheme, rest)) if !scheme.contains('/') => {
            rest.find(['/', '\\']).map_or("/", |start| &rest[start..])
        }
        _ => target,
    }
}

/// Percent-decodes `text` and converts it to lower case.
pub(super) fn normalize(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().to_lowercase()
}

//! The patterns of a limit's `path`.

use super::errors::invalid_option;
use super::path_variants::{MAX_DEPTH, PathVariants, normalize};
use crate::Error;

/// A limit's `path`.
#[derive(Clone, Debug)]
pub(super) struct PathPattern {
    /// The leading segments. `None` is a parameter, which stands for any one segment.
    segments: Vec<Option<String>>,
    /// What the next segment starts with, if the pattern ends in `*`.
    rest: Option<String>,
}

impl PathPattern {
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        let refuse = |why: &str| Err(invalid_option(format!("invalid path {text:?}: {why}")));
        let trimmed = text.trim();
        if trimmed.is_empty() {
            return refuse("it is empty; write \"/\" for the root, or leave it out for every path");
        }
        if trimmed.contains("://") || trimmed.contains(['?', '#']) {
            return refuse("a limit matches the path alone; leave out the host and the query");
        }
        if trimmed.starts_with('^') || trimmed.ends_with('$') || trimmed.contains(".*") {
            return refuse("it is not read as a regular expression; write it like \"/api/*\"");
        }
        if trimmed
            .split([',', ';', '|'])
            .skip(1)
            .any(|rest| rest.trim_start().starts_with('/'))
        {
            return refuse("it looks like several paths; give them as a list");
        }
        let mut parts: Vec<&str> = trimmed.split('/').filter(|part| !part.is_empty()).collect();
        if parts.len() > MAX_DEPTH {
            return refuse(&format!(
                "it has over {MAX_DEPTH} segments; end it sooner, with \"/*\""
            ));
        }
        let rest = parts.last().and_then(|last| open_end(last));
        parts.truncate(parts.len() - usize::from(rest.is_some()));
        let misplaced = |part: &str| part.contains(['*', '<', '>', '{', '}']);
        let is_unclear = |part: &&str| {
            !is_parameter(part) && misplaced(part) || *part != "*" && open_end(part).is_some()
        };
        if parts.iter().any(is_unclear) || rest.is_some_and(misplaced) {
            return refuse(
                "a wildcard stands for one whole segment or ends the path; \
                 write it like \"/users/*/posts\" or \"/api/*\"",
            );
        }
        let segment = |part: &str| (!is_parameter(part)).then(|| normalize(part));
        Ok(Self {
            segments: parts.into_iter().map(segment).collect(),
            rest: rest.map(normalize),
        })
    }

    pub(super) fn matches(&self, path: &PathVariants) -> bool {
        path.plain().any(|segments| self.matches_segments(segments))
            || path
                .rewritten()
                .any(|segments| self.matches_segments(segments))
    }

    /// Whether some path surely matches both patterns.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let covers = |wide: &Self, narrow: &Self| {
            let segments = narrow.segments.iter();
            wide.matches_segments(segments.map(|segment| segment.as_deref().unwrap_or("*")))
        };
        covers(self, other) || covers(other, self)
    }

    fn matches_segments<'a>(&self, mut path: impl Iterator<Item = &'a str>) -> bool {
        let leading = self.segments.iter().all(|expected| {
            path.next().is_some_and(|segment| {
                let expected = expected.as_ref();
                expected.is_none_or(|literal| literal.eq_ignore_ascii_case(segment))
            })
        });
        leading
            && match &self.rest {
                None => path.next().is_none(),
                Some(start) => {
                    let next = path.next().unwrap_or_default().get(..start.len());
                    next.is_some_and(|next| next.eq_ignore_ascii_case(start))
                }
            }
    }
}

/// For a last segment that takes all that follows, what it must start with.
fn open_end(part: &str) -> Option<&str> {
    let named = part.trim_start_matches('{').strip_prefix('*');
    let is_name = |name: &str| {
        name.chars()
            .all(|c| c.is_alphanumeric() || "_}".contains(c))
    };
    if named.is_some_and(is_name) || part.starts_with("<path:") || part.ends_with(":path}") {
        return Some("");
    }
    part.ends_with('*').then(|| part.trim_end_matches('*'))
}

/// Whether `part` is a parameter, as any of the frameworks writes one.
fn is_parameter(part: &str) -> bool {
    part == "*"
        || part.starts_with(':')
        || part.starts_with('<') && part.ends_with('>')
        || part.starts_with('{') && part.ends_with('}')
}

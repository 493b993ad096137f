//! A cache for rules that are given as text with each request or call.

use std::collections::HashMap;

use parking_lot::RwLock;

use crate::error::Error;
use crate::rule::Rule;

/// Each customer may have a different rule, so the cache needs a bound.
const MAX_ENTRIES: usize = 1024;

/// Parsed rules by their text.
#[derive(Debug, Default)]
pub struct RuleCache(RwLock<HashMap<Box<str>, Rule>>);

impl RuleCache {
    /// The rule for `text`, parsed on a cache miss.
    pub fn get_or_parse(&self, text: &str) -> Result<Rule, Error> {
        if let Some(rule) = self.0.read().get(text) {
            return Ok(rule.clone());
        }
        let rule: Rule = text.parse()?;
        let mut rules = self.0.write();
        if rules.len() >= MAX_ENTRIES {
            rules.clear();
        }
        rules.insert(text.into(), rule.clone());
        Ok(rule)
    }
}

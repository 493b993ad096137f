//! Words and numbers as people type them.

use crate::error::quoted;

/// Why text was refused, with a spelling that works where there is one.
pub(super) type Cause = String;

/// `numerator / denominator`, the latter a power of ten.
#[derive(Clone, Copy)]
pub(super) struct Decimal {
    pub numerator: u128,
    pub denominator: u128,
}

impl Decimal {
    pub const ONE: Self = Self {
        numerator: 1,
        denominator: 1,
    };

    /// This times `factor`, if that is whole. Too large a product saturates.
    pub fn times(self, factor: u64) -> Option<u64> {
        let product = self.numerator * u128::from(factor);
        let whole = u64::try_from(product / self.denominator).unwrap_or(u64::MAX);
        product.is_multiple_of(self.denominator).then_some(whole)
    }
}

/// A place in the text. Every method first passes over white space.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            rest: text.trim_start_matches('\u{feff}'),
        }
    }

    /// Removes a pair of quotes around the text, which some `.env` loaders leave in a value.
    pub fn strip_quotes(self) -> Self {
        let strip = |quote| self.rest.trim().strip_prefix(quote)?.strip_suffix(quote);
        ['"', '\'']
            .into_iter()
            .find_map(strip)
            .map_or(self, Self::new)
    }

    pub fn rest(self) -> &'a str {
        self.rest.trim_start()
    }

    pub fn at_end(self) -> bool {
        self.rest().is_empty()
    }

    pub fn at_number(self) -> bool {
        let digits = self.rest().strip_prefix('.').unwrap_or(self.rest());
        digits.starts_with(|next: char| next.is_ascii_digit())
    }

    pub fn at_line_end(self) -> bool {
        self.rest[..self.rest.len() - self.rest().len()].contains('\n')
    }

    /// Takes one of `symbols`, if one is next.
    pub fn symbol(&mut self, symbols: &[char]) -> bool {
        let after = self.rest().strip_prefix(symbols);
        after.map(|after| self.rest = after).is_some()
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        self.take(rest.find(|next| !wanted(next)).unwrap_or(rest.len()))
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest().split_at(length);
        taken
    }

    /// Takes the next run of letters, in lower case. It may be empty.
    pub fn word(&mut self) -> String {
        self.take_while(char::is_alphabetic).to_lowercase()
    }

    /// Takes one of `words`, if one is next.
    pub fn keyword(&mut self, words: &[&'static str]) -> Option<&'static str> {
        let mut after = *self;
        let word = after.word();
        let found = words.iter().find(|wanted| **wanted == word)?;
        *self = after;
        Some(found)
    }

    /// Takes a number, and gives its text too. A comma belongs to it only as a thousands separator.
    pub fn number(&mut self) -> Result<(Decimal, &'a str), Cause> {
        let text = self.take(number_length(self.rest().as_bytes()));
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits: String = text.chars().filter(char::is_ascii_digit).collect();
        if fraction.contains('.') || (fraction.len() == 3 && starts_thousands(whole.as_bytes())) {
            let text = quoted(text);
            return Err(format!(
                "the point in {text} could mark decimals or thousands; write {digits} for thousands"
            ));
        }
        if digits.len() > 20 {
            return Err(format!(
                "{} is above 10^12, or has too many digits",
                quoted(text)
            ));
        }
        let decimals = fraction.bytes().filter(u8::is_ascii_digit).count() as u32;
        let numerator = digits
            .parse()
            .map_err(|_| format!("expected a number at {}", quoted(self.rest())))?;
        Ok((
            Decimal {
                numerator,
                denominator: 10_u128.pow(decimals),
            },
            text,
        ))
    }
}

/// Whether `digits` could be the first group of a number with thousands separators.
fn starts_thousands(digits: &[u8]) -> bool {
    (1..=3).contains(&digits.len()) && digits[0] != b'0'
}

fn number_length(text: &[u8]) -> usize {
    let digits_at = |start: usize| {
        text[start..]
            .iter()
            .take_while(|next| next.is_ascii_digit())
            .count()
    };
    let mut length = digits_at(0);
    let mut may_group = starts_thousands(&text[..length]);
    while let Some(&mark) = text.get(length) {
        let digits = digits_at(length + 1);
        may_group &= mark == b',' && digits == 3;
        if !(may_group || (matches!(mark, b'.' | b'_') && digits > 0)) {
            break;
        }
        length += 1 + digits;
    }
    length
}

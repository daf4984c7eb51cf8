//! Whole numbers in any of JSON's spellings. Tools that rewrite a trace turn `8` into `8.0` or `8e0`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::json::unquoted;
use crate::text::{clipped, printable};

const MAX_SHOWN_BYTES: usize = 40;

/// The exact value of a whole number, which may stand in quotes.
pub(crate) fn whole<T: TryFrom<i128>>(value: &[u8]) -> Option<T> {
    let text = str::from_utf8(unquoted(value)).ok()?;
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i64>().ok()?),
        None => (text, 0),
    };
    let number = match mantissa.split_once('.') {
        None => scaled(mantissa, exponent),
        Some((units, fraction)) => {
            scaled(&[units, fraction].concat(), exponent.checked_sub(fraction.len().try_into().ok()?)?)
        }
    };
    number?.try_into().ok()
}

/// These digits times a power of ten, if that is whole.
fn scaled(digits: &str, exponent: i64) -> Option<i128> {
    let significant = digits.trim_end_matches('0');
    let zeros = i64::try_from(digits.len() - significant.len()).ok()?;
    if zeros > 0 && matches!(significant, "" | "-") {
        return Some(0);
    }
    let scale = 10_i128.checked_pow(exponent.checked_add(zeros)?.try_into().ok()?)?;
    significant.parse::<i128>().ok()?.checked_mul(scale)
}

/// The low 32 bits of a whole number that is not negative.
#[inline]
pub(crate) fn small_number(value: &[u8]) -> Option<u32> {
    let digit = |number: u32, byte: &u8| {
        byte.is_ascii_digit().then(|| number.wrapping_mul(10).wrapping_add((byte - b'0').into()))
    };
    if value.is_empty() {
        return None;
    }
    value.iter().try_fold(0, digit).or_else(|| u32::try_from(whole::<u64>(value)? % (1 << 32)).ok())
}

/// A value that serves as a name: a whole number, or an array of them, as libkineto spells it. Any other stays as it is.
#[inline]
pub(crate) fn plainly_spelled(value: &[u8]) -> Cow<'_, [u8]> {
    if value.iter().all(u8::is_ascii_digit) {
        return value.into();
    }
    let respelled = match value {
        [b'"', ..] => None,
        [b'[', items @ .., b']'] => {
            let numbers = items.split(|&byte| byte == b',').map(|item| whole::<i128>(item.trim_ascii()));
            numbers.collect::<Option<Vec<_>>>().map(|numbers| format!("[{}]", numbers.iter().join(", ")))
        }
        _ => whole::<i128>(value).map(|number| number.to_string()),
    };
    respelled.map_or(value.into(), |text| text.into_bytes().into())
}

/// The fields of a trace whose values could not be used, each with the first such value.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unusable(BTreeMap<&'static str, String>);

impl Unusable {
    /// Reads a count or an id, and notes a value that is none. PyTorch writes `null` or -1 where it has no value.
    pub fn read<T: TryFrom<i128>>(&mut self, field: &'static str, value: &[u8]) -> Option<T> {
        let number = whole::<i128>(value);
        let usable = number.filter(|&number| number >= 0).and_then(|number| number.try_into().ok());
        if usable.is_none() && number != Some(-1) && !matches!(value, b"" | b"null") {
            self.note(field, value);
        }
        usable
    }

    /// As [`Self::read`], for a field that nearly every event has, and of which the low 32 bits are enough.
    #[inline]
    pub fn read_small(&mut self, field: &'static str, value: &[u8]) -> Option<u32> {
        small_number(value).or_else(|| if value.is_empty() { None } else { self.read(field, value) })
    }

    #[cold]
    pub fn note(&mut self, field: &'static str, value: &[u8]) {
        self.0
            .entry(field)
            .or_insert_with(|| clipped(&printable(&String::from_utf8_lossy(value)), MAX_SHOWN_BYTES));
    }

    /// Each as `"rank": 0.5`.
    pub fn members(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(field, value)| format!("\"{field}\": {value}"))
    }
}

/// Reads a small JSON document, in which a whole number may have any spelling. An error names the field.
pub fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    let mut document = serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
        .map_err(|error| error.to_string())?;
    respell(&mut document);
    serde_path_to_error::deserialize(document).map_err(|error| error.to_string())
}

fn respell(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            let exact = whole(number.to_string().as_bytes()).and_then(serde_json::Number::from_i128);
            *number = exact.unwrap_or_else(|| number.clone());
        }
        Value::Array(items) => items.iter_mut().for_each(respell),
        Value::Object(members) => members.values_mut().for_each(respell),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_whole_number_is_that_number_and_nothing_else_is_one() {
        let read = |text: &str| whole::<i64>(text.as_bytes());
        for text in [
            "120",
            "120.0",
            "1.2e2",
            "1.2E+2",
            "12e1",
            "1200e-1",
            "0.120e3",
            "\"120\"",
            &format!("120.{:060}", 0),
        ] {
            assert_eq!(read(text), Some(120), "{text}");
        }
        assert_eq!(["0", "-0", "0.0", "-0.0e-7", "0e999"].map(read), [Some(0); 5]);
        assert_eq!(read("1.735689600123456789e18"), Some(1_735_689_600_123_456_789));
        assert_eq!(read("-3.0"), Some(-3));
        for text in [
            "",
            "-",
            ".",
            "0.5",
            "1e-1",
            "1e19",
            "1e99999999999999999999",
            "1.0000000000000000001",
            "true",
            "\"a\"",
            "[1]",
        ] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}

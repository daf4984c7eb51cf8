//! One event of a trace, borrowed from the reader's buffer.

use super::json::{self, Fault, unquoted};
use super::number::plainly_spelled;

/// Times beyond these bounds are damage. Within them, no sum or difference of two overflows.
const TIMES: std::ops::RangeInclusive<i64> = -1_000_000_000_000_000_000..=4_000_000_000_000_000_000;
const MAX_DURATION: i64 = 1_000_000_000_000_000_000;

/// Values are JSON text, and empty when absent. `ph`, `cat` and `name` have lost their quotes.
#[derive(Default)]
pub(crate) struct Event<'a> {
    pub text: &'a [u8],
    pub ph: &'a [u8],
    pub cat: &'a [u8],
    pub name: &'a [u8],
    pub pid: &'a [u8],
    pub tid: &'a [u8],
    pub ts: &'a [u8],
    pub dur: &'a [u8],
    pub args: &'a [u8],
    /// This and the next three are arguments that so many events have that a second scan would cost too much.
    pub correlation: &'a [u8],
    pub device: &'a [u8],
    pub input_dims: &'a [u8],
    pub input_types: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Category {
    Kernel,
    Copy,
    Fill,
    Operator,
    Annotation,
    Python,
    /// A call of the CUDA or HIP runtime or driver.
    Runtime,
    /// The profiler's record of its own window.
    Window,
    Overhead,
    /// Drawn beside a GPU's work, and no work itself.
    Note,
    Other,
}

impl<'a> Event<'a> {
    /// Scans the object at the start of `text`.
    #[inline]
    pub fn scan(text: &'a [u8]) -> Result<Self, Fault> {
        if let Some(event) = Self::scan_usual_layout(text) {
            return Ok(event);
        }
        let mut event = Self::default();
        let end = json::object(text, 0, |key, at| {
            let end = if key == b"args" && text.get(at) == Some(&b'{') {
                event.scan_arguments(text, at)?
            } else {
                json::value(text, at, 3)?
            };
            let value = &text[at..end];
            match key {
                b"ph" => event.ph = unquoted(value),
                b"cat" => event.cat = unquoted(value),
                b"name" => event.name = unquoted(value),
                b"pid" => event.pid = value,
                b"tid" => event.tid = value,
                b"ts" => event.ts = value,
                b"dur" => event.dur = value,
                b"args" => event.args = value,
                _ => {}
            }
            Ok(end)
        })?;
        event.text = &text[..end];
        Ok(event)
    }

    /// Scans a complete event in the very layout that most releases of libkineto write, which spares looking for each key.
    #[inline]
    fn scan_usual_layout(text: &'a [u8]) -> Option<Self> {
        #[allow(clippy::inline_always, reason = "only then is `before` compared as a constant")]
        #[inline(always)]
        fn value_after<'a, const N: usize>(
            text: &'a [u8],
            at: &mut usize,
            before: &[u8; N],
        ) -> Option<&'a [u8]> {
            let start = (text.get(*at..)?.first_chunk()? == before).then_some(*at + N)?;
            *at = json::value(text, start, 3).ok()?;
            Some(&text[start..*at])
        }
        const BEFORE_ARGUMENTS: &[u8] = b",\n    \"args\": {";
        const END: &[u8] = b"\n  }";
        let at = &mut 0;
        let mut event = Self {
            ph: b"X",
            cat: unquoted(value_after(text, at, b"{\n    \"ph\": \"X\", \"cat\": ")?),
            name: unquoted(value_after(text, at, b", \"name\": ")?),
            pid: value_after(text, at, b", \"pid\": ")?,
            tid: value_after(text, at, b", \"tid\": ")?,
            ts: value_after(text, at, b",\n    \"ts\": ")?,
            dur: value_after(text, at, b", \"dur\": ")?,
            ..Self::default()
        };
        let start = text[*at..].starts_with(BEFORE_ARGUMENTS).then_some(*at + BEFORE_ARGUMENTS.len() - 1)?;
        let end = event.scan_arguments(text, start).ok()?;
        event.args = &text[start..end];
        event.text = text[end..].starts_with(END).then(|| &text[..end + END.len()])?;
        Some(event)
    }

    #[inline]
    fn scan_arguments(&mut self, text: &'a [u8], at: usize) -> json::Scan {
        json::object(text, at, |key, at| {
            let end = json::value(text, at, 4)?;
            match key {
                b"correlation" => self.correlation = &text[at..end],
                b"device" => self.device = &text[at..end],
                b"Input Dims" | b"Input dims" => self.input_dims = &text[at..end],
                b"Input type" => self.input_types = &text[at..end],
                _ => {}
            }
            Ok(end)
        })
    }

    /// A number that stands for its thread, or on a GPU for its stream.
    pub fn thread(&self) -> u32 {
        plainly_spelled(self.tid)
            .iter()
            .fold(0_u32, |hash, &byte| hash.wrapping_mul(131).wrapping_add(byte.into()))
    }

    /// None unless this is a complete event, the only kind that stands for work.
    pub fn category(&self) -> Option<Category> {
        (self.ph == b"X").then_some(match self.cat {
            b"kernel" | b"Kernel" => Category::Kernel,
            b"gpu_memcpy" | b"Memcpy" => Category::Copy,
            b"gpu_memset" | b"Memset" => Category::Fill,
            // The profiler from before libkineto writes no category.
            b"cpu_op" | b"Operator" | b"" => Category::Operator,
            b"user_annotation" => Category::Annotation,
            b"python_function" => Category::Python,
            b"cuda_runtime" | b"cuda_driver" | b"Runtime" => Category::Runtime,
            b"Trace" => Category::Window,
            b"overhead" => Category::Overhead,
            b"gpu_user_annotation" | b"cuda_sync" | b"cuda_event" | b"external_correlation" => Category::Note,
            _ => Category::Other,
        })
    }

    pub fn start(&self) -> Option<i64> {
        nanoseconds(self.ts).filter(|time| TIMES.contains(time))
    }

    /// libkineto gives some unfinished events a negative length.
    pub fn duration(&self) -> i64 {
        nanoseconds(self.dur).filter(|length| (0..=MAX_DURATION).contains(length)).unwrap_or(0)
    }

    /// The unquoted values of these arguments.
    pub fn arguments<const N: usize>(&self, keys: [&str; N]) -> [&'a [u8]; N] {
        let mut values = [&[][..]; N];
        for (key, value) in json::members(self.args) {
            if let Some(index) = keys.iter().position(|wanted| wanted.as_bytes() == key) {
                values[index] = unquoted(value);
            }
        }
        values
    }
}

/// Decimal microseconds, to the nearest nanosecond. A float would lose the fraction of an epoch time.
#[inline]
pub(crate) fn nanoseconds(value: &[u8]) -> Option<i64> {
    // As libkineto writes it: three decimals or none, and too few digits to overflow.
    let (whole, fraction) = match value {
        [whole @ .., b'.', _, _, _] => (whole, &value[value.len() - 3..]),
        whole => (whole, &b"0"[..]),
    };
    let plain = || i64::try_from(whole_number(whole)? * 1000 + whole_number(fraction)?).ok();
    plain().or_else(|| any_nanoseconds(value))
}

/// Up to 16 digits, eight at a time.
#[inline]
fn whole_number(mut digits: &[u8]) -> Option<u64> {
    const ONES: u64 = u64::MAX / 255;
    if !(1..=16).contains(&digits.len()) {
        return None;
    }
    let (mut number, mut strays) = (0_u64, 0);
    while let Some((eight, rest)) = digits.split_first_chunk() {
        let word = u64::from_le_bytes(*eight) ^ (ONES * 0x30);
        strays |= (word.wrapping_add(ONES * 0x76) | word) & (ONES * 0x80);
        // Each step joins neighbours: digits into pairs, pairs into fours, and fours into the eight.
        let pairs = (word.wrapping_mul((10 << 8) + 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul((100 << 16) + 1) >> 16) & 0x0000_ffff_0000_ffff;
        (number, digits) = (number * 100_000_000 + (fours.wrapping_mul((10_000 << 32) + 1) >> 32), rest);
    }
    for digit in digits {
        strays |= u64::from(!digit.is_ascii_digit());
        number = number * 10 + u64::from(digit & 0xf);
    }
    (strays == 0).then_some(number)
}

#[cold]
fn any_nanoseconds(value: &[u8]) -> Option<i64> {
    let (sign, text) = match unquoted(value) {
        [b'-', rest @ ..] => (-1, rest),
        text => (1, text),
    };
    let (mut digits, mut exponent, mut in_fraction) = (0_u64, 3_i32, false);
    text.first().filter(|first| first.is_ascii_digit())?;
    for (index, &next) in text.iter().enumerate() {
        match next {
            b'0'..=b'9' if digits < u64::MAX / 10 => {
                digits = digits * 10 + u64::from(next - b'0');
                exponent -= i32::from(in_fraction);
            }
            b'0'..=b'9' => exponent += i32::from(!in_fraction),
            b'.' if !in_fraction => in_fraction = true,
            b'e' | b'E' => {
                exponent = exponent.checked_add(str::from_utf8(&text[index + 1..]).ok()?.parse().ok()?)?;
                break;
            }
            _ => return None,
        }
    }
    let magnitude = match 10_u64.checked_pow(exponent.unsigned_abs()) {
        scale if exponent >= 0 => digits.checked_mul(scale?)?,
        Some(scale) => digits / scale + u64::from(digits % scale >= scale / 2),
        None => 0,
    };
    Some(sign * i64::try_from(magnitude).ok()?)
}

/// Nanoseconds as the exact decimal microseconds of a trace.
pub(crate) fn microseconds(nanos: i64) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    format!("{sign}{}.{:03}", nanos.unsigned_abs() / 1000, nanos.unsigned_abs() % 1000)
}

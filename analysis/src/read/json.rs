//! A strict JSON scanner over a slice. It builds nothing, which is where its speed comes from.
//!
//! Each function takes the position of a value's first byte, and returns the one after its last.
#![allow(clippy::inline_always, reason = "a call costs as much as scanning a short value")]

use wide::i8x16;

use super::limits::MAX_DEPTH;

const ONES: u64 = u64::MAX / 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The slice ends before the value does.
    Short,
    Syntax,
    Deep,
}

pub(crate) type Scan = Result<usize, Fault>;

#[inline]
pub(crate) fn byte(text: &[u8], at: usize) -> Result<u8, Fault> {
    text.get(at).copied().ok_or(Fault::Short)
}

#[inline(always)]
fn sixteen(text: &[u8], at: usize) -> Option<i8x16> {
    Some(i8x16::from_array(text.get(at..)?.first_chunk()?.map(u8::cast_signed)))
}

/// The next byte that is not white space, and its position.
#[inline(always)]
pub(crate) fn token(text: &[u8], mut at: usize) -> Result<(u8, usize), Fault> {
    loop {
        let next = byte(text, at)?;
        if next > b' ' || !matches!(next, b' ' | b'\n' | b'\r' | b'\t') {
            return Ok((next, at));
        }
        at += 1;
        // An indentation, all at once.
        if let Some(bytes) = sixteen(text, at) {
            at += bytes.simd_eq(i8x16::splat(0x20)).to_bitmask().trailing_ones() as usize;
        }
    }
}

#[inline(always)]
pub(crate) fn string(text: &[u8], mut at: usize) -> Scan {
    at += 1;
    // Sixteen bytes at a time, up to a quote, a backslash, a control byte or a byte beyond ASCII, which is negative.
    while let Some(bytes) = sixteen(text, at) {
        let quotes = bytes.simd_eq(i8x16::splat(0x22));
        let special =
            (quotes | bytes.simd_eq(i8x16::splat(0x5c)) | bytes.simd_lt(i8x16::splat(0x20))).to_bitmask();
        if special != 0 {
            let first = special.trailing_zeros();
            if quotes.to_bitmask().trailing_zeros() == first {
                return Ok(at + first as usize + 1);
            }
            break;
        }
        at += 16;
    }
    rest_of_string(text, at)
}

#[cold]
fn rest_of_string(text: &[u8], mut at: usize) -> Scan {
    while byte(text, at)? != b'"' {
        at = character(text, at)?;
    }
    Ok(at + 1)
}

/// One character of a string, escaped or not.
#[inline]
pub(crate) fn character(text: &[u8], at: usize) -> Scan {
    match byte(text, at)? {
        b'\\' => match byte(text, at + 1)? {
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Ok(at + 2),
            _ => match code_unit(text, at)? {
                0xd800..0xdc00 if (0xdc00..0xe000).contains(&code_unit(text, at + 6)?) => Ok(at + 12),
                0xd800..0xe000 => Err(Fault::Syntax),
                _ => Ok(at + 6),
            },
        },
        0..0x20 => Err(Fault::Syntax),
        0x20..0x80 => Ok(at + 1),
        lead => {
            let end = at + lead.leading_ones().min(4) as usize;
            match str::from_utf8(&text[at..end.min(text.len())]) {
                Ok(_) => Ok(end),
                Err(error) if error.error_len().is_none() => Err(Fault::Short),
                Err(_) => Err(Fault::Syntax),
            }
        }
    }
}

fn code_unit(text: &[u8], at: usize) -> Result<u32, Fault> {
    let digits = word(text, at, br"\u")?;
    (digits..digits + 4).try_fold(0, |unit, at| {
        Ok(unit * 16 + char::from(byte(text, at)?).to_digit(16).ok_or(Fault::Syntax)?)
    })
}

fn word(text: &[u8], at: usize, word: &[u8]) -> Scan {
    word.iter()
        .try_fold(at, |at, &next| if byte(text, at)? == next { Ok(at + 1) } else { Err(Fault::Syntax) })
}

#[inline(always)]
fn digits(text: &[u8], start: usize) -> Scan {
    let mut at = start;
    while let Some(chunk) = text.get(at..).and_then(<[u8]>::first_chunk) {
        let word = u64::from_le_bytes(*chunk) ^ (ONES * 0x30);
        let others = (word.wrapping_add(ONES * 0x76) | word) & (ONES * 0x80);
        if others != 0 {
            at += others.trailing_zeros() as usize / 8;
            return if at == start { Err(Fault::Syntax) } else { Ok(at) };
        }
        at += 8;
    }
    while byte(text, at)?.is_ascii_digit() {
        at += 1;
    }
    if at == start { Err(Fault::Syntax) } else { Ok(at) }
}

#[inline(always)]
fn number(text: &[u8], mut at: usize) -> Scan {
    at += usize::from(byte(text, at)? == b'-');
    at = if byte(text, at)? == b'0' { at + 1 } else { digits(text, at)? };
    if byte(text, at)? == b'.' {
        at = digits(text, at + 1)?;
    }
    if byte(text, at)? | 0x20 == b'e' {
        at = digits(text, at + 1 + usize::from(matches!(byte(text, at + 1)?, b'+' | b'-')))?;
    }
    Ok(at)
}

/// Any value that lies inside `depth` arrays and objects.
#[inline(always)]
pub(crate) fn value(text: &[u8], at: usize, depth: usize) -> Scan {
    match byte(text, at)? {
        b'"' => string(text, at),
        b'0'..=b'9' | b'-' => number(text, at),
        _ => rare_value(text, at, depth),
    }
}

#[inline(never)]
fn rare_value(text: &[u8], at: usize, depth: usize) -> Scan {
    match byte(text, at)? {
        b'{' | b'[' if depth >= MAX_DEPTH => Err(Fault::Deep),
        b'{' => object(text, at, |_, at| value(text, at, depth + 1)),
        b'[' => array(text, at, depth + 1),
        b't' => word(text, at, b"true"),
        b'f' => word(text, at, b"false"),
        _ => word(text, at, b"null"),
    }
}

fn array(text: &[u8], at: usize, depth: usize) -> Scan {
    let (first, mut at) = token(text, at + 1)?;
    if first == b']' {
        return Ok(at + 1);
    }
    loop {
        match token(text, value(text, at, depth)?)? {
            (b',', comma) => at = token(text, comma + 1)?.1,
            (b']', end) => return Ok(end + 1),
            _ => return Err(Fault::Syntax),
        }
    }
}

/// Calls `member` with each key and the position of its value, which `member` must scan.
#[inline]
pub(crate) fn object<'a>(text: &'a [u8], at: usize, mut member: impl FnMut(&'a [u8], usize) -> Scan) -> Scan {
    let (mut next, mut at) = token(text, at + 1)?;
    if next == b'}' {
        return Ok(at + 1);
    }
    while next == b'"' {
        let key_end = string(text, at)?;
        let start = match text.get(key_end..) {
            // As libkineto writes it.
            Some([b':', b' ', b'!'..=u8::MAX, ..]) => key_end + 2,
            _ => match token(text, key_end)? {
                (b':', colon) => token(text, colon + 1)?.1,
                _ => break,
            },
        };
        let end = member(&text[at + 1..key_end - 1], start)?;
        if let Some([b',', b' ', b'"', ..]) = text.get(end..) {
            at = end + 2;
            continue;
        }
        match token(text, end)? {
            (b',', comma) => (next, at) = token(text, comma + 1)?,
            (b'}', end) => return Ok(end + 1),
            _ => break,
        }
    }
    Err(Fault::Syntax)
}

/// The keys and values of an object that was scanned before.
pub(crate) fn members(text: &[u8]) -> Vec<(&[u8], &[u8])> {
    let mut members = Vec::new();
    if text.starts_with(b"{") {
        let scanned =
            object(text, 0, |key, at| value(text, at, 0).inspect(|&end| members.push((key, &text[at..end]))));
        debug_assert!(scanned.is_ok());
    }
    members
}

/// A string without its quotes, still escaped. Any other value stays as it is.
#[inline]
pub(crate) fn unquoted(value: &[u8]) -> &[u8] {
    if let [b'"', inner @ .., b'"'] = value { inner } else { value }
}

/// The text that an [`unquoted`] value stands for. An object has none.
pub(crate) fn unescaped(inner: &[u8]) -> String {
    serde_json::from_slice(&[b"\"", inner, b"\""].concat()).unwrap_or_default()
}

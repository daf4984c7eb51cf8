//! Turns a value of libkineto's hand-built JSON into strict JSON, and leaves a strict one as it is.

use super::json::{self, Fault, Scan, byte, token};
use super::limits::{MAX_DEPTH, MAX_EVENT};

/// Where a string stands, which decides what may follow it.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Key,
    Object,
    Array,
}

pub(super) struct Mender<'a> {
    pub text: &'a [u8],
    /// Whether the file ends where `text` does.
    pub is_last: bool,
    pub output: &'a mut Vec<u8>,
    pub repairs: u64,
}

impl Mender<'_> {
    pub fn value(&mut self, at: usize, depth: usize, place: Place) -> Scan {
        match byte(self.text, at)? {
            b'"' => self.string(at, place),
            b'{' | b'[' if depth >= MAX_DEPTH => Err(Fault::Deep),
            b'{' => self.container(at, depth + 1, b'}'),
            b'[' => self.container(at, depth + 1, b']'),
            _ => self.bare(at),
        }
    }

    fn repair(&mut self, replacement: &str) {
        self.output.extend(replacement.as_bytes());
        self.repairs += 1;
    }

    fn space(&mut self, from: usize) -> Result<(u8, usize), Fault> {
        let (next, at) = token(self.text, from)?;
        self.output.extend(&self.text[from..at]);
        Ok((next, at))
    }

    fn container(&mut self, mut at: usize, depth: usize, close: u8) -> Scan {
        self.output.push(self.text[at]);
        at += 1;
        let mut after_value = false;
        // The caller refuses an output past the limit, so there is no use in making more.
        while self.output.len() <= MAX_EVENT {
            let next;
            (next, at) = self.space(at)?;
            if next == close {
                self.output.push(close);
                return Ok(at + 1);
            } else if next == b',' {
                at += 1;
                let following = token(self.text, at)?.0;
                if after_value && following != b',' && following != close {
                    self.output.push(b',');
                    after_value = false;
                } else {
                    self.repair("");
                }
            } else if after_value {
                return Err(Fault::Syntax);
            } else {
                at = if close == b'}' {
                    self.member(at, depth)?
                } else {
                    self.value(at, depth, Place::Array)?
                };
                after_value = true;
            }
        }
        Ok(at)
    }

    fn member(&mut self, at: usize, depth: usize) -> Scan {
        if self.text[at] != b'"' {
            return Err(Fault::Syntax);
        }
        let end = self.string(at, Place::Key)?;
        let (_, colon) = self.space(end)?;
        self.output.push(b':');
        match self.space(colon + 1)? {
            // An empty string in a process group's metadata is written as nothing at all.
            (b',' | b'}', at) => {
                self.repair("null");
                Ok(at)
            }
            (_, at) => self.value(at, depth, Place::Object),
        }
    }

    fn bare(&mut self, at: usize) -> Scan {
        let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let end = at + self.text[at..].iter().position(|byte| !is_part(byte)).ok_or(Fault::Short)?;
        let word = &self.text[at..end];
        let unsigned = word.strip_prefix(b"-").or(word.strip_prefix(b"+")).unwrap_or(word);
        if ["nan", "inf", "infinity"].iter().any(|name| unsigned.eq_ignore_ascii_case(name.as_bytes())) {
            self.repair("null");
        } else if json::value(self.text, at, 0)? == end {
            self.output.extend(word);
        } else {
            return Err(Fault::Syntax);
        }
        Ok(end)
    }

    pub fn string(&mut self, start: usize, place: Place) -> Scan {
        let end = self.closing_quote(start, place)?;
        let inner = &self.text[start + 1..end];
        self.output.push(b'"');
        let mut at = 0;
        while at < inner.len() && self.output.len() <= MAX_EVENT {
            match (inner[at], json::character(inner, at)) {
                (b'"', _) => self.repair("\\\""),
                (_, Ok(next)) => {
                    self.output.extend(&inner[at..next]);
                    at = next - 1;
                }
                (b'\\', _) => self.repair(r"\\"),
                (0..0x20, _) => self.repair(" "),
                _ => self.repair("\u{fffd}"),
            }
            at += 1;
        }
        self.output.push(b'"');
        Ok(end + 1)
    }

    /// Names are not escaped, so only what follows a quote tells whether it ends the string.
    fn closing_quote(&self, start: usize, place: Place) -> Scan {
        let mut at = self.unescaped_quote(start)?;
        if !self.closes(at, place)? {
            // From the start again: a name that ends in a backslash looks like an escaped quote.
            at = start + 1;
            while byte(self.text, at)? != b'"' || !self.closes(at, place)? {
                at += 1;
            }
        }
        Ok(at)
    }

    fn unescaped_quote(&self, start: usize) -> Scan {
        let mut at = start + 1;
        loop {
            match byte(self.text, at)? {
                b'"' => return Ok(at),
                b'\\' => at += 2,
                _ => at += 1,
            }
        }
    }

    fn closes(&self, quote: usize, place: Place) -> Result<bool, Fault> {
        let (next, at) = token(self.text, quote + 1)?;
        Ok(match (place, next) {
            (Place::Key, b':') => true,
            (Place::Object, b'}') | (Place::Array, b']') => match token(self.text, at + 1) {
                Err(_) if self.is_last => true,
                // A brace may begin a second trace, which the caller reports.
                following => b",}]{".contains(&following?.0),
            },
            (Place::Object, b',') => match token(self.text, at + 1)? {
                (b'"', key) => token(self.text, self.unescaped_quote(key)? + 1)?.0 == b':',
                (following, _) => b",}".contains(&following),
            },
            (Place::Array, b',') => {
                let (following, at) = token(self.text, at + 1)?;
                let words = ["true", "false", "null", "nan", "inf", "NaN", "Inf"];
                b"\"[]{,-0123456789".contains(&following)
                    || words.iter().any(|word| self.text[at..].starts_with(word.as_bytes()))
            }
            _ => false,
        })
    }
}

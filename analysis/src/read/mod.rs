//! Reads a trace as a stream of strict JSON, one event at a time.

pub(crate) mod event;
pub(crate) mod file;
mod header;
pub(crate) mod json;
pub(crate) mod limits;
mod mend;
pub(crate) mod number;

use std::io::{self, Read};

use event::Event;
pub(crate) use header::Header;
use json::{Fault, Scan};
use limits::{MAX_DEPTH, MAX_EVENT};
use mend::{Mender, Place};

/// Small enough to stay in the CPU's cache between inflating and scanning.
const BUFFER: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum VerifyError {
    #[error("the file ends before the trace does")]
    CutOff,
    #[error("the file is not a trace: {0}")]
    Invalid(String),
    #[error("cannot read the trace: {0}")]
    Read(io::Error),
    #[error("cannot write the copy: {0}")]
    Write(io::Error),
}

/// Takes a trace piece by piece. Together, the pieces are one strict JSON object less its last brace.
pub(crate) trait Sink {
    fn event(&mut self, event: &Event<'_>) -> io::Result<()>;

    /// The value of a top-level key other than `traceEvents`.
    fn field(&mut self, _key: &[u8], value: &[u8]) -> io::Result<()> {
        self.between(value)
    }

    /// Keys, punctuation and white space.
    fn between(&mut self, _text: &[u8]) -> io::Result<()> {
        Ok(())
    }
}

/// Passes a whole trace to `sink`. After an error, the sink has seen only a part.
pub(crate) fn read(mut source: impl Read, sink: &mut impl Sink) -> Result<Header, VerifyError> {
    let mut reader = Reader {
        source: &mut source,
        sink,
        buffer: vec![0; BUFFER],
        at: 0,
        filled: 0,
        passed: 0,
        is_last: false,
        mended: Vec::new(),
        header: Header::default(),
    };
    reader.trace()?;
    Ok(Header { rank: reader.header.rank.or(reader.header.implied_rank), ..reader.header })
}

/// Not generic, so that the scanner is compiled once, here, and with this crate's optimization.
struct Reader<'a> {
    source: &'a mut dyn Read,
    sink: &'a mut dyn Sink,
    buffer: Vec<u8>,
    at: usize,
    filled: usize,
    /// The bytes that came before the buffer.
    passed: u64,
    is_last: bool,
    mended: Vec<u8>,
    header: Header,
}

impl Reader<'_> {
    fn trace(&mut self) -> Result<(), VerifyError> {
        self.refill()?;
        if self.buffer[..self.filled].starts_with("\u{feff}".as_bytes()) {
            self.at = 3;
        }
        match self.token()? {
            b'{' => self.object()?,
            b'[' => {
                self.emit(br#"{"traceEvents": "#)?;
                if !self.events()? {
                    return Err(VerifyError::Invalid("it is an array that holds no trace events".into()));
                }
            }
            _ => return Err(self.invalid("it does not begin as JSON does")),
        }
        match self.token() {
            Err(VerifyError::CutOff) if self.is_last => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Err(self.invalid("more follows its end")),
        }
    }

    fn object(&mut self) -> Result<(), VerifyError> {
        let mut has_events = false;
        self.list(*b"{}", |reader| {
            if reader.token()? != b'"' {
                return Err(reader.invalid("a key is missing"));
            }
            reader.mend(|mender| mender.string(0, Place::Key))?;
            let key = reader.mended.clone();
            reader.emit(&key)?;
            reader.token()?;
            reader.at += 1;
            reader.emit(b":")?;
            match (json::unquoted(&key), reader.token()?) {
                (b"traceEvents", b'[') if !has_events => {
                    has_events = true;
                    reader.events().map(drop)
                }
                (b"traceEvents", _) => Err(reader.invalid("traceEvents is not one array")),
                (key, _) => {
                    reader.mend(|mender| mender.value(0, 1, Place::Object))?;
                    reader.header.field(key, &reader.mended);
                    reader.sink.field(key, &reader.mended).map_err(VerifyError::Write)
                }
            }
        })?;
        if has_events { Ok(()) } else { Err(VerifyError::Invalid("it is JSON with no traceEvents".into())) }
    }

    /// Says whether any of them has a phase, as a trace's events do.
    fn events(&mut self) -> Result<bool, VerifyError> {
        let mut has_phase = false;
        self.list(*b"[]", |reader| {
            if reader.buffer[reader.at] != b'{' {
                return Err(reader.invalid("an event is not an object"));
            }
            let event = loop {
                match Event::scan(&reader.buffer[reader.at..reader.filled]) {
                    Ok(event) => {
                        reader.at += event.text.len();
                        break event;
                    }
                    Err(Fault::Short) if !reader.is_last => reader.refill()?,
                    Err(_) => {
                        reader.mend(|mender| mender.value(0, 2, Place::Array))?;
                        break Event::scan(&reader.mended)
                            .map_err(|_| reader.invalid("an event is broken"))?;
                    }
                }
            };
            has_phase |= !event.ph.is_empty();
            reader.header.event(&event);
            reader.sink.event(&event).map_err(VerifyError::Write)
        })?;
        self.emit(b"]")?;
        Ok(has_phase)
    }

    /// Reads the items between two brackets, and passes on all but the closing one.
    fn list(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut Self) -> Result<(), VerifyError>,
    ) -> Result<(), VerifyError> {
        self.at += 1;
        self.emit(&[open])?;
        let mut is_first = true;
        loop {
            // White space is held back, so that a comma can be dropped or stay where it was.
            let mut commas = 0;
            let mut space;
            loop {
                space = self.space()?;
                if self.buffer[self.at] != b',' {
                    break;
                }
                self.sink.between(&self.buffer[space..self.at]).map_err(VerifyError::Write)?;
                self.at += 1;
                commas += 1;
            }
            let is_end = self.buffer[self.at] == close;
            if !is_first && !is_end {
                if commas == 0 {
                    return Err(self.invalid("a comma is missing"));
                }
                commas -= 1;
                self.emit(b",")?;
            }
            self.header.repairs += commas;
            self.sink.between(&self.buffer[space..self.at]).map_err(VerifyError::Write)?;
            if is_end {
                self.at += 1;
                return Ok(());
            }
            item(self)?;
            is_first = false;
        }
    }

    /// Moves to the next token, and returns where the white space before it begins.
    fn space(&mut self) -> Result<usize, VerifyError> {
        loop {
            let start = self.at;
            if let Ok((_, at)) = json::token(&self.buffer[..self.filled], start) {
                self.at = at;
                return Ok(start);
            }
            if self.filled - start > BUFFER / 2 {
                self.at = self.filled;
            }
            self.refill()?;
        }
    }

    fn token(&mut self) -> Result<u8, VerifyError> {
        let start = self.space()?;
        self.sink.between(&self.buffer[start..self.at]).map_err(VerifyError::Write)?;
        Ok(self.buffer[self.at])
    }

    fn emit(&mut self, text: &[u8]) -> Result<(), VerifyError> {
        self.sink.between(text).map_err(VerifyError::Write)
    }

    /// Moves past one value, and leaves it as strict JSON in `mended`.
    fn mend(&mut self, scan: impl Fn(&mut Mender<'_>) -> Scan) -> Result<(), VerifyError> {
        loop {
            self.mended.clear();
            let text = &self.buffer[self.at..self.filled];
            let mut mender = Mender { text, is_last: self.is_last, output: &mut self.mended, repairs: 0 };
            match scan(&mut mender) {
                _ if mender.output.len() > MAX_EVENT => return Err(self.too_large()),
                Ok(length) => {
                    self.header.repairs += mender.repairs;
                    self.at += length;
                    return Ok(());
                }
                Err(Fault::Short) => self.refill()?,
                Err(Fault::Deep) => {
                    return Err(self.invalid(&format!("it nests deeper than {MAX_DEPTH} levels")));
                }
                Err(Fault::Syntax) => return Err(self.invalid("its JSON is broken beyond repair")),
            }
        }
    }

    /// Drops what was read, and fills the buffer. A value that fills it alone doubles it.
    fn refill(&mut self) -> Result<(), VerifyError> {
        if self.is_last {
            return Err(VerifyError::CutOff);
        }
        self.buffer.copy_within(self.at..self.filled, 0);
        self.passed += self.at as u64;
        (self.filled, self.at) = (self.filled - self.at, 0);
        if self.filled == MAX_EVENT {
            return Err(self.too_large());
        } else if self.filled == self.buffer.len() {
            self.buffer.resize(self.filled * 2, 0);
        }
        while self.filled < self.buffer.len() && !self.is_last {
            match self.source.read(&mut self.buffer[self.filled..]) {
                Ok(0) => self.is_last = true,
                Ok(count) => self.filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // How a decompressor says that its input was cut.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    return Err(VerifyError::CutOff);
                }
                Err(error) => return Err(VerifyError::Read(error)),
            }
        }
        Ok(())
    }

    fn too_large(&self) -> VerifyError {
        self.invalid(&format!("it holds an event or a value larger than {} MiB", MAX_EVENT >> 20))
    }

    fn invalid(&self, cause: &str) -> VerifyError {
        VerifyError::Invalid(format!("{cause}, at byte {}", self.passed + self.at as u64))
    }
}

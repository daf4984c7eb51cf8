//! Text from a trace: searched for known words, made safe to show, and cut short enough to keep.

pub(crate) fn has_any(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}

pub(crate) fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

/// Whether it could steer a terminal, or reorder the text around it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn printable(text: &str) -> String {
    text.replace(is_unprintable, "\u{fffd}")
}

/// At most `limit` bytes.
pub fn clipped(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(limit - 3)])
    }
}

/// At most `limit` bytes. A cut name ends in a checksum, since C++ names often differ only late.
pub(crate) fn shortened(name: &str, limit: usize) -> String {
    let name = printable(name);
    if name.len() <= limit {
        return name;
    }
    format!("{}…{:08x}", &name[..name.floor_char_boundary(limit - 11)], checksum(&name))
}

pub(crate) fn checksum(text: &str) -> u32 {
    let mut checksum = flate2::Crc::new();
    checksum.update(text.as_bytes());
    checksum.sum()
}

/// The name under which a plain enum's variant is serialized.
pub(crate) fn variant_name(variant: impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|name| name.as_str().map(str::to_owned)).unwrap_or_default()
}

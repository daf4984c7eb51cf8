//! Suggestions for a name that was mistyped.

const MAX_SUGGESTIONS: usize = 5;

/// Gives a sentence that suggests the names most like `wanted`, or nothing. Each name comes with the
/// label under which it is shown.
pub fn suggest(wanted: &str, named: impl Iterator<Item = (String, String)>) -> String {
    let likeness = |name: &str| {
        if name.starts_with(wanted) { 0.9 } else { strsim::normalized_damerau_levenshtein(wanted, name) }
    };
    let mut near: Vec<_> =
        named.map(|(name, label)| (likeness(&name), label)).filter(|(score, _)| *score >= 0.6).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    near.dedup();
    let labels: Vec<_> = near.into_iter().take(MAX_SUGGESTIONS).map(|(_, label)| label).collect();
    if labels.is_empty() { String::new() } else { format!(". Near it: {}", labels.join(", ")) }
}

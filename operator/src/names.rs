//! Long lists of names in short messages.

/// Joins the first `count` names, and says how many more there are.
pub fn first_few(names: impl ExactSizeIterator<Item = String>, count: usize) -> String {
    let more = names.len().saturating_sub(count);
    let shown = names.take(count).collect::<Vec<_>>().join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

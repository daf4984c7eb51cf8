//! JSON objects that are made from parts.

use serde_json::Value;

/// Objects are merged, arrays are joined, and anything else is replaced.
pub fn merged(base: Value, patch: Value) -> Value {
    match (base, patch) {
        (Value::Object(mut base), Value::Object(patch)) => {
            for (key, value) in patch {
                let old = base.remove(&key).unwrap_or_default();
                base.insert(key, merged(old, value));
            }
            base.into()
        }
        (Value::Array(base), Value::Array(patch)) => [base, patch].concat().into(),
        (_, patch) => patch,
    }
}

//! The recorded shapes of matrix products, and of the operators that take a model's data.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::HashMap;

use super::spans::Span;
use crate::digest::compute::InputSize;
use crate::read::event::Event;
use crate::read::number::from_json;

const MAX_SHAPES: usize = 2048;
const MAX_PRODUCTS: usize = 32 << 10;
const MAX_DIMENSIONS: usize = 8;
/// Each operator, and which of its inputs is the data. Those nearest to the model's input come first.
const DATA_INPUTS: [(&str, usize); 7] = [
    ("aten::embedding", 1),
    ("aten::convolution", 0),
    ("aten::scaled_dot_product_attention", 0),
    ("aten::linear", 0),
    ("aten::addmm", 1),
    ("aten::mm", 0),
    ("aten::bmm", 0),
];
const LISTED_INPUTS: usize = 3;

/// An operator with inputs of certain sizes.
pub(super) struct Shape {
    pub operator: &'static str,
    pub dtype: String,
    /// Batch, M, N and K, if it is a matrix product.
    pub product: Option<[u64; 4]>,
    data: Option<Vec<u64>>,
    pub count: u64,
}

#[derive(Default)]
pub(super) struct Shapes {
    places: HashMap<u64, usize>,
    pub all: Vec<Shape>,
    /// The first matrix products, each with its thread and the place of its shape.
    pub products: Vec<(u32, Span, usize)>,
    pub were_recorded: bool,
}

impl Shapes {
    pub fn add(&mut self, event: &Event<'_>, span: Span) {
        self.were_recorded = true;
        let operator = match event.name {
            b"aten::baddbmm" => "aten::baddbmm",
            b"aten::_scaled_mm" => "aten::_scaled_mm",
            name => match DATA_INPUTS.iter().find(|(operator, _)| operator.as_bytes() == name) {
                Some((operator, _)) => operator,
                None => return,
            },
        };
        let hash = self.places.hasher().hash_one((operator, event.input_dims, event.input_types));
        if self.all.len() < MAX_SHAPES && !self.places.contains_key(&hash) {
            self.places.insert(hash, self.all.len());
            self.all.push(shape(operator, event));
        }
        let Some(&place) = self.places.get(&hash) else { return };
        self.all[place].count += 1;
        if self.all[place].product.is_some() && self.products.len() < MAX_PRODUCTS {
            self.products.push((event.thread(), span, place));
        }
    }

    pub fn inputs(&self) -> Vec<InputSize> {
        let input = |&(operator, _): &(&str, usize)| {
            let same = self.all.iter().filter(|shape| shape.operator == operator);
            let sized = same.filter_map(|shape| Some((shape.data.as_ref()?, shape.count)));
            let volume = |(data, count): (&Vec<u64>, u64)| elements(data).saturating_mul(count);
            let (shape, _) = sized.clone().min_by_key(|&shape| Reverse(volume(shape)))?;
            let all: f64 = sized.clone().map(|shape| volume(shape) as f64).sum();
            let mean_elements = (all / sized.map(|(_, count)| count).sum::<u64>() as f64).round();
            Some(InputSize { operator: operator.into(), shape: shape.clone(), mean_elements })
        };
        DATA_INPUTS.iter().filter_map(input).take(LISTED_INPUTS).collect()
    }
}

fn shape(operator: &'static str, event: &Event<'_>) -> Shape {
    let inputs: Vec<Vec<u64>> = from_json(event.input_dims).unwrap_or_default();
    let types: Vec<String> = serde_json::from_slice(event.input_types).unwrap_or_default();
    // These two take a bias first.
    let first = usize::from(matches!(operator, "aten::addmm" | "aten::baddbmm"));
    let factor = |index: usize| inputs.get(first + index).map(Vec::as_slice);
    let product = match (factor(0), factor(1)) {
        _ if !operator.ends_with("mm") => None,
        (Some(&[m, k]), Some(&[_, n])) => Some([1, m, n, k]),
        (Some(&[batch, m, k]), Some(&[_, _, n])) => Some([batch, m, n, k]),
        _ => None,
    };
    let data = DATA_INPUTS.iter().find(|known| known.0 == operator).and_then(|known| inputs.get(known.1));
    let dtype = types.get(first).map_or("", |name| name.trim_start_matches("c10::"));
    Shape {
        operator,
        dtype: crate::text::shortened(dtype, 24),
        product,
        data: data.filter(|data| (1..=MAX_DIMENSIONS).contains(&data.len())).cloned(),
        count: 0,
    }
}

fn elements(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |product, &size| product.saturating_mul(size))
}

/// By the name of a type, as a collective's `dtype` or an operator's `Input type` gives it.
pub(super) fn element_bytes(dtype: &str) -> Option<u64> {
    Some(match dtype.trim_start_matches("c10::").to_ascii_lowercase().as_str() {
        "double" | "long" | "long int" | "complexfloat" => 8,
        "float" | "int" => 4,
        "half" | "bfloat16" | "short" | "short int" => 2,
        "byte" | "char" | "bool" | "unsigned char" | "signed char" => 1,
        name if name.starts_with("float8") => 1,
        _ => return None,
    })
}

pub(super) fn first_input_bytes(event: &Event<'_>) -> Option<u64> {
    let inputs: Vec<Vec<u64>> = from_json(event.input_dims).ok()?;
    let types: Vec<String> = serde_json::from_slice(event.input_types).ok()?;
    elements(inputs.first()?).checked_mul(element_bytes(types.first()?)?)
}

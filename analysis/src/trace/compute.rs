//! Splits compute by phase and by class, and times the matrix products.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::device::Device;
use super::host::Host;
use super::kernel_names::KernelKind;
use super::launches::Launches;
use super::roles::Role;
use super::spans::{Coverage, both, length, micros, union_of};
use crate::digest::compute::{Class, Compute, Phase, Product};
use crate::statistics::{median, rounded, share};

const LISTED_PRODUCTS: usize = 6;
const PHASES: [(Role, Phase); 2] =
    [(Role::Backward, Phase::Backward), (Role::OptimizerStep, Phase::Optimizer)];
const CLASSES: [(Role, Class); 3] = [
    (Role::Attention, Class::Attention),
    (Role::Convolution, Class::Convolution),
    (Role::MatrixProduct, Class::MatrixProduct),
];

/// Each kernel belongs to the operators and annotations around its launch.
pub(super) fn of_gpus(device: &Device, host: &Host, launches: &Launches) -> Compute {
    let in_phase = PHASES.map(|(role, phase)| (Coverage::of(host.spans(role)), phase));
    let in_class = CLASSES.map(|(role, class)| (Coverage::of(host.spans(role)), class));
    let shows_backward = host.spans(Role::Backward).next().is_some();
    let products = host.shapes.products.iter().sorted().collect_vec();
    let mut product_times = vec![0.0; products.len()];
    let (mut phases, mut classes, mut fp32, mut all) = (BTreeMap::new(), BTreeMap::new(), 0.0, 0.0);
    for (kernel, launch) in &launches.kernels {
        let Some(KernelKind::Compute { class, is_fp32 }) = device.names.all[usize::from(kernel.name)].kernel
        else {
            continue;
        };
        let time = micros(kernel.span.1 - kernel.span.0);
        let phase = launch.map(|launch| {
            let otherwise = if launch.is_graph && !shows_backward { Phase::Graph } else { Phase::Forward };
            around(&in_phase, launch.start).unwrap_or(otherwise)
        });
        // A convolution often runs as a matrix product, and a kernel's name may say nothing at all.
        let by_operator = launch.filter(|_| matches!(class, Class::MatrixProduct | Class::Other));
        let class = by_operator.and_then(|launch| around(&in_class, launch.start)).unwrap_or(class);
        *phases.entry(phase.unwrap_or(Phase::Unknown)).or_insert(0.0) += time;
        *classes.entry(class).or_insert(0.0) += time;
        fp32 += if is_fp32 { time } else { 0.0 };
        all += time;
        if let Some(launch) = launch {
            let after = products
                .partition_point(|(thread, span, _)| (*thread, span.0) <= (launch.thread, launch.start));
            if products[..after]
                .last()
                .is_some_and(|(thread, span, _)| *thread == launch.thread && launch.start <= span.1)
            {
                product_times[after - 1] += time;
            }
        }
    }
    Compute {
        phases: shares(phases, all),
        classes: shares(classes, all),
        fp32_percent: share(fp32, all),
        products: listed(host, products.iter().map(|product| product.2).zip(product_times)),
        inputs: host.shapes.inputs(),
    }
}

pub(super) fn of_cpu(host: &Host) -> Compute {
    let all = micros(length(host.operators.iter()));
    let products = host.shapes.products.iter().map(|&(_, span, shape)| (shape, micros(span.1 - span.0)));
    Compute {
        phases: shares(operator_times(host, &PHASES, Phase::Forward), all),
        classes: shares(operator_times(host, &CLASSES, Class::Other), all),
        fp32_percent: 0.0,
        products: listed(host, products),
        inputs: host.shapes.inputs(),
    }
}

fn around<T: Copy>(sets: &[(Coverage, T)], time: i64) -> Option<T> {
    sets.iter().find(|(set, _)| set.contains(time)).map(|found| found.1)
}

/// The operators' time in each kind. Where two kinds overlap, the first takes the time.
fn operator_times<T: Copy + Ord>(host: &Host, kinds: &[(Role, T)], rest: T) -> BTreeMap<T, f64> {
    let (mut times, mut before) = (BTreeMap::new(), 0);
    for (index, &(_, kind)) in kinds.iter().enumerate() {
        let so_far = union_of(kinds[..=index].iter().map(|&(role, _)| host.spans(role)));
        let so_far = length(both(so_far, host.operators.iter()));
        times.insert(kind, micros(so_far - before));
        before = so_far;
    }
    times.insert(rest, micros(length(host.operators.iter()) - before));
    times
}

fn shares<T: Ord>(times: BTreeMap<T, f64>, all: f64) -> BTreeMap<T, f64> {
    times.into_iter().map(|(kind, time)| (kind, share(time, all))).filter(|(_, share)| *share > 0.0).collect()
}

/// Takes the time of each call, with the place of its shape.
fn listed(host: &Host, calls: impl Iterator<Item = (usize, f64)>) -> Vec<Product> {
    let product = |(place, times): (usize, Vec<f64>)| {
        let shape = &host.shapes.all[place];
        let (size, usual_us) = (shape.product?, median(times.into_iter())?);
        let operations = size.iter().fold(2.0, |product, &size| product * size as f64);
        Some(Product {
            operator: shape.operator.into(),
            shape: size,
            dtype: shape.dtype.clone(),
            count: shape.count,
            total_us: (usual_us * shape.count as f64).round(),
            tflops: rounded(operations / usual_us / 1e6),
        })
    };
    let by_shape =
        calls.filter(|call| call.1 > 0.0).into_group_map().into_iter().sorted_by_key(|shape| shape.0);
    by_shape
        .filter_map(product)
        .sorted_by(|a, b| b.total_us.total_cmp(&a.total_us))
        .take(LISTED_PRODUCTS)
        .collect()
}

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::{exact, recipe};

use super::*;

fn draw(seed: u64, shape: &[usize], format: Format, scale: f64) -> Tensor {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let value = |_| format.round(random.random_range(-1.0..1.0) * scale);
    Tensor::from_values(shape, format, &(0..shape.iter().product()).map(value).collect::<Vec<_>>())
}

fn matmul([m, k, n]: [usize; 3], format: Format) -> Product {
    Product::new(draw(1, &[m, k], format, 1.0), draw(2, &[k, n], format, 1.0))
}

fn parsed(text: &str) -> Recipe {
    toml::from_str(&text.replace("; ", "\n")).unwrap()
}

/// Searches, and checks that a replay gives what it claims.
fn searched(product: &Product, result: &Tensor) -> Option<Replay> {
    let declared = product.a.format().unwrap();
    let found = search(product, declared, result, &exact::product(product, declared).unwrap())?;
    let again = recipe::product(product, &found.recipe, declared).unwrap();
    assert!(!evidence::differences(&again, &found.replayed).contains(&true));
    let matches = evidence::differences(&again, result).iter().filter(|differs| !**differs).count();
    assert_eq!(found.matched, matches as f64 / result.len() as f64);
    Some(found)
}

fn recovered(product: &Product, text: &str) -> Replay {
    let result = recipe::product(product, &parsed(text), product.a.format().unwrap()).unwrap();
    let found = searched(product, &result).unwrap_or_else(|| panic!("nothing replays {text}"));
    assert_eq!(found.matched, 1.0, "{text}: {}", serde_json::to_string(&found.recipe).unwrap());
    found
}

#[test]
fn recipes_are_recovered_key_for_key() {
    let product = matmul([24, 300, 20], Format::F32);
    for text in [
        "order = 'sequential'; fma = false",
        "order = 'blocks(192)'; fma = true",
        "order = 'blocks(77)'; fma = false",
        "order = 'blocks(128, balance=8)'; fma = true",
        "order = 'lanes(8, combine=fold, tail=after)'; fma = true",
        "order = 'split-k(7, combine=pairwise)'; fma = true",
        "order = 'kahan'; fma = false",
        "accumulate = 'f64'",
        "order = 'blocks(256)'; round_inputs = 'tf32-truncate'",
        "round_inputs = 'bf16'; tensor_core = 'a100'",
        "order = 'fused(16)'; round_inputs = 'f16'; accumulate = 'f16'",
        "order = 'split-k(4)'; fma = true; partials = 'bf16'",
        "order = 'sequential'; fma = true; rounding = 'toward-zero'",
        "order = 'blocks(256)'; fma = true; regions = [{ rows = '0..20', \
         columns = '0..2 every 6 until 14', order = 'blocks(256, inner=lanes(2))' }]",
    ] {
        let found = recovered(&product, text);
        assert_eq!(found.recipe, parsed(text), "{text}");
        assert!(found.decisive || text == "accumulate = 'f64'");
    }
}

#[test]
fn narrow_arithmetic_is_named_under_every_declared_format() {
    for (format, text) in [
        (
            Format::F64,
            "order = 'blocks(256)'; fma = true; round_inputs = 'f32'; accumulate = 'f32'",
        ),
        (Format::F64, "order = 'sequential'; round_inputs = 'f32'"),
        (Format::F16, "order = 'sequential'; fma = true; accumulate = 'f16'"),
        (Format::F16, "tensor_core = 'h100'; output = 'f32'"),
        (
            Format::Bf16,
            "order = 'split-k(7, combine=pairwise)'; partials = 'bf16'; \
             combine_in = 'bf16'",
        ),
    ] {
        assert_eq!(recovered(&matmul([20, 290, 18], format), text).recipe, parsed(text), "{text}");
    }
}

#[test]
fn epilogues_means_and_batches_are_replayed() {
    let scaled = Product {
        c: Some(draw(3, &[9, 11], Format::F32, 5.0)),
        alpha: 0.3,
        beta: 0.7,
        ..matmul([9, 600, 11], Format::F32)
    };
    recovered(&scaled, "order = 'blocks(256)'; fma = true; epilogue = 'per-block-fused'");
    recovered(&scaled, "fma = true; epilogue = 'start'; prescale = 'b'");
    let mean =
        Product { divisor: 333.0, ..Product::row_sums(draw(4, &[50, 333], Format::F32, 1.0)) };
    recovered(
        &mean,
        "order = 'halves(128, align=8, inner=lanes(8, combine=pairwise, tail=after))'; \
         divide = 'reciprocal'",
    );
    let batch = Product::new(
        draw(5, &[3, 9, 40], Format::F64, 1.0),
        draw(6, &[3, 40, 14], Format::F64, 1.0),
    );
    recovered(
        &batch,
        "fma = true; regions = [{ rows = '8', order = 'blocks(8)' }, \
         { columns = '12..', order = 'lanes(4)' }]",
    );
}

#[test]
fn conventions_are_reported_only_where_they_explain_bits() {
    let tiny = Product::new(
        draw(7, &[16, 40], Format::F32, 1e-18),
        draw(8, &[40, 16], Format::F32, 1e-18),
    );
    assert!(recovered(&tiny, "fma = true; subnormals = 'flush'").recipe.subnormals.is_some());
    assert_eq!(recovered(&tiny, "fma = true").recipe.subnormals, None);
    let ordinary = matmul([16, 40, 16], Format::F32);
    assert_eq!(recovered(&ordinary, "fma = true; subnormals = 'flush'").recipe.subnormals, None);
    let a = Tensor::from_values(&[1, 2], Format::F32, &[0.0, 1.0]).to_sparse();
    let sparse = Product::new(a, Tensor::from_values(&[2, 1], Format::F32, &[f64::INFINITY, 2.0]));
    assert_eq!(
        recovered(&sparse, "unstored = 'skip'").recipe.unstored,
        Some(recipe::Unstored::Skip)
    );
    assert_eq!(recovered(&sparse, "").recipe.unstored, None);
}

#[test]
fn faults_are_left_unmatched_and_unknown_orders_unclaimed() {
    let product = matmul([32, 200, 32], Format::F32);
    let mut values =
        recipe::product(&product, &parsed("order = 'blocks(64)'; fma = true"), Format::F32)
            .unwrap()
            .to_f64()
            .into_owned();
    values[64..128].fill(0.0);
    let found = searched(&product, &Tensor::from_values(&[32, 32], Format::F32, &values)).unwrap();
    assert_eq!(
        (found.recipe, found.matched),
        (parsed("order = 'blocks(64)'; fma = true"), 1.0 - 64.0 / 1024.0)
    );
    for text in ["order = 'shuffle(5)'", "order = 'shuffle(6)'; fma = true"] {
        assert!(
            searched(&product, &recipe::product(&product, &parsed(text), Format::F32).unwrap())
                .is_none()
        );
    }
}

#[test]
fn a_match_on_two_elements_is_a_witness_with_rivals() {
    let found = recovered(&matmul([1, 9, 2], Format::F32), "order = 'lanes(8)'");
    assert!(!found.decisive && found.rivals > 0);
}

#[test]
fn what_the_data_cannot_show_is_left_out() {
    let halves = draw(9, &[30, 40], Format::F32, 1.0).mapped(Format::F32, &|values| {
        values.iter_mut().for_each(|x| *x = if *x > 0.0 { 4.0 } else { 0.0 })
    });
    let exact_products = Product::new(halves, draw(2, &[40, 30], Format::F32, 1.0));
    assert_eq!(recovered(&exact_products, "fma = true").recipe, parsed("order = 'sequential'"));
    let sums = |k| Product::row_sums(draw(4, &[200, k], Format::F32, 1.0));
    let five = recovered(&sums(5), "order = 'lanes(8, combine=fold)'");
    assert_eq!(five.recipe, parsed("order = 'fold'"));
    let lanes = "lanes(8, combine=pairwise, tail=after)";
    let one_leaf = recovered(&sums(100), &format!("order = 'halves(128, align=8, inner={lanes})'"));
    assert_eq!(one_leaf.recipe, parsed(&format!("order = '{lanes}'")));
}

/// The result of a kernel that is given each element's pairs of factors.
fn by_loop(product: &Product, kernel: impl Fn(&[(f32, f32)]) -> f32) -> Tensor {
    let ((m, k, n), format) = (product.sizes(), product.a.format().unwrap());
    let (a, b) = (product.a.to_f32(), product.b.as_ref().unwrap().to_f32());
    let element = |at: usize| {
        let terms: Vec<_> =
            (0..k).map(|term| (a[at / n * k + term], b[term * n + at % n])).collect();
        format.round(kernel(&terms).into())
    };
    Tensor::from_values(&[m, n], format, &(0..m * n).map(element).collect::<Vec<_>>())
}

#[track_caller]
fn replayed_whole(product: &Product, kernel: impl Fn(&[(f32, f32)]) -> f32) -> Recipe {
    let found = searched(product, &by_loop(product, kernel)).expect("a recipe is found");
    assert_eq!((found.matched, &found.recipe.regions), (1.0, &None), "{:?}", product.sizes());
    found.recipe
}

fn fused(sum: f32, &(x, y): &(f32, f32)) -> f32 {
    x.mul_add(y, sum)
}

fn unfused(sum: f32, &(x, y): &(f32, f32)) -> f32 {
    sum + x * y
}

/// The lanes of a vector after the terms have gone round them.
fn vector(
    mut lanes: Vec<f32>,
    terms: &[(f32, f32)],
    take: fn(f32, &(f32, f32)) -> f32,
) -> Vec<f32> {
    let count = lanes.len();
    terms
        .iter()
        .enumerate()
        .for_each(|(at, term)| lanes[at % count] = take(lanes[at % count], term));
    lanes
}

fn halved(lanes: &[f32]) -> Vec<f32> {
    lanes.iter().zip(&lanes[lanes.len() / 2..]).map(|(low, high)| low + high).collect()
}

fn in_pairs(lanes: &[f32]) -> f32 {
    match lanes.split_at(lanes.len() / 2) {
        ([], only) => only[0],
        (low, high) => in_pairs(low) + in_pairs(high),
    }
}

/// One lane of `vdpbf16ps`, after Intel's manual.
fn dpbf16(sum: f32, pair: &[(f32, f32)]) -> f32 {
    let flushed = |x: f32| if x.is_subnormal() { 0f32.copysign(x) } else { x };
    pair.iter().rev().fold(sum, |sum, &(x, y)| flushed(flushed(x).mul_add(flushed(y), sum)))
}

#[test]
fn bf16_pairs_are_found_though_few_elements_show_them() {
    let blocked = |terms: &[(f32, f32)]| {
        terms.chunks(512).map(|block| block.chunks(2).fold(0.0, dpbf16)).sum()
    };
    let found = replayed_whole(&matmul([150, 701, 150], Format::Bf16), blocked);
    assert_eq!(found, parsed("order = 'blocks(512, inner=reversed(2))'"));
    let [a, b] = [1, 2].map(|seed| draw(seed, &[24, 24], Format::Bf16, 1e-18));
    let found = replayed_whole(&Product::new(a, b), blocked);
    assert!(found.subnormals.is_some() && found.order == "reversed(2)".parse().ok());
    // Flushing makes the order show in a short vector. oneDNN itself flushes only within the lanes.
    let [a, b] =
        [[60, 141], [141, 1]].map(|shape| draw(shape[1] as u64, &shape, Format::Bf16, 1e-18));
    replayed_whole(&Product::new(a, b), |terms| {
        let mut lanes = [0.0; 16];
        terms
            .chunks(2)
            .enumerate()
            .for_each(|(at, pair)| lanes[at % 16] = dpbf16(lanes[at % 16], pair));
        let add = |x: f32, y: f32| dpbf16(x, &[(y, 1.0)]);
        let [a, b, c, d] = [0, 1, 2, 3]
            .map(|at| add(add(lanes[at], lanes[at + 8]), add(lanes[at + 4], lanes[at + 12])));
        add(add(a, b), add(c, d))
    });
}

#[test]
fn the_avx512_dot_product_of_openblas_is_found_at_every_length() {
    for k in [45, 64, 96, 175, 1003] {
        replayed_whole(&matmul([40, k, 1], Format::F32), |terms| {
            let wide = vector(vec![0.0; 64], &terms[..k / 64 * 64], fused);
            let narrow = wide.chunks(16).flat_map(halved).collect();
            let four = vector(narrow, &terms[k / 64 * 64..k / 32 * 32], fused);
            let one: Vec<f32> = (0..8).map(|lane| four[lane..].iter().step_by(8).sum()).collect();
            let tail = terms[k / 32 * 32..].iter().map(|(x, y)| f64::from(x * y));
            (tail.sum::<f64>() + f64::from(in_pairs(&halved(&one)))) as f32
        });
    }
}

#[test]
fn loops_that_fuse_only_some_terms_are_found() {
    // The last is too large to be replayed whole for each guess.
    for (sizes @ [_, k, _], width) in [([20, 29, 20], 8), ([9, 1001, 13], 4), ([130, 259, 130], 2)]
    {
        let product = matmul(sizes, Format::F32);
        let found = replayed_whole(&product, |terms| {
            let (body, tail) = terms.split_at(k - k % width);
            tail.iter().fold(body.iter().fold(0.0, unfused), fused)
        });
        assert_eq!(found.describe(), "one running sum in index order, FMA for some terms");
    }
    replayed_whole(&matmul([20, 63, 20], Format::F32), |terms| {
        let half = halved(&vector(vec![0.0; 8], &terms[..56], unfused));
        terms[60..].iter().fold(halved(&halved(&vector(half, &terms[56..60], fused)))[0], fused)
    });
    // BLIS has it the other way round.
    replayed_whole(&matmul([1, 47, 40], Format::F32), |terms| {
        terms[40..].iter().fold(in_pairs(&vector(vec![0.0; 8], &terms[..40], fused)), unfused)
    });
}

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

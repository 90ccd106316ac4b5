//! What the keys and the orders mean, against answers worked out by other means.

use crate::number::arithmetic::{Elementwise, Raised};
use crate::recipe::{self, Indices, InputRounding, Order, Plan, PlanStep, tensor_core};
use crate::tensor::Product;

use super::*;

/// The additions of an order, with brackets around every sum that is added to another.
fn drawn(order: &str, k: usize) -> String {
    let plan = Plan::new(&order.parse().unwrap(), k).unwrap();
    let (mut stack, mut taken): (Vec<Vec<String>>, _) = (Vec::new(), 0..);
    for &step in &plan.steps {
        match step {
            PlanStep::Zero => stack.push(Vec::new()),
            PlanStep::Terms { count, .. } => {
                let terms = taken.by_ref().take(count as usize).map(|at| plan.term(at).to_string());
                stack.last_mut().unwrap().extend(terms);
            }
            _ => {
                let top = stack.pop().unwrap();
                stack.last_mut().unwrap().push(format!("({})", top.join("+")));
            }
        }
    }
    stack.concat().join("+")
}

#[test]
fn orders_add_as_documented() {
    for (order, k, expected) in [
        ("sequential", 3, "0+1+2"),
        ("reversed", 3, "2+1+0"),
        ("reversed(2)", 5, "1+0+3+2+4"),
        ("pairwise", 7, "0+1+(2+3)+(4+5+(6))"),
        ("fold", 6, "0+4+(2)+(1+5+(3))"),
        ("lanes(2)", 5, "0+2+4+(1+3)"),
        ("lanes(3, tail=first)", 5, "0+3+4+(1)+(2)"),
        ("lanes(2, tail=after, unroll=2)", 7, "0+2+(1+3)+4+5+6"),
        ("lanes(2, tail=before)", 5, "4+(0+2)+(1+3)"),
        ("lanes(3, tail=apart)", 5, "0+(1)+(2)+(3+4)"),
        ("lanes(2, take=2)", 7, "0+1+4+5+(2+3+6)"),
        ("lanes(4, take=2, inner=reversed)", 3, "1+0+(2)"),
        ("lanes(2, take=2, unroll=2)", 7, "0+1+4+6+(2+3+5)"),
        ("lanes(2, take=2, tail=after)", 7, "0+1+(2+3)+4+5+6"),
        ("blocks([3, 2])", 8, "0+1+2+(3+4)+(5+6)+(7)"),
        ("blocks(4, balance=1)", 9, "0+1+2+3+(4+5+6)+(7+8)"),
        ("blocks(4, balance=2)", 9, "0+1+2+3+(4+5)+(6+7+8)"),
        ("lanes(2, inner=reversed, unroll=2)", 7, "2+0+4+6+(3+1+5)"),
        ("split-k(3)", 7, "0+1+2+(3+4+5)+(6)"),
        ("split-k(3, sizes=even)", 7, "0+1+2+(3+4)+(5+6)"),
        ("split-k(2, align=4)", 5, "0+1+2+3+(4)"),
        ("halves(2)", 5, "0+1+(2+(3+4))"),
        ("cascade(2, levels=3)", 9, "0+1+(2+3)+(4+5+(6+7))+(8)"),
        ("chain(sequential, lanes(2), first=1)", 5, "0+1+3+(2+4)"),
        ("chain(reversed, blocks(2), remainder=4)", 6, "1+0+(2+3)+(4+5)"),
        ("unrolled(3, inner=tree(0+(1+2)))", 7, "0+(1+2)+3+(4+5)+6"),
        ("tree((2+0)+(1+3)+4)", 5, "2+0+(1+3)+4"),
    ] {
        assert_eq!(drawn(order, k), expected, "{order}");
    }
}

#[test]
fn a_seeded_shuffle_never_changes() {
    assert_eq!(drawn("shuffle(1)", 8), "6+1+0+7+5+4+2+3");
    assert_ne!(drawn("shuffle(2)", 8), drawn("shuffle(1)", 8));
}

#[test]
fn text_reads_back_as_it_was_written() {
    for text in ORDERS {
        assert_eq!(text.parse::<Order>().unwrap().to_string(), text);
    }
    for text in ["7", "696..", "0, 4..6 every 12 until 600, 9 every 2"] {
        assert_eq!(text.parse::<Indices>().unwrap().to_string(), text);
    }
    for text in ["tf32", "tf32-away", "bf16-truncate"] {
        assert_eq!(text.parse::<InputRounding>().unwrap().to_string(), text);
    }
    assert_eq!(
        Indices::from_sorted(&[0, 1, 4, 5, 8, 9, 11]).to_string(),
        "0..2 every 4 until 10, 11"
    );
    assert_eq!(recipe("fma = true; tile = 4").keys(), ["fma", "tile"]);
}

#[test]
fn bad_orders_say_what_to_write() {
    let deep = "lanes(2, inner=".repeat(100);
    for (text, expected) in [
        ("lanes", "write it like `lanes(8)`"),
        ("split-k", "write it like `split-k(4)`"),
        ("pairwize", "did you mean `pairwise`?"),
        ("blocks(0)", "0 is not from 1"),
        ("lanes(4, combin=fold)", "did you mean `combine`?"),
        ("blocks(4", "expected `)`"),
        ("blocks(4, combine=fused(2))", "combine_in"),
        ("tree(0+2)", "lacks term 1"),
        ("fold fold", "expected the end"),
        (&deep, "nest at most"),
    ] {
        let message = text.parse::<Order>().unwrap_err().to_string();
        assert!(message.contains(expected), "{text}: {message}");
    }
}

fn dot(a: &[f64], b: &[f64], format: Format) -> Product {
    Product::new(
        Tensor::from_values(&[1, a.len()], format, a),
        Tensor::from_values(&[b.len(), 1], format, b),
    )
}

fn value(product: &Product, text: &str) -> f64 {
    recipe::product(product, &recipe(text), product.a.format().unwrap()).unwrap().get(0)
}

#[test]
fn impossible_recipes_point_at_their_key() {
    let product = Product { alpha: 2.0, ..dot(&[1.0; 3], &[1.0; 3], Format::F32) };
    for (text, key) in [
        ("partials = 'f16'", "partials"),
        ("order = 'tree(0+1)'", "order"),
        ("order = 'fused(4)'; accumulate = 'f64'", "order"),
        ("epilogue = 'start'", "epilogue"),
        ("instruction = 'wgmma'", "instruction"),
        ("tensor_core = 'h100'; order = 'kahan'", "order"),
        ("tensor_core = 'h100'; rounding = 'up'", "rounding"),
        ("tensor_core = 'v100'", "tensor_core"),
        ("regions = [{ order = 'tree(0)' }]", "regions"),
    ] {
        assert_eq!(recipe::product(&product, &recipe(text), Format::F32).unwrap_err().key, [key]);
    }
}

#[test]
fn recipes_agree_with_plain_loops() {
    let [a, b] = [7, 8].map(|seed| draw(&mut random(seed), &[300], Format::F32, 1.0));
    let terms: Vec<(f32, f32)> =
        a.to_f32().iter().copied().zip(b.to_f32().iter().copied()).collect();
    let fused = |start: f32, terms: &[(f32, f32)]| {
        terms.iter().fold(start, |sum, (a, b)| a.mul_add(*b, sum))
    };
    let plain = dot(&a.to_f64(), &b.to_f64(), Format::F32);
    let c = Some(Tensor::from_values(&[1, 1], Format::F32, &[3.25]));
    let scaled = Product { c, alpha: 0.3, beta: 0.7, ..plain.clone() };
    let kahan = terms.iter().fold((0f32, 0f32), |(sum, error), (a, b)| {
        let corrected = a * b - error;
        (sum + corrected, ((sum + corrected) - sum) - corrected)
    });
    let wide = |sum: f32, group: &[(f32, f32)]| {
        group.iter().fold(f64::from(sum), |sum, &(a, b)| sum + f64::from(a) * f64::from(b)) as f32
    };
    let half = |x: f32| Format::F16.round(x.into()) as f32;
    for (product, text, expected) in [
        (&plain, "", terms.iter().fold(0.0, |sum, (a, b)| sum + a * b)),
        (&plain, "fma = true", fused(0.0, &terms)),
        (&plain, "order = 'kahan'", kahan.0),
        (&plain, "order = 'fused(16)'", terms.chunks(16).fold(0.0, wide)),
        (
            &plain,
            "order = 'split-k(3)'; fma = true; partials = 'f16'",
            terms.chunks(100).map(|part| half(fused(0.0, part))).sum(),
        ),
        (&scaled, "fma = true", 0.3 * fused(0.0, &terms) + 0.7 * 3.25),
        (&scaled, "fma = true; epilogue = 'fused'", fused(0.0, &terms).mul_add(0.3, 0.7 * 3.25)),
        (
            &scaled,
            "fma = true; epilogue = 'start'; prescale = 'a'",
            terms.iter().fold(0.7 * 3.25, |sum, (a, b)| (0.3 * a).mul_add(*b, sum)),
        ),
        (
            &scaled,
            "fma = true; order = 'blocks(64)'; epilogue = 'per-block-fused'",
            terms.chunks(64).fold(0.7 * 3.25, |c, block| fused(0.0, block).mul_add(0.3, c)),
        ),
    ] {
        assert_eq!(value(product, text), f64::from(expected), "{text}");
    }
}

#[test]
fn split_tensor_core_chains_are_added_in_the_named_format() {
    let [a, b] =
        [9, 10].map(|seed| draw(&mut random(seed), &[96], Format::F16, 1.0).to_f64().into_owned());
    let unit =
        tensor_core::CoreUnit::new(tensor_core::Generation::A100, None, Format::F16, Format::F32)
            .unwrap();
    let part =
        |at: usize| Format::F16.round(unit.dot(&a[at * 32..][..32], &b[at * 32..][..32], 0.0));
    let mut product = dot(&a, &b, Format::F16);
    let found = value(
        &product,
        "tensor_core = 'a100'; order = 'split-k(3)'; partials = 'f16'; combine_in = 'f16'",
    );
    assert_eq!(found, Format::F16.round(Format::F16.round(part(0) + part(1)) + part(2)));
    product.c = Some(Tensor::from_values(&[1, 1], Format::F32, &[1000.25]));
    assert_eq!(value(&product, "tensor_core = 'a100'; output = 'f32'"), unit.dot(&a, &b, 1000.25));
}

#[test]
fn an_unstored_zero_meets_infinity_unless_it_is_skipped() {
    let mut product = dot(&[0.0, 1.0], &[f64::INFINITY, 2.0], Format::F32);
    product.a = product.a.to_sparse();
    assert!(value(&product, "").is_nan());
    assert_eq!(value(&product, "unstored = 'skip'"), 2.0);
    let operands = [[0.0, 0.0, 1.0], [0.0, -2.0, 0.0]]
        .map(|x| Tensor::from_values(&[3], Format::F32, &x).to_sparse());
    let divided = |text| {
        bits(&recipe::elementwise(Elementwise::Div, &operands, &recipe(text), Format::F32).unwrap())
    };
    assert_eq!(divided(""), [0x7fc0_0000, 0x8000_0000, 0x7f80_0000]);
    assert_eq!(divided("unstored = 'skip'"), [0, 0, 0x7f80_0000]);
    let raised = |text| {
        recipe::elementwise_exceptions(Elementwise::Div, &operands, &recipe(text), Format::F32)
            .unwrap()
    };
    assert_eq!(raised("").invalid, Raised { count: 1, first: Some(0) });
    assert_eq!(raised("").divide_by_zero, Raised { count: 1, first: Some(2) });
    assert_eq!(raised("unstored = 'skip'").invalid, Raised::default());
}

#[test]
fn descriptions_are_short_phrases() {
    assert_eq!(recipe("").describe(), "one running sum in index order, no FMA");
    assert_eq!(
        recipe("order = 'blocks(192)'; fma = true").describe(),
        "blocks of 192 along k, FMA"
    );
    assert_eq!(recipe("tensor_core = 'h100'").describe(), "emulated H100 tensor cores");
}

#[test]
fn traces_show_where_two_recipes_part() {
    let product = dot(&[1.0, 1.0, 3e7_f32.into(), 1.0, 1.0, 1.0], &[1.0; 6], Format::F32);
    let [running, blocked] = ["", "order = 'blocks(3)'"]
        .map(|text| recipe::trace(&product, &recipe(text), Format::F32, 0).unwrap());
    let values: Vec<f64> = blocked.steps.iter().map(|step| step.value).collect();
    assert_eq!(values, [1.0, 2.0, 30_000_002.0, 1.0, 2.0, 3.0, 30_000_004.0]);
    assert_eq!(blocked.indices(5).to_string(), "3..6");
    assert_eq!(running.parting(&blocked), recipe::Parting { grouping: Some(3), value: None });
    let wide = recipe::trace(&product, &recipe("accumulate = 'f64'"), Format::F32, 0).unwrap();
    assert_eq!(running.parting(&wide), recipe::Parting { grouping: None, value: Some((3, 3)) });
}

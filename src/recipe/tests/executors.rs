//! Every vectorised path against the scalar machine.

use crate::number::arithmetic::{Elementwise, Exceptions, Fpu};
use crate::number::vector::at_each_width;
use crate::recipe::scalar::{ElementInputs, PlanMachine};
use crate::recipe::{self, Order};
use crate::tensor::Product;

use super::*;

/// The result and the exceptions, one element at a time.
fn plainly(product: &Product, recipe: &Recipe, declared: Format) -> (Vec<u64>, Exceptions) {
    let ((m, k, n), settled) = (product.sizes(), recipe.settle_regions(product, declared).unwrap());
    let plans: Vec<_> = settled.iter().map(|settled| settled.plan(k).unwrap()).collect();
    let mut exceptions = Exceptions::default();
    let element = |index: usize| {
        let which = recipe.region_of(index / n % m, index % n).map_or(0, |region| region + 1);
        let mut machine = PlanMachine::new(&settled[which]);
        let value =
            machine.evaluate(&plans[which], &ElementInputs::of(product, index), &mut |_, _, _| {});
        exceptions = exceptions.merge(Exceptions::of_element(index, machine.flags));
        settled[0].output.encode(value)
    };
    ((0..product.batches() * m * n).map(element).collect(), exceptions)
}

fn check_all(cases: &[(Product, Recipe, Format)]) {
    let run = |(product, recipe, declared): &(Product, Recipe, Format)| {
        bits(&recipe::product(product, recipe, *declared).unwrap())
    };
    let found = at_each_width(|| cases.iter().map(run).collect::<Vec<_>>());
    for (at, (product, recipe, declared)) in cases.iter().enumerate() {
        let (expected, exceptions) = plainly(product, recipe, *declared);
        let case = || format!("case {at}: {product:?} {}", serde_json::to_string(recipe).unwrap());
        for found in &found {
            let wrong = (0..expected.len()).find(|&index| found[at][index] != expected[index]);
            assert_eq!(
                wrong.map(|index| (index, found[at][index], expected[index])),
                None,
                "{}",
                case()
            );
        }
        if at % 4 == 0 {
            assert_eq!(
                recipe::product_exceptions(product, recipe, *declared).unwrap(),
                exceptions,
                "{}",
                case()
            );
        }
    }
}

fn pick<T: Copy>(random: &mut ChaCha8Rng, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())]
}

fn factor(
    random: &mut ChaCha8Rng,
    batch: usize,
    [rows, columns]: [usize; 2],
    format: Format,
    scale: f64,
) -> Tensor {
    match random.random_range(0..4) {
        0 => draw(random, &[batch, columns, rows], format, scale).transposed(),
        1 => draw(random, &[1, rows, columns], format, scale).broadcast_to(&[batch, rows, columns]),
        _ => draw(random, &[batch, rows, columns], format, scale),
    }
}

/// Keeps about `density` of the entries, and makes a few of those infinite.
fn thinned(random: &mut ChaCha8Rng, tensor: &Tensor, density: f64, infinite: f64) -> Tensor {
    let format = tensor.format().unwrap();
    let thin = |&x: &f64| match random.random::<f64>() / density {
        1.0.. => 0.0,
        draw if draw < infinite => format.round(f64::INFINITY),
        _ => x,
    };
    let dense = Tensor::from_values(
        tensor.shape(),
        format,
        &tensor.to_f64().iter().map(thin).collect::<Vec<_>>(),
    );
    if density < 1.0 { dense.to_sparse() } else { dense }
}

fn random_case(random: &mut ChaCha8Rng, order: &str, sparse: bool) -> (Product, Recipe, Format) {
    let format = pick(random, &[Format::F32, Format::F32, Format::F64, Format::F16, Format::Bf16]);
    let shapes = [
        [1, 7, 37, 19],
        [2, 13, 9, 6],
        [1, 1, 700, 1],
        [1, 41, 45, 1],
        [1, 2, 33, 21],
        [9, 2, 11, 3],
        [1, 3, 0, 5],
        [1, 5, 530, 1],
        [1, 7, 1, 7],
        [1, 5, 300, 5],
    ];
    let [batch, m, k, n] = pick(random, &shapes);
    let scale = pick(
        random,
        &[1.0, 1.0, 1.0, format.min_normal().sqrt(), format.max_finite().sqrt() / 4.0],
    );
    let mut product = Product::new(
        factor(random, batch, [m, k], format, scale),
        factor(random, batch, [k, n], format, scale),
    );
    if sparse {
        let (densities, infinite) = (
            pick(random, &[[0.1, 1.0], [1.0, 0.1], [0.1, 0.1], [0.4, 0.1], [0.4, 0.4]]),
            pick(random, &[0.0, 0.0, 0.01]),
        );
        product.a = thinned(random, &product.a, densities[0], infinite);
        product.b = product.b.map(|b| thinned(random, &b, densities[1], infinite));
    }
    if n == 1 && random.random() {
        (product.b, product.divisor) = (None, pick(random, &[1.0, k as f64]));
    } else if random.random() {
        product.c = Some(factor(random, batch, [m, n], format, scale * scale));
        (product.alpha, product.beta) = (pick(random, &[1.0, -0.3]), pick(random, &[1.0, 0.7]));
    }
    let options = [
        &["", "fma = true"][..],
        &[
            "",
            "",
            "",
            "",
            "accumulate = 'f16'",
            "accumulate = 'f32'",
            "accumulate = 'f64'",
            "accumulate = 'e4m3'",
        ],
        &[
            "",
            "",
            "",
            "",
            "",
            "",
            "rounding = 'down'",
            "rounding = 'toward-zero'",
            "rounding = 'up'",
            "rounding = 'away'",
        ],
        &[
            "",
            "",
            "",
            "",
            "subnormals = 'flush'",
            "subnormals = 'flush-inputs'",
            "subnormals = 'flush-results'",
        ],
        &[
            "",
            "",
            "",
            "round_inputs = 'tf32-away'",
            "output = 'f32'",
            "divide = 'reciprocal'",
            "prescale = 'a'",
        ],
        &[
            "",
            "",
            "partials = 'bf16'",
            "combine_in = 'f64'",
            "partials = 'f16'; combine_in = 'f16'",
        ],
        &[
            "",
            "epilogue = 'start'",
            "epilogue = 'fused'",
            "epilogue = 'fused-beta'",
            "epilogue = 'per-block'",
            "epilogue = 'per-block-fused'",
        ],
        &["", "unstored = 'skip'"],
        &[
            "",
            "",
            "",
            "regions = [{ rows = '1 every 3', order = 'lanes(2)' }, \
             { rows = '2..', columns = '0, 2..4 every 5', fma = true }]",
        ],
    ];
    loop {
        let chosen: Vec<&str> = options.iter().map(|choices| pick(random, choices)).collect();
        let recipe = recipe(&format!("order = '{order}'; {}", chosen.join("; ")));
        if recipe.settle_regions(&product, format).is_ok() {
            return (product, recipe, format);
        }
    }
}

#[test]
fn dense_products_equal_the_scalar_machine() {
    let mut random = random(1);
    check_all(
        &ORDERS
            .repeat(25)
            .iter()
            .map(|order| random_case(&mut random, order, false))
            .collect::<Vec<_>>(),
    );
}

#[test]
fn sparse_products_equal_the_scalar_machine() {
    let mut random = random(2);
    check_all(
        &ORDERS
            .repeat(20)
            .iter()
            .map(|order| random_case(&mut random, order, true))
            .collect::<Vec<_>>(),
    );
}

#[test]
fn the_processors_own_arithmetic_equals_the_scalar_machine_in_every_order() {
    let mut random = random(3);
    let mut cases = Vec::new();
    for (at, order) in ORDERS.into_iter().enumerate() {
        for (which, [m, k, n]) in [[7, 270, 17], [1, 5000, 1], [70, 37, 1]].into_iter().enumerate()
        {
            let format = if (at + which) % 3 == 0 && !order.parse::<Order>().unwrap().widens() {
                Format::F64
            } else {
                Format::F32
            };
            let mut product = Product::new(
                factor(&mut random, 1, [m, k], format, 1.0),
                factor(&mut random, 1, [k, n], format, 1.0),
            );
            product.c = random.random::<bool>().then(|| draw(&mut random, &[1, m, n], format, 1.0));
            cases.push((
                product,
                recipe(&format!(
                    "order = '{order}'; epilogue = 'start'; fma = {}",
                    random.random::<bool>()
                )),
                format,
            ));
        }
    }
    check_all(&cases);
}

#[test]
fn emulated_sums_side_by_side_equal_the_scalar_machine_at_the_ends_of_the_range() {
    let mut random = random(9);
    let mut cases = Vec::new();
    for format in [Format::F64, Format::F32, Format::F16] {
        for rounding in ["nearest-even", "nearest-away", "toward-zero", "up", "down"] {
            for order in ["sequential", "kahan", "wide(3)", "fused(2)"].repeat(4) {
                let (least, most) = (format.min_normal().sqrt(), format.max_finite().sqrt());
                let scale = pick(&mut random, &[1.0, least, most / 4.0]);
                let [a, b] =
                    [[70, 7], [7, 2]].map(|shape| draw(&mut random, &shape, format, scale));
                let a = thinned(&mut random, &a, 0.5, 0.01).to_dense();
                let subnormals = ["keep", "keep", "flush", "flush-inputs", "flush-results"];
                let recipe = recipe(&format!(
                    "order = '{order}'; rounding = '{rounding}'; accumulate = '{format}'; \
                     subnormals = '{}'; fma = {}",
                    pick(&mut random, &subnormals),
                    random.random::<bool>()
                ));
                let product = Product::new(a, b);
                if recipe.settle(&product, format).is_ok() {
                    cases.push((product, recipe, format));
                }
            }
        }
    }
    check_all(&cases);
}

#[test]
fn threaded_products_equal_the_scalar_machine() {
    let mut random = random(4);
    let cases = [
        ([160, 100, 140], "blocks(30)"),
        ([1, 300_000, 1], "pairwise"),
        ([1, 300_000, 1], ORDERS[28]),
        ([700, 400, 1], "sequential"),
    ];
    check_all(&cases.map(|([m, k, n], order)| {
        let product = Product::new(
            draw(&mut random, &[m, k], Format::F32, 1.0),
            draw(&mut random, &[k, n], Format::F32, 1.0),
        );
        (product, recipe(&format!("order = '{order}'; fma = true")), Format::F32)
    }));
}

#[test]
fn unstored_zeros_settle_compensation_and_sign_zeros_as_in_the_scalar_machine() {
    let (mut random, mut cases) = (random(7), Vec::new());
    let recipes = [
        "order = 'kahan'",
        "order = 'kahan'; fma = true",
        "order = 'kahan'; accumulate = 'f16'",
        "rounding = 'down'",
        "rounding = 'down'; order = 'pairwise'",
    ];
    for text in recipes {
        for (densities, scale) in [
            ([0.02, 1.0], 1.0),
            ([1.0, 0.02], 1.0),
            ([0.02, 1.0], 1e19),
            ([0.02, 1.0], 1e-20),
            ([0.01, 0.01], 1.0),
        ] {
            let [a, b] =
                [([12, 200], densities[0]), ([200, 9], densities[1])].map(|(shape, density)| {
                    let values = draw(&mut random, &shape, Format::F32, scale);
                    thinned(&mut random, &values, density, 0.0)
                });
            cases.push((Product::new(a, b), recipe(text), Format::F32));
        }
    }
    check_all(&cases);
}

#[test]
fn a_huge_sparse_operand_stays_sparse() {
    const SIDE: usize = 400_000;
    let diagonal = Tensor::from_sparse(&[SIDE, SIDE], Format::F32, crate::tensor::Csr::eye(SIDE));
    let b = draw(&mut random(5), &[SIDE, 1], Format::F32, 1.0);
    let found = recipe::product(
        &Product::new(diagonal, b.clone()),
        &recipe("order = 'pairwise'"),
        Format::F32,
    );
    assert_eq!(found.unwrap().to_f32(), b.to_f32());
}

#[test]
fn elementwise_recipes_equal_scalar_arithmetic() {
    let mut random = random(6);
    for format in [Format::F64, Format::F32, Format::F16] {
        let operands = [(); 3].map(|()| draw(&mut random, &[700], format, 1.0));
        for text in ["", "fma = false", "rounding = 'up'", "accumulate = 'bf16'; fma = false"] {
            let recipe = recipe(text);
            let unit: Fpu = recipe.unit(recipe.accumulate.unwrap_or(format));
            for operation in Elementwise::ALL {
                let expected = |index: usize| {
                    let [a, b, c] = operands.each_ref().map(|operand| operand.get(index));
                    let unfused = operation == Elementwise::Fma && recipe.fma == Some(false);
                    let x = format.round(if unfused {
                        unit.add(unit.mul(a, b), c)
                    } else {
                        unit.apply(operation, [a, b, c])
                    });
                    format.encode(if x.is_nan() { f64::NAN } else { x })
                };
                let found =
                    recipe::elementwise(operation, &operands[..operation.arity()], &recipe, format)
                        .unwrap();
                assert_eq!(
                    bits(&found),
                    (0..700).map(expected).collect::<Vec<_>>(),
                    "{format} {operation:?} {text}"
                );
            }
        }
    }
}

#[test]
fn tensor_core_recipes_equal_the_scalar_machine() {
    let mut random = random(7);
    let [a, b, c] =
        [[5, 70], [70, 9], [5, 9]].map(|shape| draw(&mut random, &shape, Format::F32, 1.0));
    let product = Product { c: Some(c), ..Product::new(a, b) };
    for alpha in [1.0, 0.3] {
        for text in [
            "",
            "round_inputs = 'tf32'",
            "round_inputs = 'f16'; order = 'split-k(3, combine=pairwise)'; partials = 'f16'",
        ] {
            let (product, recipe) = (
                Product { alpha, ..product.clone() },
                recipe(&format!("tensor_core = 'a100'; {text}")),
            );
            let found = recipe::product(&product, &recipe, Format::F32).unwrap();
            assert_eq!(bits(&found), plainly(&product, &recipe, Format::F32).0, "{alpha} {text}");
        }
    }
}

#[test]
fn a_sample_gives_the_elements_of_the_product() {
    let mut random = random(8);
    for order in ORDERS.repeat(6) {
        let (product, recipe, format) = random_case(&mut random, order, false);
        let recipe = recipe.within(None);
        let whole = recipe::product(&product, &recipe, format).unwrap();
        let indices: Vec<usize> = (0..whole.len()).step_by(whole.len().div_ceil(20)).collect();
        if product.sizes().1 > 0 {
            let mut found = vec![0.0; indices.len()];
            recipe::SampledTerms::gather(&product, &indices, recipe::Unstored::Zero)
                .evaluate(&recipe.settle(&product, format).unwrap(), &mut found);
            let expected: Vec<f64> = indices.iter().map(|&index| whole.get(index)).collect();
            assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{product:?} {recipe:?}");
        }
    }
}

#[test]
fn long_sums_that_are_read_in_pieces_equal_the_scalar_machine() {
    let random = &mut ChaCha8Rng::seed_from_u64(77);
    let orders = [
        "sequential",
        "reversed",
        "pairwise",
        "fold",
        "kahan",
        "cascade",
        "fused(7)",
        "shuffle(1)",
        "blocks(9)",
        "lanes(3, inner=pairwise)",
        "lanes(8, inner=lanes(4, inner=cascade, tail=first), tail=before)",
        "halves(128, align=8, inner=lanes(8, combine=pairwise, tail=after))",
    ];
    let mut cases = Vec::new();
    for order in orders {
        for (m, k, format) in
            [(1, 1031, Format::Bf16), (2, 600, Format::F32), (9, 130, Format::F16)]
        {
            let (a, b) =
                (factor(random, 1, [m, k], format, 1.0), draw(random, &[1, k, 1], format, 1.0));
            let product =
                Product { b: random.random::<bool>().then_some(b), ..Product::row_sums(a) };
            let (order, fma) = (Some(order.parse().unwrap()), Some(random.random()));
            cases.push((
                product,
                Recipe { order, fma, output: Some(Format::F32), ..Recipe::default() },
                format,
            ));
        }
    }
    check_all(&cases);
}

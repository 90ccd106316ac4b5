//! Quantisation schemes and scaled products. tests/verdicts/quantised.py has other libraries' kernels.

use fpaudit::number::Format;
use serde_json::Value;

use crate::support::{Sandbox, unwrapped, variant};

const M: usize = 4;
const N: usize = 16;
const K: usize = 128;

/// Numbers from -1 to 1 that f32 holds.
fn noise(count: usize, mut state: u64) -> Vec<f64> {
    let next = |_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 40) as f64 / f64::from(1 << 23) - 1.0
    };
    (0..count).map(next).collect()
}

/// The product of rows along k with rows along k, in f32.
fn product(a: &[f64], b: &[f64]) -> Vec<f64> {
    let dot =
        |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(&a, &b)| a as f32 * b as f32).sum::<f32>();
    a.chunks(K).flat_map(|a| b.chunks(K).map(move |b| dot(a, b).into())).collect()
}

/// Through integers up to `top`, with a scale for each `block`.
fn symmetric(x: &[f64], block: usize, top: f32) -> Vec<f64> {
    let through = |block: &[f64]| {
        let scale = block.iter().fold(0.0, |most, &x| (x as f32).abs().max(most)) / top;
        Vec::from_iter(block.iter().map(|&x| f64::from((x as f32 / scale).round() * scale)))
    };
    x.chunks(block).flat_map(through).collect()
}

/// The verdict and cause of `y`, and all of its report.
#[track_caller]
fn judged(sandbox: &Sandbox, arguments: &str, y: &[f64]) -> (String, Value) {
    sandbox.save("y.npy", &[M, N], Format::F32, y);
    let report = sandbox.run(&format!("judge {arguments} --result y.npy --format json")).json();
    let found = variant(&report, "y");
    let [verdict, cause] = [&found["verdict"], &found["cause"]["summary"]].map(Value::as_str);
    (format!("{}: {}", verdict.unwrap(), cause.unwrap_or_default()), found.clone())
}

#[test]
fn each_scheme_gives_the_values_worked_out_by_hand() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &[4], Format::F32, &[7.0, -2.5, 0.8, 0.2]);
    for (scheme, expected) in [
        // The standard's scale is 1, so 7 saturates, and 2.5 is a tie.
        ("mxfp4", [6.0, -2.0, 1.0, 0.0]),
        ("mxfp4 --rule rceil", [8.0, -2.0, 1.0, 0.0]),
        ("mxfp6", [7.0, -2.5, 0.75, 0.25]),
        ("int4-row", [7.0, -2.0, 1.0, 0.0]),
        // The scale is 7 / -8.
        ("q4_0", [7.0, -2.625, 0.875, 0.0]),
        // 7 / 6 is 1.125 in e4m3.
        ("nvfp4-local", [6.75, -2.25, 0.5625, 0.0]),
        // The last block is short, and has a scale of its own.
        ("e2m1-g3-floor", [6.0, -2.0, 1.0, 0.1875]),
    ] {
        let run = sandbox.run(&format!("exact quantize x.npy --scheme {scheme} -o q.npy"));
        assert_eq!(run.stderr, "");
        assert_eq!(*sandbox.load("q.npy").to_f64(), expected, "{scheme}");
    }
}

#[test]
fn undeclared_quantisation_is_named_and_a_fault_on_top_is_still_wrong() {
    let (sandbox, a, b) = (Sandbox::new(), noise(M * K, 1), noise(N * K, 2));
    sandbox.save("a.npy", &[M, K], Format::F32, &a).save("b.npy", &[N, K], Format::F32, &b);
    let good = product(&symmetric(&a, K, 127.0), &symmetric(&b, 32, 7.0));
    let mut broken = good.clone();
    broken[37] += 0.01;
    for op in ["matmul a.npy b.npy --transpose-b", "'a @ b.T' a.npy b.npy"] {
        assert_eq!(
            judged(&sandbox, op, &good).0,
            "reduced-precision: the left factor quantised to int8-row, and the right to int4-g32"
        );
        assert!(judged(&sandbox, op, &broken).0.starts_with("wrong: 1 of 64 elements"));
        let declared = format!("{op} --round-inputs int8-row,int4-g32");
        assert!(judged(&sandbox, &declared, &broken).0.starts_with("wrong"));
        let other = judged(&sandbox, &format!("{op} --round-inputs int8-row,int4-g64"), &good).0;
        assert!(other.starts_with("wrong") && other.contains("int4-g32, which is not"), "{other}");
        let (words, found) = judged(&sandbox, &declared, &good);
        assert!(words.starts_with("rounding"), "{words}");
        let plain = product(&a, &b);
        let lost: f64 = good.iter().zip(&plain).map(|(y, plain)| (y - plain).powi(2)).sum();
        let loss = (lost / plain.iter().map(|y| y * y).sum::<f64>()).sqrt();
        let reported = found["input_error"]["quantisation_loss"].as_f64().unwrap();
        assert!((reported / loss - 1.0).abs() < 1e-3, "{reported} for {loss}");
    }
}

#[test]
fn the_usual_mistakes_of_a_scaled_product_are_named() {
    let (sandbox, a) = (Sandbox::new(), noise(M * K, 3));
    let codes: Vec<f64> = noise(N * K, 4).iter().map(|x| (8.0 * x).floor() + 8.0).collect();
    let scales: Vec<f64> = noise(N * 4, 5).iter().map(|x| x.abs() / 8.0).collect();
    let bytes = codes.chunks(2).map(|pair| (pair[0] + 16.0 * pair[1]) as u8);
    sandbox.write("b.bin", Vec::from_iter(bytes)).save("a.npy", &[M, K], Format::F32, &a);
    sandbox.save("s.npy", &[N, 4], Format::F32, &scales).save("z.npy", &[1], Format::F32, &[8.0]);
    sandbox.save("g.npy", &[], Format::F32, &[0.25]);
    let op = "scaled_matmul a.npy b.bin b_scale=s.npy b_zero=z.npy b_global=g.npy --transpose-b \
              --nibbles uint4 --stored-as u8 --shape 16,64";
    let value = |code: usize, zero: f64, scale: usize| (codes[code] - zero) * scales[scale] / 4.0;
    let kernels: [(&str, &dyn Fn(usize) -> f64); 7] = [
        ("rounding", &|at| value(at, 8.0, at / 32)),
        ("wrong: the nibbles of b are swapped", &|at| value(at ^ 1, 8.0, at / 32)),
        ("wrong: the zero point of b is one too high", &|at| value(at, 9.0, at / 32)),
        ("wrong: the global scale of b is forgotten", &|at| 4.0 * value(at, 8.0, at / 32)),
        ("wrong: the scales of b are read transposed", &|at| {
            value(at, 8.0, at % K / 32 * N + at / K)
        }),
        ("wrong: the last block's scale of b is stale", &|at| {
            value(at, 8.0, at / 32 - usize::from(at % K >= 96))
        }),
        ("wrong: the last 32 of 128 terms", &|at| f64::from(at % K < 96) * value(at, 8.0, at / 32)),
    ];
    for (expected, decode) in kernels {
        let words = judged(&sandbox, op, &product(&a, &Vec::from_iter((0..N * K).map(decode)))).0;
        assert!(words.starts_with(expected), "`{words}` for `{expected}`");
    }
}

#[test]
fn schemes_and_scales_that_make_no_sense_are_refused() {
    let sandbox = Sandbox::new();
    for (name, shape) in [("a", [2, 192]), ("two", [2, 2]), ("five", [2, 5])] {
        sandbox.save(&format!("{name}.npy"), &shape, Format::F32, &noise(2 * shape[1], 6));
    }
    let scaled = "exact scaled_matmul a.npy a.npy --transpose-b -o y.npy";
    for (command, words) in [
        ("exact quantize a.npy --scheme int4-g0 -o y.npy", "unknown quantisation scheme `int4-g0`"),
        ("exact quantize a.npy --scheme q4_0 --rule ceil -o y.npy", "`q4_0-ceil`"),
        ("judge exp a.npy --result a.npy --round-inputs mxfp4", "no factor of a product"),
        (&format!("{scaled} b_scale=two.npy"), "blocks of 96 or 128"),
        (&format!("{scaled} b_scale=five.npy"), "5 scales or zero points for 192 values"),
        (&format!("{scaled} b_scale=two.npy --block 0"), "at least one value"),
        (&format!("{scaled} b_scale=two.npy --block 128 --swizzled"), "whole tiles"),
        (&format!("{scaled} --nibbles int4"), "as bytes"),
    ] {
        sandbox.run(command).assert_refused(&[words]);
    }
}

#[test]
fn the_built_in_scenario_ranks_the_schemes_by_their_loss() {
    let table = unwrapped(&Sandbox::new().run("run quantisation-schemes").stdout);
    assert!(table.contains("none failed"), "{table}");
    let ranking = table.split_once("loss from quantising").unwrap().1;
    let place = |scheme| ranking.find(&format!("[scheme={scheme}]")).unwrap();
    assert!(["q8_0", "int8-tensor", "fp8-row", "nvfp4", "mxfp4"].map(place).is_sorted());
}

#[test]
fn the_short_sums_of_fp8_tensor_cores_are_not_called_wrong() {
    let sandbox = Sandbox::new();
    sandbox.save("a.safetensors", &[M, 1024], Format::E4m3, &noise(M * 1024, 7));
    sandbox.save("b.safetensors", &[1024, N], Format::E4m3, &noise(1024 * N, 8));
    sandbox.save("s.npy", &[], Format::F32, &[0.25]).write(
        "h100.toml",
        "op = 'matmul'\ninputs = { a.file = 'a.safetensors', b.file = 'b.safetensors' }
        variants.h100 = { tensor_core = 'h100', output = 'f32' }",
    );
    assert_eq!(sandbox.run("run h100.toml --save out").stderr, "");
    let y = Vec::from_iter(sandbox.load("out/h100/h100.npy").to_f64().iter().map(|sum| sum / 4.0));
    let op = "scaled_matmul a.safetensors b.safetensors s.npy";
    assert!(
        judged(&sandbox, op, &y).0.starts_with("undecided: not plain rounding: the short sums")
    );
    assert!(judged(&sandbox, &format!("{op} --accumulate tf32"), &y).0.starts_with("rounding"));
}

#[test]
fn a_cast_to_integers_rounds_to_even_and_saturates() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &[6], Format::F32, &[2.5, -3.5, 7.5, -0.25, 300.0, f64::NEG_INFINITY]);
    for (to, expected) in [
        ("int4", [2.0, -4.0, 7.0, 0.0, 7.0, -8.0]),
        ("uint4", [2.0, 0.0, 8.0, 0.0, 15.0, 0.0]),
        ("int8", [2.0, -4.0, 8.0, 0.0, 127.0, -128.0]),
        ("uint8", [2.0, 0.0, 8.0, 0.0, 255.0, 0.0]),
    ] {
        assert_eq!(sandbox.run(&format!("exact cast x.npy --to {to} -o {to}.npy")).stderr, "");
        assert_eq!(*sandbox.load(&format!("{to}.npy")).to_f64(), expected, "{to}");
    }
    assert_eq!(sandbox.run("judge cast x.npy --to int8 --result int8.npy").status, 0);
    assert_eq!(sandbox.run("judge cast x.npy --to int8 --result int4.npy").status, 1);
    sandbox.run("exact cast x.npy --to i64 -o y.npy").assert_refused(&["4 or 8 bits"]);
}

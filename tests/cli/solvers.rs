//! Solvers, factorisations and transforms, against textbook loops and known answers.

use std::f64::consts::TAU;

use fpaudit::number::Format::{F32, F64};

use crate::complex;
use crate::support::{Sandbox, unwrapped, variant};

/// Gaussian elimination with partial pivoting.
fn solved(a: &[f64], b: &[f64]) -> Vec<f64> {
    let order = b.len();
    let mut rows: Vec<Vec<f64>> =
        a.chunks(order).zip(b).map(|(row, b)| [row, &[*b]].concat()).collect();
    for at in 0..order {
        rows[at..].sort_by(|x, y| y[at].abs().total_cmp(&x[at].abs()));
        let (done, rest) = rows.split_at_mut(at + 1);
        for row in rest {
            let factor = row[at] / done[at][at];
            row.iter_mut().zip(&done[at]).for_each(|(x, pivot)| *x -= factor * pivot);
        }
    }
    let mut x = vec![0.0; order];
    for (at, row) in rows.iter().enumerate().rev() {
        x[at] = (row[order] - row.iter().zip(&x).map(|(a, x)| a * x).sum::<f64>()) / row[at];
    }
    x
}

#[test]
fn the_condition_number_accounts_for_sound_solutions_and_not_for_a_slip() {
    const ORDER: usize = 9;
    // The Hilbert matrix times the least common multiple of 1 to 17 is whole, as is its product with x.
    let a: Vec<f64> =
        (0..ORDER * ORDER).map(|at| (12_252_240 / (at / ORDER + at % ORDER + 1)) as f64).collect();
    let x: Vec<f64> = (1..=ORDER).map(|at| at as f64).collect();
    let b: Vec<f64> =
        a.chunks(ORDER).map(|row| row.iter().zip(&x).map(|(a, x)| a * x).sum()).collect();
    let backwards = |values: &[f64]| Vec::from_iter(values.iter().rev().copied());
    let slipped: Vec<f64> = x.iter().map(|x| x * (1.0 + 1e-12)).collect();
    let sandbox = Sandbox::new();
    sandbox.save("a.npy", &[ORDER; 2], F64, &a).save("b.npy", &[ORDER], F64, &b);
    sandbox.save("one.npy", &[ORDER], F64, &solved(&a, &b)).save(
        "slip.npy",
        &[ORDER],
        F64,
        &slipped,
    );
    sandbox.save("two.npy", &[ORDER], F64, &backwards(&solved(&backwards(&a), &backwards(&b))));

    let report = sandbox
        .run("judge solve a.npy b.npy -r one.npy -r two.npy -r slip.npy --format json")
        .json();
    assert_eq!(
        ["one", "two", "slip"].map(|name| variant(&report, name)["verdict"] == "rounding"),
        [true, true, false]
    );
    // The slip is the nearest to x, which is why nearness is not the test.
    assert_eq!(report["cases"][0]["pairs"][1]["nearer"], "slip");
    let notes = [0, 1].map(|at| report["cases"][0]["notes"][at].as_str().unwrap());
    // That of the Hilbert matrix of order 9, in the 1-norm, is 1.0997e12.
    assert!(
        notes[0].contains("number accounts for") && notes[0].contains("about 1.1e12"),
        "{notes:?}"
    );
    assert!(notes[1].contains("does not account"), "{notes:?}");

    assert_eq!(sandbox.run("exact solve a.npy b.npy -o x.npy").status, 0);
    assert_eq!(*sandbox.load("x.npy").to_f64(), x);
    assert_eq!(sandbox.run("judge solve a.npy b.npy -r slip.npy --tolerance 1e-11").status, 0);
    sandbox.run("judge solve b.npy a.npy -r x.npy").assert_refused(&["matrix", "other order"]);
    sandbox.run("exact qr a.npy -o q.npz").assert_refused(&["no exact result"]);
}

#[test]
fn factors_come_from_a_folder_and_their_signs_are_free() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &[2, 2], F32, &[3.0, 1.0, 4.0, 2.0]);
    let save = |folder: &str, q: [f64; 4], r: [f64; 4]| {
        std::fs::create_dir(sandbox.path(folder)).unwrap();
        sandbox.save(&format!("{folder}/Q.npy"), &[2, 2], F32, &q).save(
            &format!("{folder}/R.npy"),
            &[2, 2],
            F32,
            &r,
        );
    };
    save("plus", [0.6, -0.8, 0.8, 0.6], [5.0, 2.2, 0.0, 0.4]);
    save("minus", [-0.6, -0.8, -0.8, 0.6], [-5.0, -2.2, 0.0, 0.4]);
    save("off", [0.6, -0.8, 0.8, 0.6], [5.0, 2.2001, 0.0, 0.4]);
    let sound = sandbox.run("judge qr x.npy -r plus -r minus");
    assert!(sound.status == 0 && sound.stdout.contains("rounding only"), "{sound:?}");
    assert_eq!(sandbox.run("judge qr x.npy -r off").status, 1);
    sandbox.run("judge qr x.npy -r plus/R.npy").assert_refused(&["every factor", "q, r"]);
    sandbox.run("judge svd x.npy -r plus").assert_refused(&["u, s, vh"]);
}

#[test]
fn a_transform_of_any_length_is_the_sum_that_defines_it() {
    for length in [1, 12, 32, 61] {
        let x: Vec<f64> = (0..length).map(|at| f64::from(((at * at + 1) as f32).sin())).collect();
        let transform = |sign: f64, scale: f64| -> Vec<f64> {
            let term = |k: usize| {
                let turned = x
                    .iter()
                    .enumerate()
                    .map(|(j, x)| (x, sign * TAU * (j * k % length) as f64 / length as f64));
                turned.fold([0.0; 2], |sum, (x, angle)| {
                    [sum[0] + x * angle.cos(), sum[1] + x * angle.sin()]
                })
            };
            (0..length).flat_map(term).map(|part| part * scale).collect()
        };
        let sandbox = Sandbox::new();
        sandbox.save("x.npy", &[length], F64, &x);
        for (op, sign, scale) in
            [("fft", -1.0, 1.0), ("ifft", 1.0, 1.0 / length as f64), ("rfft", -1.0, 1.0)]
        {
            assert_eq!(sandbox.run(&format!("exact {op} x.npy -o y.npy")).status, 0);
            let exact = sandbox.load("y.npy");
            assert_eq!(exact.value_shape(), [if op == "rfft" { length / 2 + 1 } else { length }]);
            assert!(
                exact
                    .to_f64()
                    .iter()
                    .zip(transform(sign, scale))
                    .all(|(a, b)| (a - b).abs() < 1e-13)
            );
        }
        let judged = |sign, scale| {
            complex::save(&sandbox, "y.npy", &[length], F64, &transform(sign, scale));
            sandbox.run("judge fft x.npy -r y.npy")
        };
        assert_eq!(judged(-1.0, 1.0).status, 0);
        if length > 1 {
            assert!(
                unwrapped(&judged(1.0, 1.0).stdout).contains("the exponent has the wrong sign")
            );
            assert!(unwrapped(&judged(-1.0, 1.0 / length as f64).stdout).contains("1/n times"));
        }
    }
}

#[test]
#[ignore = "needs Python with NumPy, SciPy, PyTorch and JAX"]
fn the_library_backends_solve_factor_and_transform() {
    let sandbox = Sandbox::new();
    for op in ["solve", "inv", "cholesky", "lu", "qr", "eigh", "svd", "fft", "ifft", "rfft"] {
        let drawn =
            format!("{{ shape = [20, 20], random = 'normal', complex = {} }}", op != "rfft");
        let inputs = match op {
            "solve" => {
                format!("inputs.a = {drawn}\ninputs.b = {{ shape = [20], random = 'normal' }}")
            }
            "cholesky" => "inputs.x.values = [[4, 1, 0.3], [1, 3, 0.7], [0.3, 0.7, 2]]".into(),
            _ => format!("inputs.x = {drawn}"),
        };
        // JAX takes the mean of a matrix and its adjoint, where the others read one triangle.
        let has_it = |library: &&str| ![("lu", "numpy"), ("eigh", "jax")].contains(&(op, library));
        let variants = ["numpy", "scipy", "torch", "jax"].into_iter().filter(has_it);
        let variants: String =
            variants.map(|it| format!("\nvariants.{it}.backend = '{it}'")).collect();
        let report = sandbox.scenario(&format!("op = '{op}'\ndtype = 'f32'\n{inputs}{variants}"));
        assert_eq!(report["passed"], true, "{report:#}");
    }
}

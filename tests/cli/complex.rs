//! Complex numbers in files, in `compare` and in expressions.

use fpaudit::files;
use fpaudit::number::Format::{self, F32, F64};
use fpaudit::tensor::Tensor;

use crate::support::{Sandbox, unwrapped, variant};

/// Saves the parts, which are in pairs, as complex numbers of this shape.
pub fn save(sandbox: &Sandbox, name: &str, shape: &[usize], format: Format, parts: &[f64]) {
    let pairs = Tensor::from_values(&[shape, &[2]].concat(), F64, parts).to_format(format);
    files::write(sandbox.path(name), &pairs.with_complex(true)).unwrap();
}

const PARTS: [f64; 8] = [1.5, 0.0, -2.25, 3.0, -2.25, -3.0, 0.5, 0.0];

#[test]
fn every_way_to_write_complex_numbers_reads_alike() {
    let texts = [
        " (1.50000000,0.00000000) (-2.25000000,3.00000000)\n (-2.25,-3.0) (0.5,0.0)\n",
        "( 1.5D+00, 0.0D+00)(-2.25D+00,\n 3.0D+00)\n(-2.25D+00,-3.0D+00)( 5.0D-01, 0.0D+00)\n",
        "a,b\r\n(1.5+0j),(-2.25+3j)\r\n(-2.25-3j),(0.5+0j)\r\n",
        "   1.5000 + 0.0000i  -2.2500 + 3.0000i\n  -2.2500 - 3.0000i   0.5000 + 0.0000i\n",
        "1.5\t-2.25 + 3.0im\n-2.25 - 3.0im\t0.5\n",
        "tensor([[ 1.5000+0.j, -2.2500+3.j],\n [-2.2500-3.j,  0.5000+0.j]], dtype=torch.complex128)",
        "[[ 1.5 +0.j -2.25+3.j]\n [-2.25-3.j  0.5 +0.j]]",
        "%%MatrixMarket matrix array complex hermitian\n2 2\n1.5 0\n-2.25 -3\n0.5 0\n",
        "%%MatrixMarket matrix coordinate complex hermitian\n% lower\n2 2 3\n1 1 1.5 0\n2 1 -2.25 -3\n2 2 .5 0\n",
    ];
    let sandbox = Sandbox::new();
    for text in texts {
        let read = sandbox.write("z.txt", text).load("z.txt");
        assert_eq!((read.value_shape(), &*read.to_f64()), (&[2, 2][..], &PARTS[..]), "{text}");
    }
    save(&sandbox, "z.npy", &[2, 2], F32, &PARTS);
    let bytes = PARTS.map(|x| (x as f32).to_le_bytes()).concat();
    let marker = 32u32.to_le_bytes();
    sandbox.write("z.bin", &bytes).write("fort.10", [&marker[..], &bytes, &marker].concat());
    assert_eq!(sandbox.run("compare z.bin z.npy --stored-as f32 --complex --shape 2,2").status, 0);
    let by_columns = sandbox.run("compare fort.10:1 z.npy --stored-as f32 --complex --shape 2,2");
    assert!(by_columns.stdout.starts_with("2 of 4 elements differ"), "{by_columns:?}");
    sandbox.run("inspect z.bin --stored-as complex64").assert_refused(&["--complex"]);
    sandbox.run("inspect z.npy --complex").assert_refused(&["--complex has no effect"]);
}

#[test]
fn the_files_of_h5py_scipy_and_pytorch_hold_their_complex_numbers() {
    let read = |name: &str| {
        fpaudit::read(&format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
    };
    let matrix: Vec<f64> = (0..12).flat_map(|at| [0.0, f64::from(at) - 5.5]).collect();
    for name in ["simulation/refused.h5:complex", "simulation/complex.mat"] {
        assert_eq!((read(name).value_shape(), &*read(name).to_f64()), (&[3, 4][..], &matrix[..]));
    }
    for name in ["refused.npz:complex", "refused.pt:complex"] {
        assert_eq!((read(name).is_complex(), &*read(name).to_f64()), (true, &[0.0, 1.0][..]));
    }
    assert_eq!(*read("refused.pt:complex.imag").to_f64(), [1.0]);
}

#[test]
fn a_difference_is_its_modulus_and_is_set_against_the_modulus() {
    let sandbox = Sandbox::new();
    save(&sandbox, "left.npy", &[3], F64, &[63.0, 84.0, 1.0, -0.0, 0.0, 2.0]);
    save(&sandbox, "right.npy", &[3], F64, &[60.0, 80.0, 1.0, 0.0, 0.0, 2.0]);
    let report = sandbox.run("compare left.npy right.npy --format json").json();
    let diff = &report["cases"][0]["pairs"][0]["diff"];
    let figures = ["count", "differing", "max_abs", "max_rel", "zero_sign_mismatches"];
    assert_eq!(figures.map(|key| diff[key].as_f64().unwrap()), [3.0, 1.0, 5.0, 0.05, 1.0]);
    assert!(sandbox.run("compare left.npy right.npy").stdout.contains("63+84j"));
    assert_eq!(sandbox.run("compare left.npy right.npy --rtol 0.051").status, 0);
    assert_eq!(sandbox.run("compare left.npy right.npy --atol 4.9").status, 1);
    assert_eq!(sandbox.run("compare left.npy right.npy --max-ulp 4").status, 1);
    let census = sandbox.run("inspect left.npy --format json").json();
    assert_eq!([0, 1].map(|at| census["tensors"][at]["max"].as_f64().unwrap()), [63.0, 84.0]);
    sandbox.write("printed.txt", "(60.00,80.00) (1.00,0.00) (0.00,2.00)\n");
    save(&sandbox, "near.npy", &[3], F64, &[60.001, 80.0, 1.0, 0.004, 0.0, 2.0]);
    assert!(
        sandbox.run("compare printed.txt near.npy").stdout.contains("only because of printing")
    );
    assert!(!sandbox.run("compare printed.txt left.npy").stdout.contains("because of printing"));
}

#[test]
fn a_complex_product_is_judged_and_its_mistakes_fail() {
    const TERMS: usize = 40;
    let sandbox = Sandbox::new();
    let draw =
        |seed: usize| Vec::from_iter((0..2 * 6 * TERMS).map(|at| ((at * at + seed) as f32).sin()));
    let (a, b) = (draw(1), draw(2));
    let widened = |values: &[f32]| Vec::from_iter(values.iter().map(|&x| f64::from(x)));
    save(&sandbox, "a.npy", &[6, TERMS], F32, &widened(&a));
    save(&sandbox, "b.npy", &[6, TERMS], F32, &widened(&b));
    let product = |name: &str, sign: f32, terms: usize| {
        let dot = |x: &[f32], y: &[f32]| {
            x.chunks(2).zip(y.chunks(2)).take(terms).fold([0.0; 2], |sum, (x, y)| {
                [
                    sum[0] + (x[0] * y[0] - sign * x[1] * y[1]),
                    sum[1] + (x[1] * y[0] + sign * x[0] * y[1]),
                ]
            })
        };
        let all = a.chunks(2 * TERMS).flat_map(|x| b.chunks(2 * TERMS).flat_map(|y| dot(x, y)));
        save(&sandbox, name, &[6, 6], F32, &widened(&all.collect::<Vec<_>>()));
    };
    product("sound.npy", 1.0, TERMS);
    product("conjugate.npy", -1.0, TERMS);
    product("short.npy", 1.0, TERMS - 1);
    let results = "-r sound.npy -r conjugate.npy -r short.npy --format json";
    let verdicts = |op: &str| {
        let report = sandbox.run(&format!("judge {op} {results}")).json();
        ["sound", "conjugate", "short"].map(|name| variant(&report, name)["verdict"].clone())
    };
    assert_eq!(verdicts("matmul a.npy b.npy --transpose-b"), ["rounding", "wrong", "wrong"]);
    assert_eq!(verdicts("'a @ conj(b).T' a.npy b.npy"), ["wrong", "rounding", "wrong"]);
    let short = unwrapped(&sandbox.run("judge 'a @ b.T' a.npy b.npy -r short.npy").stdout);
    assert!(short.contains("the last 1 of 40 terms") && short.contains("of 36"), "{short}");
    sandbox.run("judge relu a.npy -r a.npy").assert_refused(&["not defined for complex numbers"]);
}

#[test]
fn a_scenario_takes_complex_inputs_where_its_backends_do() {
    let sandbox = Sandbox::new();
    let text = "op = 'mul'\ndtype = 'f32'\ninputs.a = { values = [[1, 2], [0.5, -1]], complex = true }\n\
                inputs.b = { values = [3, 4], complex = true }\nvariants.plain = {}\n";
    let report = sandbox.scenario(text);
    assert_eq!(variant(&report, "plain")["values"]["values"][0]["text"], "-5+10j");
    assert_eq!(*sandbox.load("out/s/exact.npy").to_f64(), [-5.0, 10.0, 5.5, -1.0]);
    sandbox.write("s.toml", format!("{text}variants.other = {{ backend = 'ndarray' }}"));
    sandbox.run("run s.toml").assert_refused(&["ndarray backend does not take complex numbers"]);
}

#[test]
fn complex_columns_meet_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "t,z\n1.5,1.5+2j\n2.5,3-1.25j\n4.5,0.5+1j\n");
    sandbox.write("b.csv", "z,t\n1.5+2j,1.5\n3-1.25j,2.5\n0.5+1j,4.5\n");
    sandbox.write("c.csv", "z,t\n1.5+2j,1.5\n3+1.25j,2.5\n0.5+1j,4.5\n");
    assert_eq!(sandbox.run("compare a.csv b.csv").status, 0);
    assert!(sandbox.run("compare a.csv c.csv").stdout.starts_with("1 of 6 elements differs"));
}

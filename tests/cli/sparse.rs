//! Sparse work whose dense form no machine could hold, checked against plain loops over the entries.

use std::collections::BTreeMap;

use fpaudit::files;
use fpaudit::number::Format;
use fpaudit::tensor::Tensor;
use serde_json::Value;

use crate::support::{Sandbox, variant};

const SIDE: usize = 100_000;

type Entries = BTreeMap<usize, f64>;

fn entries(sandbox: &Sandbox, name: &str) -> Entries {
    sandbox.load(name).entries().filter(|entry| entry.1 != 0.0).collect()
}

fn save(sandbox: &Sandbox, name: &str, entries: &Entries) {
    let tensor = Tensor::from_entries(&[SIDE, SIDE], Format::F32, entries.clone());
    files::write(sandbox.path(name), &tensor).unwrap();
}

/// Entries in a few rows and columns far apart, so that their products have many terms each.
fn clustered(seed: usize) -> Entries {
    let entry = |n: usize| {
        let mixed = (n + 4096 * seed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 20;
        let place = mixed % 60 * 1500 * SIDE + mixed / 60 % 60 * 1500;
        (place, ((mixed >> 24) as f64 - 524_287.5) / 1024.0)
    };
    (0..1500).map(entry).collect()
}

/// The product, with `add` taking each term into its sum in the order of k.
fn multiplied(a: &Entries, b: &Entries, add: fn(f64, f64) -> f64) -> Entries {
    let mut sums = Entries::new();
    for (&left, &x) in a {
        let term = left % SIDE;
        for (&right, &y) in b.range(term * SIDE..(term + 1) * SIDE) {
            let sum = sums.entry(left - term + right % SIDE).or_default();
            *sum = add(*sum, x * y);
        }
    }
    sums
}

fn in_f32(sum: f64, term: f64) -> f64 {
    (sum as f32 + term as f32).into()
}

fn rounded(entries: Entries) -> Entries {
    let rounded = entries.into_iter().map(|(at, x)| (at, f64::from(x as f32)));
    rounded.filter(|entry| entry.1 != 0.0).collect()
}

fn with_factors() -> (Sandbox, Entries, Entries) {
    let (sandbox, a, b) = (Sandbox::new(), clustered(1), clustered(2));
    save(&sandbox, "a.npz", &a);
    save(&sandbox, "b.npz", &b);
    (sandbox, a, b)
}

fn run(sandbox: &Sandbox, top: &str, inputs: &[&str], variants: &str) -> Value {
    let input = |(name, file): (&&str, &str)| format!("{name} = {{ file = '{file}.npz' }}\n");
    let inputs: String = inputs.iter().zip(["a", "b"]).map(input).collect();
    sandbox.scenario(&format!("{top}\n[inputs]\n{inputs}[variants]\n{variants}"))
}

#[test]
fn a_product_of_vast_sparse_matrices_is_exact_executed_and_replayed() {
    let (sandbox, a, b) = with_factors();
    let report = run(&sandbox, "op = 'matmul'", &["a", "b"], "own = {}\nlibrary.backend = 'sprs'");
    // The factors have 21 bits, so f64 holds every sum exactly.
    let (exact, summed) = (multiplied(&a, &b, |sum, term| sum + term), multiplied(&a, &b, in_f32));
    assert_eq!(entries(&sandbox, "out/s/exact.npz"), rounded(exact.clone()));
    assert_eq!(entries(&sandbox, "out/s/own.npz"), rounded(summed.clone()));
    let library = variant(&report, "library");
    assert_eq!(
        (&library["verdict"], &library["cause"]["matched"]),
        (&"rounding".into(), &1.0.into())
    );
    let largest = exact.iter().map(|(at, x)| (summed[at] - x).abs()).fold(0.0, f64::max);
    assert_eq!(library["error"]["count"], SIDE * SIDE);
    assert!((library["error"]["max_abs"].as_f64().unwrap() / largest - 1.0).abs() < 1e-3);
    assert_eq!(library["digest"], variant(&report, "own")["digest"]);
}

#[test]
fn a_sparse_library_is_not_taken_for_a_dense_kernel_that_matches_by_chance() {
    let scattered = "{ shape = [140000, 140000], random = 'normal', density = 1.5e-5 }";
    let narrow = "{ shape = [2000, 140000], random = 'normal', density = 1e-3 }";
    let vector = "{ shape = [140000], random = 'normal' }";
    for (factor, right) in [(scattered, scattered), (narrow, vector)] {
        let sandbox = Sandbox::new();
        let inputs = format!("inputs.a = {factor}\ninputs.b = {right}");
        sandbox.write(
            "s.toml",
            format!("op = 'matmul'\ndtype = 'f32'\n{inputs}\nvariants.v.backend = 'sprs'"),
        );
        let cause =
            &sandbox.run("run s.toml --format json").json()["cases"][0]["variants"][0]["cause"];
        assert_eq!(cause["summary"], "one running sum in index order, no FMA");
        assert_eq!(cause["matched"], 1.0);
    }
}

#[test]
fn faults_in_a_vast_sparse_product_are_found_where_they_are() {
    let (sandbox, a, b) = with_factors();
    let good = multiplied(&a, &b, in_f32);
    let (mut stray, mut missing) = (good.clone(), good.clone());
    stray.insert(77_777 * SIDE + 5, 0.25);
    missing.retain(|at, _| at / SIDE != 4500);
    for (result, place) in [(stray, "at [77777, 5]"), (missing, "row 4500")] {
        save(&sandbox, "c.npz", &result);
        let report = sandbox.run("judge matmul a.npz b.npz --result c.npz --format json").json();
        let judged = &report["cases"][0]["variants"][0];
        assert_eq!(judged["verdict"], "wrong");
        assert!(judged["cause"]["summary"].as_str().unwrap().contains(place), "{judged}");
        save(&sandbox, "good.npz", &good);
        let compared = sandbox.run("compare c.npz good.npz");
        assert!(compared.status == 1 && compared.stdout.contains(place), "{compared:?}");
    }
}

#[test]
fn sparse_text_is_held_only_to_its_printed_digits() {
    let (sandbox, a, b) = with_factors();
    let write = |name: &str, entries: &Entries| {
        let line =
            |(at, x): (&usize, &f64)| format!("{} {} {x:.3e}\n", at / SIDE + 1, at % SIDE + 1);
        let head = "%%MatrixMarket matrix coordinate real general";
        let lines: String = entries.iter().map(line).collect();
        sandbox.write(name, format!("{head}\n{SIDE} {SIDE} {}\n{lines}", entries.len()));
    };
    let product = multiplied(&a, &b, in_f32);
    save(&sandbox, "c.npz", &product);
    write("c.mtx", &product);
    write("a.mtx", &a);
    for (files, verdict) in
        [("a.npz b.npz -r c.mtx", "convention"), ("a.mtx b.npz -r c.npz", "undecided")]
    {
        let report = sandbox.run(&format!("judge matmul {files} --dtype f32 --format json")).json();
        assert_eq!(report["cases"][0]["variants"][0]["verdict"], verdict, "{files}");
    }
}

#[test]
fn elementwise_results_of_vast_sparse_operands_stay_sparse() {
    let (sandbox, a, b) = with_factors();
    let at = |entries: &Entries, index| entries.get(index).copied().unwrap_or(0.0);
    for op in ["sub", "mul"] {
        let apply = |x: f64, y: f64| if op == "sub" { x - y } else { x * y };
        let report = run(
            &sandbox,
            &format!("op = '{op}'"),
            &["a", "b"],
            "own = {}\nlibrary.backend = 'sprs'",
        );
        let expected =
            a.keys().chain(b.keys()).map(|index| (*index, apply(at(&a, index), at(&b, index))));
        assert_eq!(entries(&sandbox, "out/s/exact.npz"), rounded(expected.collect()));
        assert_eq!(variant(&report, "own")["verdict"], "exact");
        assert_eq!(report["cases"][0]["pairs"][0]["diff"]["differing"], 0);
    }
    let scales: Vec<f64> = (0..SIDE).map(|row| row as f64 - 700.0).collect();
    sandbox.save("scales.npy", &[SIDE, 1], Format::F32, &scales);
    assert_eq!(sandbox.run("exact mul a.npz scales.npy -o scaled.npz").status, 0);
    let expected = a.iter().map(|(&index, x)| (index, x * scales[index / SIDE]));
    assert_eq!(entries(&sandbox, "scaled.npz"), rounded(expected.collect()));
}

#[test]
fn vast_sparse_tensors_are_reduced_over_what_they_store() {
    let (sandbox, a, _) = with_factors();
    let exact = |arguments: &str| {
        let finished = sandbox.run(&format!("exact {arguments} -o out.npy"));
        assert_eq!(finished.status, 0, "{finished:?}");
        sandbox.load("out.npy").to_f64().into_owned()
    };
    let total: f64 = a.values().sum();
    assert_eq!(exact("sum a.npz"), [f64::from(total as f32)]);
    assert_eq!(exact("mean a.npz"), [f64::from((total / 1e10) as f32)]);
    let (&lowest, _) = a.iter().min_by(|x, y| x.1.total_cmp(y.1)).unwrap();
    assert_eq!(exact("argmin a.npz"), [lowest as f64]);
    let mut largest = vec![0.0f64; SIDE];
    a.iter().for_each(|(index, &x)| largest[index % SIDE] = largest[index % SIDE].max(x));
    assert_eq!(exact("max a.npz --axis 0"), largest);

    let report = run(&sandbox, "op = 'sum'", &["x"], "own = {}");
    assert_eq!(sandbox.load("out/s/own.npy").get(0), a.values().copied().fold(0.0, in_f32));
    assert_eq!(report["passed"], true);
}

#[test]
fn selecting_from_sparse_rows_picks_what_the_dense_rows_give() {
    let sandbox = Sandbox::new();
    let inputs = "x = { shape = [40, 12], random = 'integers', low = -2, high = 2, density = 0.5 }";
    for (top, ties) in
        [("op = 'topk'\nk = 4", "first"), ("op = 'topk'\nk = 7", "last"), ("op = 'sort'", "last")]
    {
        let variants =
            format!("sparse.ties = '{ties}'\ndense = {{ ties = '{ties}', layout = 'dense' }}");
        let report =
            sandbox.scenario(&format!("{top}\n[inputs]\n{inputs}\n[variants]\n{variants}"));
        assert_eq!(variant(&report, "sparse")["digest"], variant(&report, "dense")["digest"]);
        assert_eq!(report["passed"], true);
    }
}

#[test]
fn work_that_is_dense_by_nature_is_refused_with_the_reason() {
    let (sandbox, entry) = (Sandbox::new(), [(5, 1.0)]);
    let wide = Tensor::from_entries(&[SIDE, 1 << 30], Format::F32, entry);
    files::write(sandbox.path("wide.npz"), &wide).unwrap();
    sandbox.run("exact div wide.npz wide.npz -o out.npz").assert_refused(&["memory", "0 / 0"]);
    sandbox.run("exact var wide.npz -o out.npy").assert_refused(&["memory"]);
    sandbox.run("exact add wide.npz wide.npz -o out.npy").assert_refused(&[".npz"]);
}

#[test]
#[ignore = "needs Python with SciPy"]
fn scipy_reads_the_sparse_files_that_are_written_and_is_replayed() {
    let (sandbox, ..) = with_factors();
    let report = run(&sandbox, "op = 'matmul'", &["a", "b"], "library.backend = 'scipy'");
    assert_eq!(variant(&report, "library")["cause"]["matched"], 1.0);
    let check = "from scipy.sparse import load_npz as load\n\
        a, b, exact = (load(f'out/s/{name}.npz') for name in ('a', 'b', 'exact'))\n\
        assert ((a.astype('f8') @ b.astype('f8')).astype('f4') != exact).nnz == 0 < exact.nnz";
    sandbox.python(&["-c", check]);
}

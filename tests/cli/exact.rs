//! `exact`.

use fpaudit::number::Format;

use crate::support::Sandbox;

#[test]
fn cancellation_and_a_broken_tie_are_rounded_correctly() {
    let sandbox = Sandbox::new();
    // 1 + 2^-24 is a tie in f32, which only the tiny last term breaks.
    sandbox.save("a.npy", &[5], Format::F32, &[1e30, 1.0, -1e30, 2f64.powi(-24), 1e-30]).save(
        "b.npy",
        &[5],
        Format::F32,
        &[1.0; 5],
    );
    assert_eq!(sandbox.run("exact dot a.npy b.npy -o out.npy").status, 0);
    assert_eq!(sandbox.load("out.npy").bits(0), 0x3f80_0001);
}

#[test]
fn parameters_are_flags() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &[2, 3], Format::F64, &[3.0, 1.0, 2.0, 0.0, 5.0, 4.0]);
    let cases: &[(&str, &[usize], &[f64])] = &[
        ("sum x.npy --axis -1", &[2], &[6.0, 9.0]),
        ("mean x.npy --axis 0 --keepdims", &[1, 3], &[1.5, 3.0, 3.0]),
        ("sum x.npy --axis 0,1", &[], &[15.0]),
        ("argmax x.npy", &[], &[4.0]),
        ("min x.npy --axis 0", &[3], &[0.0, 1.0, 2.0]),
        ("sort x.npy --axis 0 --descending", &[2, 3], &[3.0, 5.0, 4.0, 0.0, 1.0, 2.0]),
        ("matmul x.npy x.npy --transpose-b --alpha .5", &[2, 2], &[7.0, 6.5, 6.5, 20.5]),
        ("topk x.npy --k 2 --largest=false", &[2, 2], &[1.0, 2.0, 0.0, 4.0]),
    ];
    for (arguments, shape, values) in cases {
        let finished = sandbox.run(&format!("exact {arguments} -o out.npy"));
        assert_eq!(finished.status, 0, "{finished:?}");
        let result = sandbox.load("out.npy");
        assert_eq!((result.shape(), &*result.to_f64()), (*shape, *values), "{arguments}");
    }
    assert_eq!(*sandbox.load("out.indices.npy").to_f64(), [1.0, 2.0, 0.0, 2.0]);
}

#[test]
fn dtype_undoes_a_widening_but_never_rounds() {
    let sandbox = Sandbox::new();
    sandbox.save("wide.npy", &[2], Format::F32, &[256.0, 1.5]).save(
        "fine.npy",
        &[2],
        Format::F32,
        &[1.0, 0.1],
    );
    assert_eq!(sandbox.run("exact sum wide.npy --dtype bf16 -o out.npy").status, 0);
    assert_eq!(sandbox.load("out.npy").get(0), 258.0);
    sandbox
        .run("exact sum fine.npy --dtype bf16 -o out.npy")
        .assert_refused(&["fine.npy", "cannot hold 0.1"]);
}

#[test]
fn bad_usage_names_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &[2], Format::F32, &[1.0, 2.0]);
    sandbox
        .run("exact sum x.npy --alpha 2 -o out.npy")
        .assert_refused(&["sum has no parameter --alpha"]);
    sandbox.run("exact topk x.npy -o out.npy").assert_refused(&["topk needs --k"]);
    sandbox.run("exact add x.npy -o out.npy").assert_refused(&["b is missing"]);
    sandbox.run("exact sum x.npy --axis 1 -o out.npy").assert_refused(&["no axis 1"]);
}

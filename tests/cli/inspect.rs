//! `fpaudit inspect`.

use fpaudit::number::Format;
use serde_json::{Value, json};

use crate::support::{Finished, Sandbox, assert_fits};

/// The ten words behind a public report of values that vanish between C++ and CUDA.
const VANISHING: [u32; 10] = [0, 0x1000_0000, 0, 0x1000_0000, 0x30, 9, 0x53ed_7760, 0x7fce, 0, 9];

fn column(items: &Value, key: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[key].clone()).collect()
}

#[test]
fn a_value_is_taken_apart() {
    let found = Sandbox::new().run("inspect 0.1 --format json").json();
    let value = &found["values"][0];
    for (key, expected) in [
        ("format", json!("f32")),
        ("bits", json!("0x3dcccccd")),
        ("class", json!("normal")),
        ("exponent", json!(-4)),
        ("exponent_bits", json!("01111011")),
        ("exact_decimal", json!("0.100000001490116119384765625")),
        ("above", json!(f64::from(0.1f32.next_up()))),
        ("printf_f", json!("0.100000")),
    ] {
        assert_eq!(value[key], expected, "{key}");
    }
    let bits =
        ["0x3fb999999999999a", "0x3dcccccd", "0x3dccc000", "0x2e66", "0x3dcd", "0x1d", "0x2e"];
    assert_eq!(column(&value["formats"], "bits"), json!(bits));
}

#[test]
fn negative_numbers_are_values_and_flags_may_follow_them() {
    let found =
        Sandbox::new().run("inspect -1e-5 -inf -0x1.8p3 -0 --dtype f16 --format json").json();
    assert_eq!(column(&found["values"], "bits"), json!(["0x80a8", "0xfc00", "0xca00", "0x8000"]));
}

#[test]
fn the_format_follows_from_what_was_written() {
    let found =
        Sandbox::new().run("inspect 0x3c00 1e-300 0.30000000000000004 --format json").json();
    assert_eq!(column(&found["values"], "format"), json!(["f16", "bf16", "f64", "f64"]));
    Sandbox::new().run("inspect 0x3c00 --dtype f32").assert_refused(&["4 hex digits"]);
    Sandbox::new().run("inspect 1,5").assert_refused(&["neither a number nor a file"]);
}

#[test]
fn vanishing_values_are_explained_from_their_bytes_and_from_their_printout() {
    let sandbox = Sandbox::new();
    let printout =
        "0 2.52435e-29 0 2.52435e-29 6.72623e-44 1.26117e-44 2.03982e+12 4.58477e-41 0 1.26117e-44";
    sandbox.write("dump.bin", VANISHING.map(u32::to_le_bytes).concat()).write("cout.txt", printout);
    let both = json!(["integers", "pointers"]);
    for (arguments, subnormal) in
        [("dump.bin --stored-as f32", "subnormal"), ("cout.txt", "below_f32_normal")]
    {
        let census =
            &sandbox.run(&format!("inspect {arguments} --format json")).json()["tensors"][0];
        assert_eq!([&census[subnormal], &census["zero"], &census["printed_as_zero"]], [4, 3, 6]);
        assert_eq!(column(&census["hints"], "kind"), both);
    }
    assert_eq!(
        column(&sandbox.run(&format!("inspect {printout} --format json")).json()["hints"], "kind"),
        both
    );
    assert!(sandbox.run("inspect dump.bin --stored-as f32").stdout.contains("0x00007fce53ed7760"));
}

#[test]
fn a_census_can_be_taken_as_another_format_would_hold_the_values() {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", &[2, 2], Format::F32, &[1.5, 2f64.powi(-20), 65536.0, 0.0]);
    assert_eq!(
        sandbox.run("inspect x.npy --format json").json()["tensors"][0]["narrowest"],
        "bf16"
    );
    let census = &sandbox.run("inspect x.npy --dtype f16 --format json").json()["tensors"][0];
    assert_eq!([&census["infinite"], &census["subnormal"]], [1, 1]);
    assert_eq!(census["first_non_finite"], json!([1, 0]));
}

#[test]
fn tables_fit_a_hundred_columns() {
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    for arguments in [
        "5e-324 1e308",
        "0x7fefffffffffffff -2.2250738585072014e-308 nan",
        "arrays.npz",
        "kinds.pt -v",
        "--help",
    ] {
        let run = Finished::of(
            Sandbox::new().command(&format!("inspect {arguments}")).current_dir(fixtures),
        );
        assert!(run.status == 0 && run.stdout.lines().count() > 3, "{run:?}");
        assert_fits(&run.stdout);
    }
}

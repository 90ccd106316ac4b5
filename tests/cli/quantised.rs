//! The formats and integers of quantised models, against tables from ml_dtypes.

use fpaudit::files::{self, ReadOptions};
use fpaudit::number::Format;
use fpaudit::tensor::{Dtype, Tensor};
use serde_json::json;

use crate::support::{Sandbox, unwrapped};

const TABLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/quantised.npz");
const FLOATS: [&str; 6] = [
    "float8_e4m3fnuz",
    "float8_e5m2fnuz",
    "float6_e3m2fn",
    "float6_e2m3fn",
    "float4_e2m1fn",
    "float8_e8m0fnu",
];

fn table(name: &str, column: &str) -> Tensor {
    files::read(&format!("{TABLES}:{name}.{column}"), &ReadOptions::default()).unwrap()
}

/// The values as text, in which NaNs are equal and zeros are not.
fn shown(tensor: &Tensor) -> String {
    format!("{:?}", tensor.to_f64())
}

/// What `exact cast` writes, given these arguments.
#[track_caller]
fn cast(sandbox: &Sandbox, arguments: &str, out: &str) -> Tensor {
    let run = sandbox.run(&format!("exact cast {arguments} -o {out}"));
    assert_eq!(run.stderr, "");
    sandbox.load(out)
}

#[test]
fn every_pattern_has_the_value_that_ml_dtypes_gives_it() {
    for name in FLOATS.into_iter().chain(["int4", "uint4"]) {
        let arguments = format!("'{TABLES}:{name}.void' --stored-as {name} --to f64");
        assert_eq!(
            shown(&cast(&Sandbox::new(), &arguments, "x.npy")),
            shown(&table(name, "values"))
        );
    }
}

#[test]
fn every_value_and_midpoint_is_cast_as_ml_dtypes_casts_it() {
    for name in FLOATS {
        let (format, x): (Format, _) = (name.parse().unwrap(), table(name, "x"));
        let expected = table(name, "rounded").reinterpreted(format.into());
        let written = cast(&Sandbox::new(), &format!("'{TABLES}:{name}.x' --to {name}"), "x.npy");
        assert_eq!(shown(&written), shown(&expected), "{name}");
        for (index, x) in x.to_f64().iter().enumerate() {
            let bits = expected.bits(index);
            assert_eq!(format.encode(format.round(*x)), bits, "{x:e} in {name}");
            for text in [format!("{x:.800e}"), fpaudit::number::print::hex_float(*x)] {
                let typed = fpaudit::number::parse::literal(&text, format).unwrap();
                assert_eq!(format.encode(typed), bits, "{x:e} typed in {name}");
            }
        }
    }
}

#[test]
fn safetensors_files_keep_each_format_and_pack_lowest_bits_first() {
    let sandbox = Sandbox::new();
    for name in FLOATS {
        let written =
            cast(&sandbox, &format!("'{TABLES}:{name}.values' --to {name}"), "x.safetensors");
        assert_eq!(written.dtype(), name.parse().unwrap());
        assert_eq!(shown(&written), shown(&table(name, "values")));
    }
    // These have the bits 000001, 111111, 001000 and 100100.
    sandbox.save("x.npy", &[4], Format::F32, &[0.125, -7.5, 1.0, -0.5]);
    cast(&sandbox, "x.npy --to e2m3", "x.safetensors");
    let bytes = std::fs::read(sandbox.path("x.safetensors")).unwrap();
    assert!(bytes.ends_with(&[0b1100_0001, 0b1000_1111, 0b1001_0000]));
}

#[test]
fn packed_bytes_grow_along_their_last_axis() {
    let sandbox = Sandbox::new();
    let bytes = vec![0x21u8, 0xf8, 0x07, 0x9a];
    sandbox.write("x.bin", &bytes);
    for name in ["x.npy", "x.safetensors"] {
        let tensor = Tensor::from_stored(&[2, 2], Dtype::Uint(1), bytes.clone());
        files::write(sandbox.path(name), &tensor).unwrap();
    }
    for (dtype, values) in [
        ("int4", [1.0, 2.0, -8.0, -1.0, 7.0, 0.0, -6.0, -7.0]),
        ("uint4", [1.0, 2.0, 8.0, 15.0, 7.0, 0.0, 10.0, 9.0]),
        ("e2m1", [0.5, 1.0, -0.0, -6.0, 6.0, 0.0, -1.0, -0.5]),
    ] {
        let read = |file| {
            cast(&sandbox, &format!("{file} --stored-as {dtype} --packed --to f32"), "y.npy")
        };
        for tensor in ["x.npy", "x.safetensors", "x.bin --shape 2,4"].map(read) {
            assert_eq!((tensor.shape(), &*tensor.to_f64()), (&[2, 4][..], &values[..]));
        }
        assert_eq!(*read("x.bin --shape 7").to_f64(), values[..7]);
        assert_eq!(*read("x.bin --shape 4,2 --column-major").transposed().to_f64(), values);
    }
}

#[test]
fn packed_data_of_many_pages_is_written_and_read_back() {
    let sandbox = Sandbox::new();
    for name in ["float4_e2m1fn", "float6_e3m2fn"] {
        let table = table(name, "values").to_f64().into_owned();
        let values: Vec<f64> = (0..150_004).map(|at| table[at % 1009 % table.len()]).collect();
        sandbox.save("x.safetensors", &[4, 37_501], name.parse().unwrap(), &values);
        assert!(*sandbox.load("x.safetensors").to_f64() == values);
    }
}

#[test]
fn bits_that_would_be_misread_or_lost_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("x.bin", [1, 0x21]).save("nan.npy", &[2], Format::F32, &[1.0, f64::NAN]);
    let bytes = Tensor::from_stored(&[2, 2], Dtype::Uint(1), vec![1u8; 4]);
    files::write(sandbox.path("rows.npy"), &bytes).unwrap();
    sandbox.save("odd.npy", &[3], Format::F32, &[1.0; 3]);
    for (arguments, words) in [
        ("inspect x.bin --stored-as e2m1", "0x21 at [1] has more than the 4 bits"),
        ("inspect x.bin --stored-as int4", "--packed"),
        ("inspect x.bin --stored-as i4", "unknown format"),
        ("inspect x.bin --stored-as e4m3 --packed", "under eight bits"),
        ("inspect x.bin --stored-as e2m1 --packed --shape 5", "hold 4 e2m1 values"),
        ("inspect rows.npy --stored-as e2m3 --packed", "not a whole number"),
        ("inspect 0x10 --dtype e2m1", "more than the 4 bits"),
        ("inspect nan --dtype e2m1", "has no NaN"),
        ("exact cast nan.npy --to e2m1 -o y.safetensors", "NaN"),
        ("exact cast odd.npy --to e2m1 -o y.safetensors", "whole bytes"),
        ("exact sum odd.npy --output e8m0 -o y.npy", "only scales"),
    ] {
        sandbox.run(arguments).assert_refused(&[words]);
    }
    assert!(!sandbox.path("y.safetensors").exists());
    let census = sandbox.run("inspect nan.npy --dtype e2m1 --format json").json();
    assert_eq!(census["tensors"][0]["nan"], 1);
}

#[test]
fn a_product_of_quantised_factors_is_exact_and_saturates() {
    let sandbox = Sandbox::new();
    sandbox.save("a.safetensors", &[2, 2], Format::E2m1, &[0.5, -6.0, 1.5, 4.0]);
    sandbox.save("b.safetensors", &[2, 2], Format::E8m0, &[0.25, 4.0, 0.125, 1.0]);
    for (output, expected) in
        [("f32", [-0.625, -4.0, 0.875, 10.0]), ("e2m1", [-0.5, -4.0, 1.0, 6.0])]
    {
        sandbox
            .run(&format!("exact matmul a.safetensors b.safetensors --output {output} -o c.npy"));
        assert_eq!(*sandbox.load("c.npy").to_f64(), expected);
    }
}

#[test]
fn a_number_is_taken_apart_in_its_own_width() {
    let sandbox = Sandbox::new();
    let fields = |arguments: &str| {
        let found = sandbox.run(&format!("inspect {arguments} --format json")).json();
        let keys = ["bits", "sign", "exponent_bits", "fraction_bits", "exponent"];
        json!(keys.map(|key| &found["values"][0][key]))
    };
    assert_eq!(fields("-3 --dtype e2m1"), json!(["0x0d", 1, "10", "1", 1]));
    assert_eq!(fields("0x82 --dtype e8m0"), json!(["0x82", 0, "10000010", "", 3]));
    assert_eq!(fields("-0 --dtype e4m3fnuz"), json!(["0x00", 0, "0000", "000", -7]));
    assert!(unwrapped(&sandbox.run("inspect 9 --dtype e2m3").stdout).contains("saturates"));
}

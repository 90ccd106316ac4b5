//! HDF5, NetCDF, MATLAB, Fortran and structured files, as tests/fixtures/simulation/write_simulation.py made them.

use std::fs;

use fpaudit::files::{self, ReadOptions};
use fpaudit::number::Format::{F32, F64};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::compare::{assert_says, report};
use crate::support::Sandbox;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/simulation");

fn fixtures() -> Sandbox {
    let sandbox = Sandbox::new();
    for file in fs::read_dir(FOLDER).unwrap().map(Result::unwrap) {
        sandbox.write(file.file_name().to_str().unwrap(), fs::read(file.path()).unwrap());
    }
    sandbox
}

#[test]
fn simulation_files_read_as_their_own_libraries_read_them() {
    let none = ReadOptions::default();
    let mut wrong = Vec::new();
    for entry in files::read_all(&format!("{FOLDER}/expected.npz"), &none).unwrap() {
        let [found, expected] =
            [files::read(&format!("{FOLDER}/{}", entry.name), &none), entry.load()]
                .map(|it| it.map(|tensor| format!("{tensor:?} {:?}", tensor.to_f64())));
        if found != expected {
            wrong.push(format!("{}: {found:?}, not {expected:?}", entry.name));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn the_same_data_meet_by_name_in_any_version_of_a_format() {
    let sandbox = fixtures();
    let left_out = "Left out: 2 non-tensor members and 1 attribute";
    assert_says(&sandbox, "earliest.h5 latest.h5", 0, &["14 tensors", left_out]);
    assert_says(&sandbox, "classic.nc four.nc", 0, &["5 tensors"]);
    assert_says(&sandbox, "v7.mat v73.mat", 1, &["Only in left: sparse"]);
    assert_says(&sandbox, "earliest.h5:/deep/er/big v73.mat:s.a", 0, &["Identical"]);
    assert_says(&sandbox, "little.unf parts.unf --records i32,f64,i32", 0, &["3 tensors"]);
    assert_eq!(sandbox.shell("mkdir l r; cp *.nc structured.npy l; cp l/* r").status, 0);
    assert_says(&sandbox, "l r", 0, &["24 tensors"]);
}

#[test]
fn masked_elements_are_in_no_figure_and_a_mask_that_differs_fails() {
    let sandbox = fixtures();
    let phrases = ["met by name", "Only left masks 1 element", "time 1, lat 2 and lon 0"];
    assert_says(&sandbox, "changed.nc:heat four.nc:heat --atol 1", 1, &phrases);
    let pair = &report(&sandbox, "changed.nc:heat four.nc:heat")["cases"][0]["pairs"][0];
    assert_eq!(pair["comparison"]["masked"], 1);
    assert_eq!((&pair["diff"]["count"], &pair["diff"]["max_abs"]), (&23.into(), &0.25.into()));

    sandbox.save("nan.npy", &[3], F64, &[f64::NAN, 5.0, f64::NAN]);
    assert_says(&sandbox, "classic.nc:counts nan.npy", 0, &["mask 2 more elements"]);
    sandbox.save("l.npy", &[3], F32, &[1.0, -99.9, 2.0]).save(
        "r.npy",
        &[3],
        F32,
        &[1.0, f64::NAN, 2.0],
    );
    assert_says(&sandbox, "l.npy:missing=-99.9 r.npy", 0, &[]);
    assert_says(&sandbox, "l.npy r.npy --missing -99.9", 1, &["Only left masks 1 element"]);
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let sandbox = fixtures();
    for (spec, words) in [
        ("refused.h5:long", "floats of 16 bytes"),
        ("refused.h5:lzf", "`lzf`"),
        ("refused.h5:roomy", "room for a later axis"),
        ("refused.h5:outside", "other files"),
        ("refused.h5:ragged", "variable length"),
        ("refused.h5", "links to other files are not followed"),
        ("virtual.h5", "virtual dataset"),
        ("little.unf", "--records"),
        ("little.unf:1:stored-as=f64", "12 bytes"),
        ("little.unf:1:stored-as=f65", "f65"),
        ("four.nc:time:offset=4", "no effect"),
    ] {
        sandbox.run(&format!("compare {spec} {spec}")).assert_refused(&[words]);
    }
}

#[test]
fn each_raw_file_has_its_own_format_shape_and_offset() {
    let sandbox = Sandbox::new();
    let by_columns = [1f32, 4.0, 2.0, 5.0, 3.0, 6.0].map(f32::to_be_bytes).concat();
    sandbox.write("l.bin", [&b"head!"[..], &by_columns, b"tail"].concat());
    sandbox.write("r.bin", [1f64, 2.0, 3.0, 4.0, 5.0, 6.0].map(f64::to_le_bytes).concat());
    let left = "l.bin:stored-as=f32:shape=2,3:big-endian:column-major";
    let right = "r.bin --stored-as f64 --shape 2,3";
    assert_says(&sandbox, &format!("{left}:offset=5 {right}"), 0, &["Equal in value"]);
    sandbox.run(&format!("compare {left}:offset=13 {right}")).assert_refused(&["truncated"]);
}

#[test]
fn a_truncated_file_is_refused_and_a_damaged_one_never_panics() {
    let rounds = std::env::var("FPAUDIT_MUTATIONS").map_or(40, |rounds| rounds.parse().unwrap());
    let (sandbox, mut random) = (Sandbox::new(), ChaCha8Rng::seed_from_u64(rounds));
    let options = ReadOptions { stored_as: Some(F32.into()), ..ReadOptions::default() };
    let names = "earliest.h5 latest.h5 classic.nc cdf5.nc four.nc v6.mat v7.mat v73.mat parts.unf \
                 structured.npy masked.pkl";
    for name in names.split(' ') {
        let read = |bytes: &[u8]| {
            let path = sandbox.write(name, bytes).path(name);
            let entries = files::read_all(path.to_str().unwrap(), &options)?;
            let last = |tensor: fpaudit::tensor::Tensor| {
                tensor.len().checked_sub(1).map(|at| tensor.get(at))
            };
            entries.iter().map(|entry| entry.load().map(last)).collect::<Result<Vec<_>, _>>()
        };
        let whole = fs::read(format!("{FOLDER}/{name}")).unwrap();
        assert!(read(&whole).is_ok(), "{name}");
        for kept in [whole.len() - 9, whole.len() * 3 / 4 + 1] {
            assert!(read(&whole[..kept]).is_err(), "{name} cut to {kept}");
        }
        for _ in 0..rounds {
            let mut bytes = whole.clone();
            for _ in 0..1 + whole.len() / 4000 {
                bytes[random.random_range(0..whole.len())] =
                    [0, 1, 255, random.random()][random.random_range(0..4)];
            }
            let _ = read(&bytes);
        }
    }
}

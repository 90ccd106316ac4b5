//! GGUF files through the binary. `tests/fixtures/write_gguf.py` writes the fixtures.

use crate::support::Sandbox;

fn with_fixtures() -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["types.gguf", "types-decoded.npz", "refused.gguf"] {
        let path = format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"));
        sandbox.write(name, std::fs::read(path).unwrap());
    }
    sandbox
}

/// A file with no metadata, whose tensors each have a shape (innermost first), a type and an offset.
fn file(tensors: &[(&[u64], u32, u64)], data: &[u8]) -> Vec<u8> {
    let mut bytes = [&b"GGUF\x03\0\0\0"[..], &tensors.len().to_le_bytes(), &[0; 8]].concat();
    for (name, (shape, kind, offset)) in (b'a'..).zip(tensors) {
        bytes.extend(1u64.to_le_bytes().into_iter().chain([name]));
        bytes.extend((shape.len() as u32).to_le_bytes());
        bytes.extend(shape.iter().flat_map(|length| length.to_le_bytes()));
        bytes.extend(kind.to_le_bytes().into_iter().chain(offset.to_le_bytes()));
    }
    bytes.resize(bytes.len().next_multiple_of(32), 0);
    [&bytes, data].concat()
}

#[test]
fn every_type_decodes_to_the_bits_that_the_gguf_package_gives() {
    let sandbox = with_fixtures();
    let names = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K MXFP4 F64 F32 F16 BF16 I16";
    for name in names.split(' ') {
        let [own, theirs] = ["types.gguf", "types-decoded.npz"].map(|file| {
            let tensor = sandbox.load(&format!("{file}:{name}"));
            (
                tensor.shape().to_vec(),
                tensor.to_f64().iter().map(|x| x.to_bits()).collect::<Vec<_>>(),
            )
        });
        assert_eq!(own, theirs, "{name}");
    }
    let finished = sandbox.run("compare types.gguf types-decoded.npz");
    assert_eq!(finished.status, 0, "{finished:?}");
}

#[test]
fn quantised_weights_of_many_pages_are_multiplied_as_decoded() {
    const ROWS: usize = 1100;
    // In Q8_0 with a scale of 0.5, row i is one block of the code i % 101.
    let block = |row: usize| [0, 0x38].into_iter().chain([(row % 101) as u8; 32]);
    let data: Vec<u8> = (0..ROWS).flat_map(block).collect();
    let sandbox = Sandbox::new();
    sandbox.write("w.gguf", file(&[(&[32, ROWS as u64], 8, 0)], &data));
    sandbox.save("x.npy", &[2, 32], fpaudit::Format::F32, &[1.0; 64]);
    assert_eq!(sandbox.run("exact matmul x.npy w.gguf:a --transpose-b -o y.npy").status, 0);
    let expected: Vec<f64> = (0..2 * ROWS).map(|at| (at % ROWS % 101 * 16) as f64).collect();
    assert_eq!(sandbox.load("y.npy").to_f64(), expected);
}

#[test]
fn another_type_is_refused_by_name_and_its_neighbours_are_read() {
    let sandbox = with_fixtures();
    sandbox.run("inspect refused.gguf:grid").assert_refused(&["refused.gguf:grid", "IQ4_NL"]);
    assert_eq!(sandbox.run("compare refused.gguf:plain types.gguf:F32").status, 0);
}

#[test]
fn damaged_and_outsized_files_are_refused_with_the_cause() {
    let start = |tensors: u64, keys: u64| {
        [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &keys.to_le_bytes()].concat()
    };
    let key = |name: &str, value: &[u8]| {
        [&start(0, 1)[..], &name.len().to_le_bytes(), name.as_bytes(), value].concat()
    };
    let array_of_one = b"\x09\0\0\0\x01\0\0\0\0\0\0\0";
    let cases = [
        (b"not a model at all".to_vec(), "not a GGUF file"),
        (b"GGUF\x01\0\0\0".to_vec(), "version 1"),
        (b"GGUF\0\0\0\x03".to_vec(), "big-endian"),
        (start(1 << 40, 0), "limit of 1000000 tensors"),
        (start(1, u64::MAX), "truncated"),
        (key("general.alignment", b"\x04\0\0\0\0\0\0\0"), "not a power of two"),
        (key("k", b"\x09\0\0\0\x0a\0\0\0\xff\xff\xff\xff\xff\xff\xff\xff"), "truncated"),
        (key("k", &[&b"\x09\0\0\0"[..], &array_of_one.repeat(9)].concat()), "limit of 8"),
        ([&start(1, 0)[..], &2000u64.to_le_bytes(), &[b'n'; 2000]].concat(), "limit of 1024"),
        (file(&[(&[1; 9], 0, 0)], &[0; 4]), "9 axes"),
        (file(&[(&[1 << 40, 1 << 40], 0, 0)], &[]), "too large"),
        (file(&[(&[16, 2], 2, 0)], &[0; 18]), "not whole Q4_0 blocks"),
        (file(&[(&[32], 2, 0)], &[0; 17]), "truncated"),
        (file(&[(&[1], 0, u64::MAX - 31)], &[0; 4]), "truncated"),
        (file(&[(&[16], 0, 0), (&[8], 0, 32)], &[0; 64]), "overlaps"),
        (file(&[(&[1], 99, 0)], &[0; 4]), "number 99"),
    ];
    let sandbox = Sandbox::new();
    for (bytes, words) in cases {
        sandbox.write("m.gguf", bytes).run("inspect m.gguf").assert_refused(&["m.gguf", words]);
    }
}

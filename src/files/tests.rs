use std::collections::BTreeMap;
use std::fs;
use std::io::{Cursor, Read, Write};
use std::os::unix::fs::PermissionsExt;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde::Deserialize;

use super::bytes::{Bytes, Limit};
use super::*;
use crate::number::Format;

fn fixture(spec: &str) -> String {
    format!("{}/tests/fixtures/{spec}", env!("CARGO_MANIFEST_DIR"))
}

fn plain(spec: &str) -> Result<Tensor> {
    read(spec, &ReadOptions::default())
}

fn names(spec: &str) -> Vec<String> {
    read_all(spec, &ReadOptions::default()).unwrap().into_iter().map(|entry| entry.name).collect()
}

/// Every tensor of a file with these bytes and this name.
fn load(bytes: &[u8], name: &str) -> Result<Vec<Tensor>> {
    let entries =
        kind::entries(Bytes::new(bytes.to_vec()), Path::new(name), &ReadOptions::default())?;
    entries.iter().map(Entry::load).collect()
}

fn refusal<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let error = result.expect_err(words).to_string();
    assert!(error.contains(words), "`{words}` is not in: {error}");
}

#[derive(Deserialize)]
struct ExpectedTensor {
    dtype: Dtype,
    shape: Vec<usize>,
    values: String,
    stored: Option<usize>,
}

fn expectations() -> BTreeMap<String, ExpectedTensor> {
    serde_json::from_slice(&fs::read(fixture("expected.json")).unwrap()).unwrap()
}

#[test]
fn fixtures_read_as_their_own_libraries_read_them() {
    let expectations = expectations();
    for (spec, expected) in &expectations {
        let tensor = plain(&fixture(spec)).unwrap();
        assert_eq!(
            (tensor.dtype(), tensor.shape()),
            (expected.dtype, &expected.shape[..]),
            "{spec}"
        );
        assert_eq!(tensor.sparse().map(|entries| entries.nnz()), expected.stored, "{spec}");
        for (index, text) in expected.values.split_whitespace().enumerate() {
            let (text, bits) =
                (text.replace("True", "1").replace("False", "0"), tensor.bits(index));
            match tensor.format() {
                Some(_) => assert_eq!(
                    format!("{:?}", tensor.get(index)),
                    format!("{:?}", text.parse::<f64>().unwrap()),
                    "{spec}[{index}]"
                ),
                None => {
                    assert_eq!(tensor.dtype().integer(bits).to_string(), text, "{spec}[{index}]")
                }
            }
        }
        let file = spec.split(':').next().unwrap();
        let listed = expectations.keys().filter(|other| other.split(':').next() == Some(file));
        assert_eq!(names(&fixture(file)).len(), listed.count(), "{file}");
    }
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    for (spec, words) in [
        ("refused.npz:objects", "Python objects"),
        ("refused.npz:structured", "2 tensors: f0, f1"),
        ("refused.pt:meta", "no values"),
        ("refused.pt:bits", "`bits4x2` is not supported"),
        ("refused.pt:called", "nothing in a pickle is ever run"),
        ("e4m3.npy", "--stored-as e4m3"),
        ("layers.npz", "2 tensors: layer2, layer10"),
        ("layers.npz:layer1", "did you mean `layer10`?"),
        ("matrix.npy:x", "has no name"),
        ("absent.npy", "absent.npy: No such file"),
    ] {
        refusal(plain(&fixture(spec)), words);
    }
}

#[test]
fn a_pickled_array_keeps_the_order_of_its_axes_and_never_loses_a_mask() {
    let array = b"\x80\x05cnumpy._core.numeric\n_frombuffer\n(C\x06\x01\x02\x03\x04\x05\x06\
                  cnumpy\ndtype\nU\x02u1\x85RK\x02K\x03\x86U\x01KK\x01K\x00\x86tR.";
    let tensor = load(array, "x.pkl").unwrap().remove(0);
    assert_eq!(tensor.shape(), [3, 2]);
    assert_eq!(*tensor.to_f64(), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
    refusal(load(b"\x80\x02cnumpy.ma.core\n_mareconstruct\n)R.", "x.pkl"), "corrupt");
}

#[test]
fn stored_as_changes_only_what_a_file_leaves_open() {
    let bits = |spec: &str, format: Format| {
        let options = ReadOptions {
            stored_as: Some(format.into()),
            shape: Some(vec![12]),
            big_endian: true,
            ..ReadOptions::default()
        };
        let tensor = read(&fixture(spec), &options).unwrap();
        (tensor.dtype(), tensor.shape().to_vec(), tensor.read_bytes(0, tensor.len()).into_owned())
    };
    assert_eq!(bits("e4m3.npy", Format::E4m3), bits("model.safetensors:e4m3", Format::E5m2));
    assert_eq!(
        bits("bf16-as-int16.npy", Format::Bf16),
        bits("model.safetensors:bf16", Format::F16)
    );
    assert_eq!(bits("matrix.npy", Format::Bf16), bits("bare.pt", Format::F64));
    assert_eq!(bits("savetxt.txt", Format::F32), bits("version-2.npy", Format::F32));
    assert_eq!(bits("model.safetensors:indices", Format::F64).0, Dtype::Int(8));
}

#[test]
fn raw_data_takes_its_layout_from_the_options() {
    let bytes = Bytes::new([1f32, 2.0, 3.0, 4.0, 5.0, 6.0].map(f32::to_be_bytes).concat());
    let options = |shape: &[usize]| ReadOptions {
        stored_as: Some(Format::F32.into()),
        shape: Some(shape.to_vec()),
        big_endian: true,
        column_major: true,
        ..ReadOptions::default()
    };
    assert_eq!(
        *raw::read(&bytes, &options(&[2, 3])).unwrap().to_f64(),
        [1.0, 3.0, 5.0, 2.0, 4.0, 6.0]
    );
    refusal(raw::read(&bytes, &options(&[2, 2])), "hold 6 f32 values");
    refusal(load(&bytes, "dump"), "--stored-as");
}

#[test]
fn folders_and_prefixes_give_names_in_natural_order() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("deep")).unwrap();
    std::os::unix::fs::symlink("..", folder.path().join("deep/loop")).unwrap();
    for (from, to) in [
        ("matrix.npy", "h10.npy"),
        ("bare.pt", "h9.pt"),
        ("layers.npz", "deep/x.npz"),
        ("bare.pt", "t.pt"),
        ("table.csv", "t.csv"),
        ("write.py", "notes.py"),
    ] {
        fs::copy(fixture(from), folder.path().join(to)).unwrap();
    }
    let folder = folder.path().display();
    assert_eq!(
        names(&folder.to_string()),
        ["deep/x:layer2", "deep/x:layer10", "h9", "h10", "t.csv", "t.pt"]
    );
    assert_eq!(plain(&format!("{folder}:deep/x:layer2")).unwrap().format(), Some(Format::F64));
    assert_eq!(names(&fixture("checkpoint.pt:model")), ["0.bias", "0.weight"]);
}

#[test]
fn a_written_npy_is_byte_for_byte_numpys() {
    let mut out = Vec::new();
    npy::write(&mut out, &plain(&fixture("bare.pt")).unwrap()).unwrap();
    assert_eq!(out, fs::read(fixture("matrix.npy")).unwrap());
}

#[test]
#[ignore = "needs Python with numpy, torch and safetensors"]
fn the_real_libraries_read_what_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let entries = read_all(&fixture("kinds.pt"), &ReadOptions::default()).unwrap();
    let tensors: Vec<_> =
        entries.iter().map(|entry| (&entry.name, entry.load().unwrap())).collect();
    for name in ["out.npz", "out.safetensors"] {
        write_all(folder.path().join(name), &tensors).unwrap();
    }
    let script = "
import sys, numpy, torch, safetensors.torch
arrays, tensors = numpy.load('out.npz'), safetensors.torch.load_file('out.safetensors')
for name, value in torch.load(sys.argv[1], weights_only=False).items():
    value = torch.as_tensor(value).detach()
    assert tensors[name].dtype == value.dtype, name
    assert tensors[name].tolist() == arrays[name].tolist() == value.tolist(), name
";
    let mut python =
        std::process::Command::new(std::env::var("FPAUDIT_PYTHON").unwrap_or("python3".into()));
    assert!(
        python
            .args(["-c", script, &fixture("kinds.pt")])
            .current_dir(folder.path())
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn a_failed_write_leaves_the_old_file_and_a_good_one_keeps_its_permissions() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("golden");
    fs::write(&path, "old").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    let full = |out: &mut dyn Write| {
        out.write_all(&[0; 1 << 17]).and(Err(std::io::Error::from_raw_os_error(libc::ENOSPC)))
    };
    refusal(replace(&path, full), "golden: No space left on device");
    assert_eq!(
        (fs::read(&path).unwrap(), fs::read_dir(folder.path()).unwrap().count()),
        (b"old".to_vec(), 1)
    );
    replace(&path, |out| out.write_all(b"new")).unwrap();
    assert_eq!(
        (fs::read(&path).unwrap(), fs::metadata(&path).unwrap().permissions().mode() & 0o777),
        (b"new".to_vec(), 0o640)
    );
    refusal(replace(folder.path().join("absent/golden"), |_| Ok(())), "folder does not exist");
}

#[test]
fn a_long_stream_is_mapped_from_a_temporary_file() {
    let stream = std::io::repeat(7).take(34_000_000).chain(&b"end"[..]);
    let bytes = Bytes::spool(stream, &|_| Ok(Limit::unpacked())).unwrap();
    assert_eq!((bytes.len(), &bytes[33_999_999..]), (34_000_003, &b"\x07end"[..]));
}

#[test]
fn every_truncation_of_a_binary_file_is_refused() {
    for name in [
        "matrix.npy",
        "layers.npz",
        "csr.npz",
        "model.safetensors",
        "bare.pt",
        "legacy.pt",
        "plain.pkl",
        "savetxt.txt.gz",
    ] {
        let bytes = fs::read(fixture(name)).unwrap();
        (0..bytes.len()).for_each(|length| {
            assert!(load(&bytes[..length], name).is_err(), "{name} cut at {length}")
        });
    }
}

#[test]
fn a_flipped_bit_in_an_archive_is_refused() {
    for name in ["layers.npz", "bare.pt"] {
        let mut bytes = fs::read(fixture(name)).unwrap();
        let at = memchr::memmem::find(&bytes, &448f32.to_le_bytes()).unwrap();
        bytes[at] ^= 1;
        assert!(load(&bytes, name).is_err(), "{name}");
    }
}

#[test]
fn claims_past_the_limits_are_refused() {
    let header = "{'descr': '<f8', 'fortran_order': False, 'shape': (1000000, 1000000), }";
    let huge = [npy::MAGIC, &[1, 0, header.len() as u8, 0], header.as_bytes()].concat();
    refusal(load(&huge, "x"), "needs 8000000000000 bytes, but only 0");
    refusal(load(&zipped(&[("x.npy".into(), huge)]), "x"), "needs 8000000000000 bytes");
    let banner = "%%MatrixMarket matrix coordinate real general\n";
    refusal(
        load(format!("{banner}2 2 4000000000\n1 1 1\n").as_bytes(), "x"),
        "promises 4000000000",
    );
    refusal(load(format!("{banner}4000000000 2 1\n1 1 1\n").as_bytes(), "x"), "empty rows");
    refusal(
        load(&[&b"\x80\x02N"[..], &[0x85; 100_000], b"."].concat(), "x.pt"),
        "nest past the limit",
    );
    // Each tuple holds the one before twice.
    assert!(
        load(&[&b"\x80\x02N"[..], &b"2\x86".repeat(60), b"."].concat(), "x.pt").unwrap().is_empty()
    );
    let shared = [&b"\x80\x02ctorch._utils\n_rebuild_tensor\n)R"[..], &b"2\x86".repeat(18), b"."];
    refusal(load(&shared.concat(), "x.pt"), "limit of 200000 tensors");
    assert!(load(b"\x80\x02]2a.", "x.pt").unwrap().is_empty(), "a list that holds itself");
}

fn unzipped(bytes: &[u8]) -> Option<Vec<(String, Vec<u8>)>> {
    let archive = archive::Archive::open(&Bytes::new(bytes.to_vec())).ok()?;
    archive
        .names()
        .ok()?
        .into_iter()
        .map(|name| Some((name.clone(), archive.member(&name).ok()?.to_vec())))
        .collect()
}

fn zipped(members: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(
            name,
            zip::write::SimpleFileOptions::default()
                .compression_method(zip::CompressionMethod::Stored),
        )
        .unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn mutate(bytes: &mut Vec<u8>, random: &mut ChaCha8Rng) {
    let snippets = "[|]|(|)|,|;|\t|\"|\r|\n| |#| #|-|.|e|=|0|é|\u{a0}|...|nan|0x|\
                    tensor(|e999|99999999|18446744073709551616|\u{8a}";
    let snippets: Vec<&str> = snippets.split('|').collect();
    for _ in 0..random.random_range(1..4) {
        let Some(last) = bytes.len().checked_sub(1) else { return };
        let (at, other) = (random.random_range(0..=last), random.random_range(0..=last));
        let piece = |start: usize| start..(start + 1 + other % 12).min(last + 1);
        match random.random_range(0..7) {
            0 => bytes[at] = random.random(),
            1 => bytes[at] = [0, 1, 0x7f, 0xff, bytes[at].wrapping_add(1)][other % 5],
            2 => bytes[piece(at)].fill(0xff),
            3 => drop(bytes.drain(piece(at))),
            4 => drop(bytes.splice(at..at, bytes[piece(other)].to_vec())),
            5 => bytes.swap(at, other),
            _ => drop(bytes.splice(at..at, snippets[other % snippets.len()].bytes())),
        }
    }
}

/// `FPAUDIT_MUTATIONS` sets how many variants of each sample are tried.
#[test]
fn damaged_files_are_read_or_refused_without_a_panic() {
    let rounds = std::env::var("FPAUDIT_MUTATIONS").map_or(60, |rounds| rounds.parse().unwrap());
    let files: std::collections::BTreeSet<String> =
        expectations().keys().map(|spec| spec.split(':').next().unwrap().into()).collect();
    let files = files.into_iter().map(|name| (fs::read(fixture(&name)).unwrap(), name));
    let texts = text::tests::samples().map(|text| (text.as_bytes().to_vec(), "x.txt".to_string()));
    let (mut random, mut accepted, mut refused) = (ChaCha8Rng::seed_from_u64(rounds), 0, 0);
    for (original, name) in files.chain(texts) {
        let members = unzipped(&original);
        for round in 0..rounds {
            let mut bytes = original.clone();
            // Damage inside a member must come with a fitting checksum to reach its parser.
            match members.clone().filter(|_| round % 4 > 0) {
                Some(mut members) => {
                    let index = if name.ends_with(".pt") && round % 4 > 1 {
                        0
                    } else {
                        random.random_range(0..members.len())
                    };
                    mutate(&mut members[index].1, &mut random);
                    bytes = zipped(&members);
                }
                None => mutate(&mut bytes, &mut random),
            }
            let attempt = || {
                let entries = kind::entries(
                    Bytes::new(bytes.clone()),
                    Path::new(&name),
                    &ReadOptions::default(),
                );
                let tensors = entries.into_iter().flatten().filter_map(|entry| entry.load().ok());
                tensors
                    .filter(|tensor| !tensor.is_empty())
                    .map(|tensor| tensor.get(0) + tensor.get(tensor.len() - 1))
                    .collect::<Vec<_>>()
            };
            match std::panic::catch_unwind(attempt) {
                Ok(ends) if ends.is_empty() => refused += 1,
                Ok(_) => accepted += 1,
                Err(_) => panic!("{name}: {}", bytes.escape_ascii()),
            }
        }
    }
    assert!(accepted > rounds && refused > rounds, "{accepted} accepted, {refused} refused");
}

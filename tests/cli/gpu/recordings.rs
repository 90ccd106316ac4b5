//! What `devices --check --save` keeps, replayed with no GPU.

use std::path::Path;

use fpaudit::files;
use fpaudit::number::Format;
use fpaudit::tensor::{Dtype, Tensor};
use serde_json::{Value, json};

use crate::support::{Finished, Sandbox};

#[test]
fn every_recording_of_hardware_replays_and_the_manual_claims_none_that_is_missing() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = root.join("tests/fixtures/gpu").read_dir().unwrap().map(|x| x.unwrap().path());
    let recordings: Vec<_> = files.filter(|path| !path.ends_with("README.md")).collect();
    for path in &recordings {
        let finished = Finished::of(Sandbox::new().command("devices --replay").arg(path));
        assert_eq!(finished.status, 0, "{path:?}\n{}{}", finished.stdout, finished.stderr);
    }
    let manual = std::fs::read_to_string(root.join("docs/gpu.md")).unwrap();
    assert_eq!(manual.contains("None of the device code has run on a GPU"), recordings.is_empty());
}

/// Replays a file that holds one published measurement of an H100, after `change` to its manifest.
fn replay(change: impl FnOnce(&mut Value)) -> Finished {
    let mut manifest = json!({
        "version": 1,
        "environment": { "gpu": "NVIDIA H100" },
        "findings": [
            { "backend": "cuda", "name": "tf32", "status": "passed" },
            { "backend": "cuda", "name": "fp8", "status": "skipped", "detail": "too old" },
        ],
        "measurements": [{
            "check": 0, "operation": "matmul", "format": "f32", "options": "",
            "standard": { "bits": "tensor_core = 'h100'" },
            "inputs": ["a", "b", "c"], "output": "d", "output_format": "f32",
        }],
    });
    change(&mut manifest);
    let text = manifest.to_string().into_bytes();
    let single = |shape, bits: &[u32]| Tensor::from_stored(shape, Format::F32, bits.to_vec());
    let tensors = [
        ("a", single(&[4], &[0x3f7aa000, 0x3f87c000, 0xbea68000, 0x3fbf0000])),
        ("b", single(&[4], &[0x3f194000, 0xbf26a000, 0x3ed7e000, 0x3e9d8000])),
        ("c", single(&[], &[0x3f795773])),
        ("d", single(&[], &[0x3f9888df])),
        ("next", single(&[], &[0x3f9888e0])),
        ("manifest", Tensor::from_stored(&[text.len()], Dtype::Uint(1), text)),
    ];
    let sandbox = Sandbox::new();
    files::write_all(sandbox.path("r.safetensors"), &tensors).unwrap();
    sandbox.run("devices --replay r.safetensors")
}

#[test]
fn a_recording_passes_only_if_the_emulation_gives_its_bits() {
    let finished = replay(|_| ());
    assert_eq!(finished.status, 0, "{finished:?}");
    for words in ["Recorded on NVIDIA H100", "1 of 2 checks passed, 1 skipped", "too old"] {
        assert!(finished.stdout.contains(words), "{finished:?}");
    }
    let finished = replay(|manifest| manifest["measurements"][0]["output"] = "next".into());
    assert!(finished.status == 1 && finished.stdout.contains("0x3f9888e0"), "{finished:?}");
}

#[test]
fn a_recording_of_a_mock_or_a_damaged_one_is_refused() {
    for (place, value, cause) in [
        ("/environment/gpu", json!("Mock GPU"), "not NVIDIA hardware"),
        ("/environment", json!({}), "not NVIDIA hardware"),
        ("/version", json!(2), "version 2"),
        ("/findings", json!(0), "the manifest"),
        ("/measurements", json!([]), "no output"),
        ("/measurements/0/check", json!(2), "no check"),
        ("/measurements/0/inputs", json!(["a"]), "lacks an input"),
        ("/measurements/0/inputs", json!(["a", "z"]), "lacks the tensor `z`"),
        ("/measurements/0/output_format", json!("f16"), "is not f16"),
    ] {
        replay(|manifest| *manifest.pointer_mut(place).unwrap() = value).assert_refused(&[cause]);
    }
}

#[test]
fn a_recording_replaces_no_file_and_no_other_file_is_taken_for_one() {
    let sandbox = Sandbox::new();
    sandbox.save("x.safetensors", &[1], Format::F32, &[1.0]);
    for (arguments, cause) in [
        ("--check --save x.safetensors", "it exists"),
        ("--check --save x.json", "end it in .safetensors"),
        ("--check --save absent/x.safetensors", "folder does not exist"),
        ("--save y.safetensors", "--check"),
        ("--replay x.safetensors", "not a recording"),
    ] {
        sandbox.run(&format!("devices {arguments}")).assert_refused(&[cause]);
    }
}

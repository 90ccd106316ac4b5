use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::support::{Finished, Sandbox};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn standard_input_takes_a_printout_or_any_binary_file() {
    let sandbox = Sandbox::new();
    for (name, spec, shape) in [
        ("torch-printout.txt", "-", json!([2, 3, 2])),
        ("layers.npz", "-- -:layer2", json!([3, 4])),
    ] {
        let input = File::open(sandbox.write("input", fixture(name)).path("input")).unwrap();
        let run =
            Finished::of(sandbox.command(&format!("inspect --format json {spec}")).stdin(input));
        assert_eq!(run.json()["tensors"][0]["shape"], shape);
    }
}

#[test]
fn a_truncated_file_is_named_with_the_cause() {
    let sandbox = Sandbox::new();
    for name in [
        "matrix.npy",
        "layers.npz",
        "model.safetensors",
        "bare.pt",
        "legacy.pt",
        "general.mtx",
        "numpy-repr.txt",
    ] {
        let bytes = fixture(name);
        let cut = if name.ends_with("mtx") {
            bytes.trim_ascii_end().iter().rposition(|&byte| byte == b'\n').unwrap()
        } else {
            bytes.len() - 5
        };
        sandbox
            .write(name, &bytes[..cut])
            .run(&format!("inspect {name}"))
            .assert_refused(&[name, "truncated"]);
    }
}

#[test]
fn nothing_in_a_pickle_is_run() {
    let sandbox = Sandbox::new();
    sandbox
        .write("x.pt", fixture("refused.pt"))
        .run("inspect x.pt")
        .assert_refused(&["x.pt:called", "ever run"]);
    assert!(!sandbox.path("made-by-a-pickle").exists());
}

#[test]
fn a_file_far_larger_than_the_heap_is_streamed() {
    const COUNT: u64 = 100 << 20;
    let sandbox = Sandbox::new();
    let mut file = File::create(sandbox.path("x.bin")).unwrap();
    file.seek(SeekFrom::Start(COUNT - 4)).unwrap();
    file.write_all(&2.5f32.to_le_bytes()).unwrap();
    let mut command = sandbox.command("inspect x.bin --stored-as f32 --threads 2 --format json");
    let heap = libc::rlimit { rlim_cur: 32 << 20, rlim_max: 32 << 20 };
    // SAFETY: `setrlimit` may be called between fork and exec, and reads one valid `rlimit`.
    unsafe {
        command.pre_exec(move || {
            if libc::setrlimit(libc::RLIMIT_DATA, &heap) == 0 {
                Ok(())
            } else {
                Err(std::io::Error::last_os_error())
            }
        })
    };
    let census = &Finished::of(&mut command).json()["tensors"][0];
    assert_eq!((&census["zero"], &census["max"]), (&json!(COUNT / 4 - 1), &json!(2.5)));
}

//! Every limit in the manual, tried under a cap on memory and on processor time.

use std::fs::{self, File};
use std::io::{Cursor, Write};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use flate2::{Compression, write::GzEncoder};
use serde_json::json;

use crate::support::{Finished, Sandbox};

const MARKET: &str = "%%MatrixMarket matrix coordinate real general";
const SUM: &str = "op = 'sum'\ninputs.x.values = [1, 2]\n";

/// The binary, with 400 MB of address space and 30 seconds.
fn capped(sandbox: &Sandbox, arguments: &str) -> Command {
    let mut command = sandbox.command(&format!("{arguments} --threads 1"));
    let cap = |resource, most| {
        let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
        // SAFETY: `setrlimit` reads one valid `rlimit`.
        let failed = unsafe { libc::setrlimit(resource, &limit) } != 0;
        if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
    };
    // SAFETY: `setrlimit` may be called between fork and exec.
    unsafe {
        command.pre_exec(move || cap(libc::RLIMIT_AS, 400_000_000).and(cap(libc::RLIMIT_CPU, 30)))
    };
    command
}

fn run(sandbox: &Sandbox, arguments: &str) -> Finished {
    Finished::of(&mut capped(sandbox, arguments))
}

/// Asserts that the file, a scenario or a tensor's, is refused briefly and with these words.
#[track_caller]
fn assert_refused(name: &str, contents: impl AsRef<[u8]>, words: &str) {
    let command = if name.ends_with(".toml") { "run" } else { "inspect" };
    let finished = run(Sandbox::new().write(name, contents), &format!("{command} {name}"));
    finished.assert_refused(&[name, words]);
    assert!(finished.stderr.len() < 2000, "{} bytes", finished.stderr.len());
}

fn npy(descriptor: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descriptor}', 'fortran_order': False, 'shape': ({shape})}}");
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// SciPy's file of a square matrix that has 2.5 as its first element and no other.
fn scipy_file(layout: &str, side: usize) -> Vec<u8> {
    let indices = |all: &[usize]| {
        let bytes: Vec<u8> = all.iter().flat_map(|index| index.to_le_bytes()).collect();
        npy("<i8", &format!("{},", all.len()), &bytes)
    };
    let shape = match layout {
        "bsr" => "1, 1, 1",
        "dia" => "1, 1",
        _ => "1,",
    };
    let starts: Vec<usize> = (0..=side.min(100_000)).map(|row| row.min(1)).collect();
    let members = [
        ("format", npy("|S3", "", layout.as_bytes())),
        ("shape", indices(&[side, side])),
        ("data", npy("<f8", shape, &2.5f64.to_le_bytes())),
        ("indptr", indices(&starts)),
    ];
    let zeros = ["indices", "row", "col", "offsets"].map(|name| (name, indices(&[0])));
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored =
        zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    for (name, bytes) in members.into_iter().chain(zeros) {
        zip.start_file(format!("{name}.npy"), stored).unwrap();
        zip.write_all(&bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn a_sparse_file_costs_memory_by_its_entries_and_rows() {
    let sandbox = Sandbox::new();
    sandbox.write("x.mtx", format!("{MARKET}\n100000 100000 1\n1 1 2.5\n"));
    for layout in ["csr", "csc", "bsr", "coo", "dia"] {
        let finished =
            run(sandbox.write("x.npz", scipy_file(layout, 100_000)), "compare x.mtx x.npz");
        assert_eq!(finished.status, 0, "{layout}: {finished:?}");
        assert_refused("x.npz", scipy_file(layout, 1_000_000_000), "empty rows");
    }
    let huge = format!("{MARKET}\n1000000000 1000000000 3\n1 1 1\n2 2 2\n3 3 3\n");
    assert_refused("x.mtx", huge, "limit of 33554432 empty rows");
    assert_refused("x.mtx", format!("{MARKET}\n2 2 4000000000\n1 1 1\n"), "truncated");
}

#[test]
fn a_huge_sparse_matrix_in_text_keeps_its_printed_precision() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "coarse.mtx",
        format!("{MARKET}\n100000 100000 3\n1 1 0.333\n7 9 0.000\n5 5 1.500\n"),
    );
    sandbox.write(
        "fine.mtx",
        format!("{MARKET}\n100000 100000 3\n1 1 0.333333\n7 9 0.000100\n8 8 0.000001\n"),
    );
    let report = run(&sandbox, "compare coarse.mtx fine.mtx --format json").json();
    let pair = &report["cases"][0]["pairs"][0];
    assert_eq!(
        (&pair["diff"]["differing"], &pair["comparison"]["printing"]),
        (&json!(4), &json!(2))
    );
}

#[test]
fn shapes_past_the_limits_are_refused() {
    assert_refused("x.npy", npy("<f8", &"1,".repeat(65), &[0; 8]), "limit of 64");
    assert_refused("x.npy", npy("<f8", "4000000000, 4000000000", &[]), "too large");
    assert_refused("x.npy", npy("<f8", "1000000, 1000000", &[]), "truncated");
    assert_refused("x.txt", "[".repeat(65) + "1" + &"]".repeat(65), "limit of 64");
    assert_refused("x.txt", "title\n".repeat(101) + "1 2\n", "--skip-rows");
    assert_refused("x.safetensors", 200_000_000u64.to_le_bytes(), "claims a header");
}

#[test]
fn a_stream_is_not_unpacked_past_what_could_be_read() {
    let endless = |head: &[u8], filler: &[u8]| {
        [gzip(head), gzip(&filler.repeat(1 << 20)).repeat(1000)].concat()
    };
    assert_refused("x.gz", endless(b"", b"\0"), "--stored-as");
    assert_refused("x.npy.gz", endless(b"", b"\0"), "not a .npy file");
    assert_refused("x.npy.gz", endless(&npy("<f8", "2,", &[]), b"\0"), "goes on past");
    assert_refused("x.npy.gz", endless(&npy("<f8", "5000000000,", &[]), b"\0"), "limit of 32 GiB");
    assert_refused("x.txt.gz", endless(b"", b"\0"), "not text");
    assert_refused("x.txt.gz", endless(b"", b"1\n"), "a third of the memory");
}

#[test]
fn members_that_share_their_bytes_are_refused() {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    zip.start_file("a.npy", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(&npy("<f8", "1,", &[0; 8])).unwrap();
    zip.shallow_copy_file("a.npy", "b.npy").unwrap();
    assert_refused("x.npz", zip.finish().unwrap().into_inner(), "overlap");
}

#[test]
fn pickles_past_the_limits_are_refused() {
    let pickle = |parts: &[&[u8]]| [b"\x80\x02", &parts.concat()[..], b"."].concat();
    let tensor = b"ctorch._utils\n_rebuild_tensor\n)R";
    assert_refused("x.pt", pickle(&[b"N", &[0x85; 101]]), "limit of 100");
    assert_refused("x.pt", pickle(&[&[b'N'; 4_000_000]]), "memory");
    assert_refused("x.pt", pickle(&[tensor, &b"2\x86".repeat(18)]), "limit of 200000 tensors");
    let long_name = pickle(&[b"}X\x01\x04\0\0", &[b'a'; 1025], tensor, b"s"]);
    assert_refused("x.pt", long_name, "names of 1024 bytes");
    assert_refused("x.pkl", pickle(&[tensor]).repeat(2), "several pickles");
}

#[test]
fn scenarios_past_the_limits_are_refused() {
    let numbered =
        |count: usize, line: fn(usize) -> String| (0..count).map(line).collect::<String>();
    let with_variant = |text: String| format!("{SUM}variants.v = {{}}\n{text}");
    for (text, words) in [
        ("#".repeat((16 << 20) + 1), "16 MiB"),
        (format!("x = [{}]", "1,".repeat(2_000_000)), "memory"),
        (format!("x = {}", "[".repeat(100_000)), "recurs"),
        (format!("x{} = 1", ".x".repeat(100_000)), "recurs"),
        (with_variant(format!("sweep.'x{}' = [1]", ".x".repeat(100_000))), "80 parts"),
        (with_variant(format!("{} = 1", "x".repeat(1 << 20))), "unknown key"),
        (with_variant("sweep.seed = { from = 0, to = 1000000 }".into()), "1,000,000 cases"),
        (
            with_variant(numbered(7, |at| format!("sweep.x{at} = {{ to = 9, from = 1 }}\n"))),
            "1,000,000",
        ),
        (with_variant(numbered(101, |at| format!("sweep.x{at} = [1]\n"))), "100 keys"),
        (with_variant("sweep.x = { from = 1, to = 9, factor = 1.0001 }".into()), "10,000 values"),
        (with_variant(numbered(256, |at| format!("variants.v{at} = {{}}\n"))), "256 variants"),
        (with_variant("[[pairs]]\nlimits.rms = 1\n".repeat(257)), "256 pairs"),
        (with_variant(format!("variants.{} = {{}}", "v".repeat(257))), "256 bytes"),
    ] {
        assert_refused("s.toml", text, words);
    }
    for (input, words) in [
        ("shape = [100000, 100000], random = 'normal'", "memory"),
        ("shape = [1000000000000, 0], values = [], sparse = true", "memory"),
        ("shape = [4], random = 'integers', low = 0.2, high = 0.7", "whole number"),
        ("bits = [0x13f800000], dtype = 'f32'", "more bits than f32"),
        ("bits = ['1.8p3']", "not a bit pattern"),
    ] {
        assert_refused(
            "s.toml",
            format!("op = 'sum'\ninputs.x = {{ {input} }}\nvariants.v = {{}}"),
            words,
        );
    }
}

#[test]
fn bit_patterns_may_be_written_as_signed_integers() {
    let sandbox = Sandbox::new();
    let input = "{ bits = [-1082130432, 1073741824], dtype = 'f32' }";
    sandbox.scenario(&format!("op = 'sum'\ninputs.x = {input}\nvariants.v = {{}}"));
    assert_eq!(*sandbox.load("out/s/x.npy").to_f64(), [-1.0, 2.0]);
}

#[test]
fn orders_past_the_limits_are_refused() {
    for (order, words) in [
        ("blocks(2, inner=".repeat(50_000), "at most 12 deep"),
        (format!("tree{}", "(".repeat(500_000)), "at most 200 deep"),
        (format!("blocks([{}1])", "1, ".repeat(256)), "at most 256 sizes"),
        ("lanes(2147483649)".into(), "from 1 to 2147483648"),
        ("fused(4097)".into(), "from 1 to 4096"),
        ("cascade(2, levels=33)".into(), "from 1 to 32"),
    ] {
        assert_refused("s.toml", format!("{SUM}variants.v.order = '{order}'"), words);
    }
}

#[test]
fn folders_that_never_end_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write(&format!("deep/{}x.txt", "d/".repeat(33)), "1");
    for command in ["inspect deep", "run deep"] {
        run(&sandbox, command).assert_refused(&["limit of 32"]);
    }
    for level in 0..30 {
        sandbox.write(&format!("web/{level}/x.txt"), "1");
        for name in ["a", "b"] {
            symlink(format!("../{}", level + 1), sandbox.path(&format!("web/{level}/{name}")))
                .unwrap();
        }
    }
    run(&sandbox, "inspect web/0").assert_refused(&["limit of 100 paths"]);
}

#[test]
fn what_is_no_readable_file_is_named_with_the_cause() {
    let sandbox = Sandbox::new();
    for extension in ["npy", "npz", "safetensors", "pt", "mtx", "csv", "bin", "txt.gz"] {
        assert_refused(&format!("x.{extension}"), "", "empty");
    }
    assert_refused("s.toml", "", "missing");
    fs::create_dir(sandbox.path("folder.npy")).unwrap();
    symlink("loop.npy", sandbox.path("loop.npy")).unwrap();
    for (file, words) in
        [("folder.npy", "no tensor files"), ("loop.npy", "symbolic links"), ("/dev/zero", "device")]
    {
        run(&sandbox, &format!("compare {file} {file}")).assert_refused(&[file, words]);
    }
}

#[test]
fn a_pipe_is_read_once_by_name_and_never_waited_for_in_a_folder() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("pipes")).unwrap();
    let pipes = ["pipes/x.txt", "pipes/s.toml"].map(|name| sandbox.path(name));
    assert!(Command::new("mkfifo").args(&pipes).status().unwrap().success());
    for command in ["inspect pipes", "run pipes"] {
        run(&sandbox, command).assert_refused(&["a pipe or a device"]);
    }
    let mut command = capped(&sandbox, "exact dot pipes/x.txt pipes/x.txt -o out.npy");
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    File::create(&pipes[0]).unwrap().write_all(b"3 4\n").unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(*sandbox.load("out.npy").to_f64(), [25.0]);
}

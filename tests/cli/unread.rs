//! `compare` passes only what it has compared: text around tables, other files, and flags.

use serde_json::json;

use crate::compare::{assert_says, report};
use crate::support::Sandbox;
use fpaudit::number::Format::F32;

fn texts(left: &str, right: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("l.txt", left).write("r.txt", right);
    sandbox
}

#[track_caller]
pub fn assert_texts(left: &str, right: &str, flags: &str, status: i32, phrases: &[&str]) {
    assert_says(&texts(left, right), &format!("l.txt r.txt {flags}"), status, phrases);
}

#[test]
fn numbers_around_a_table_are_held_to_its_tolerance() {
    let log = |energy: &str| format!("step 1 energy={energy}\nfinal profile\n1.0 2.0 3.0\n");
    let (left, right) = (log("1.25D+03"), log("1.26D+03"));
    assert_texts(&left, &right, "", 1, &["line 1 of left is `step 1 energy=1.25D+03`", "1.26D+03"]);
    assert_texts(&left, &right, "--rtol 0.007", 1, &[]);
    assert_texts(&left, &right, "--rtol 0.009", 0, &[]);
    assert_texts(&left, &right, "--skip-rows 1", 0, &[]);
    assert_texts(&left, &log("1250.0"), "", 0, &[]);
    for other in ["NaN", "********", "-1.25D+03"] {
        assert_texts(&left, &log(other), "--rtol 0.5", 1, &[other]);
    }
    assert_texts("sum 18446744073709551615\n1 2 3", "sum 18446744073709551614\n1 2 3", "", 1, &[]);
    assert_texts("loss 0.5\ntensor([1., 2.])", "loss 0.7\ntensor([1., 2.])", "", 1, &["loss 0.7"]);
    assert_texts("Out[3]: [1., 2.] float32", "Out[8]: [1., 2.] float16", "", 0, &[]);
}

#[test]
fn a_title_on_one_side_is_counted_and_other_words_are_shown() {
    assert_texts("Run 7 of 2026\n1 2\n3 4\n", "1 2\n3 4\n", "", 0, &["Left out: 1 title line"]);
    assert_texts("Run 7\nx1,x2\n1.5,2\n", "x1,x2\n1.5,2\n", "", 0, &["Left out: 1 title line"]);
    assert_texts("on the CPU\n1\n2\n", "on the GPU\n1\n2\n", "", 0, &["not their words"]);
}

#[test]
fn comments_are_compared_unless_they_are_ignored() {
    let [left, right] = ["0.5", "0.6"].map(|time| format!("1 2\n3 4 # at t = {time}\n"));
    assert_texts(&left, &right, "", 1, &["line 2 of right is `# at t = 0.6`"]);
    assert_texts(&left, &right, "--ignore-comments", 0, &["Left out: 2 comments"]);
    assert_texts("# cpu run\n1 2\n", "# gpu run\n1 2\n", "--ignore-comments", 0, &[]);
}

#[test]
fn columns_meet_by_name() {
    let right = "T,p\n1.5,2.5\n3.5,4.5\n";
    assert_texts("p,T\n2.5,1.5\n4.5,3.5\n", right, "", 0, &["met by name"]);
    assert_texts("p,T\n1.5,2.5\n3.5,4.5\n", right, "", 1, &["All 4 elements differ"]);
    assert_texts("# p T\n2.5 1.5\n4.5 3.5\n", right, "", 0, &[]);
    assert_texts("P [Pa]  T [K]\n2.5 1.5\n", "T [K]  p [Pa]\n1.5 2.5\n", "", 0, &[]);
    assert_texts("b,a\nK,K\n2.5,1.5\n", "a,b\nK,K\n1.5,2.5\n", "", 0, &[]);
    assert_texts("T,rho\n1.5,2.5\n3.5,4.5\n", right, "", 1, &["only left has: `rho`", "has: `p`"]);
    assert_texts("u,v\n1.5,2.5\n3.5,4.5\n", right, "", 1, &["other names"]);
    assert_texts("1.5,2.5\n3.5,4.5\n", right, "", 0, &[]);

    let sandbox = texts(right, right);
    sandbox.write("ref.txt", "p,T\n2.5,1.5\n4.5,3.5\n");
    let found = report(&sandbox, "l.txt r.txt --reference ref.txt");
    assert_eq!(found["cases"][0]["variants"][0]["error"]["differing"], 0);
}

#[test]
fn an_index_column_is_compared_unless_it_only_counts_rows() {
    let table = |first, second| format!(",x\n{first},1.5\n{second},2.5\n");
    assert_texts(&table("0.1", "0.2"), &table("0.1", "0.3"), "", 1, &["first in row 1"]);
    assert_texts(&table("a", "b"), &table("b", "a"), "", 1, &["`a` in left and `b` in right"]);
    assert_texts(&table("a", "b"), &table("b", "a"), "--skip-columns 1", 0, &[]);
    assert_texts(&table("0", "1"), &table("1", "2"), "", 0, &[]);
}

fn folders() -> Sandbox {
    let sandbox = Sandbox::new();
    for side in ["l", "r"] {
        sandbox.write(&format!("{side}/grid.txt"), "1 2 3\n");
        sandbox.write(&format!("{side}/notes.txt"), "only words\n");
        sandbox.write(&format!("{side}/deep/fort.10"), "1.5\n2.5\n");
    }
    sandbox
}

#[test]
fn the_other_files_of_folders_are_compared_by_their_bytes() {
    let sandbox = folders();
    assert_says(&sandbox, "l r", 0, &["No byte differs in 2 other files"]);
    sandbox.write("r/deep/fort.10", "1.5\n2.75\n");
    assert_says(
        &sandbox,
        "l r --atol 1",
        1,
        &["deep/fort.10: The bytes differ, first at byte 7, in line 2"],
    );
    sandbox.write("l/run.log", "").write("l/.cache", "").write("r/notes.txt", "other words\n");
    assert_says(&sandbox, "l r", 1, &["Only in left: run.log", "notes.txt: The bytes differ"]);
    let flags = "l r --ignore '*.log' --ignore deep/ --ignore 'n*'";
    assert_says(
        &sandbox,
        flags,
        0,
        &["Left out: 1 hidden file, 2 ignored files and 1 ignored folder"],
    );
    assert_eq!(report(&sandbox, flags)["left_out"]["ignored file"], 2);
}

#[test]
fn an_unreadable_file_does_not_stop_the_rest() {
    let sandbox = folders();
    sandbox.save("l/a.npz", &[1], F32, &[1.0]).write("r/a.npz", "PK\x03\x04 cut short");
    sandbox
        .save("l/b.npy", &[1], F32, &[1.0])
        .write("r/b.npy", "junk")
        .write("r/grid.txt", "1 2 4\n");
    assert_says(&sandbox, "l r", 2, &["Cannot be read: a and b", "1 of 3 elements differs"]);
    sandbox.run("compare l r").assert_refused(&["r/a.npz", "r/b.npy"]);
    assert_eq!(report(&sandbox, "l r")["passed"], json!(false));
}

#[test]
fn containers_are_never_taken_for_raw_data() {
    let record = |marker: &[u8]| [marker, &[0x3f; 24], marker].concat();
    let padded = |start: &[u8], length| [start, &vec![b' '; length - start.len()]].concat();
    let level_4 = [0, 1, 1, 0, 2].map(i32::to_le_bytes).concat();
    let cases = [
        (b"\x89HDF\r\n\x1a\n".to_vec(), "HDF5"),
        ([&padded(b"", 1024)[..], b"\x89HDF\r\n\x1a\n"].concat(), "HDF5"),
        (b"CDF\x02\0\0\0\0".to_vec(), "NetCDF"),
        ([&padded(b"MATLAB 5.0 MAT-file", 124)[..], b"\0\x01IM\x0e\0"].concat(), "MATLAB"),
        ([&level_4[..], b"x\0", &[0; 8]].concat(), "MATLAB"),
        (record(&24i32.to_le_bytes()).repeat(3)[..80].to_vec(), "Fortran"),
    ];
    let sandbox = Sandbox::new();
    for (bytes, name) in cases {
        sandbox.write("x.bin", bytes).run("inspect x.bin --stored-as f64").assert_refused(&[name]);
    }
    let identity: Vec<f32> = (0..256).map(|at| if at % 17 == 0 { 2.0 } else { 0.0 }).collect();
    for values in [vec![0.0; 36], vec![2.0; 36], identity] {
        sandbox.write("x.bin", bytemuck::cast_slice(&values));
        assert_says(&sandbox, "x.bin x.bin --stored-as f32", 0, &["Identical"]);
    }
}

#[test]
fn a_flag_is_applied_to_some_file_or_refused() {
    let sandbox = texts("[1., 2., 3., 4., 5., 6.]", "1 2 3\n4 5 6\n");
    sandbox.save("x.npy", &[2, 3], F32, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.1]);
    assert_says(&sandbox, "l.txt x.npy --shape 2,3", 1, &["1 of 6 elements differs"]);
    for flags in ["--shape 4,2", "--big-endian", "--stored-as f32", "--ignore '*.log'"] {
        let name = flags.split(' ').next().unwrap();
        sandbox.run(&format!("compare l.txt r.txt {flags}")).assert_refused(&[name, "no effect"]);
    }
    for command in [
        "compare x.npy x.npy --skip-rows 1",
        "compare x.npy x.npy --dtype bf16",
        "compare x.npy x.npy --ignore-comments",
        "inspect x.npy --column-major",
        "exact sum x.npy -o y.npy --shown-only",
        "judge add x.npy x.npy -r x.npy --decimal comma",
    ] {
        sandbox.run(command).assert_refused(&["no effect"]);
    }
}

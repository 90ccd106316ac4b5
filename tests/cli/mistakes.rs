//! The mistakes that people make on the command line, and the advice that each gets.

use fpaudit::number::Format;

use crate::support::Sandbox;

/// Ones of a few shapes, and in y.npy the product of a.npy and b.npy.
fn with_files() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, shape) in [("a.npy", &[2, 3][..]), ("b.npy", &[3, 4]), ("rows.npy", &[2])] {
        sandbox.save(name, shape, Format::F32, &vec![1.0; shape.iter().product()]);
    }
    sandbox.save("y.npy", &[2, 4], Format::F32, &[3.0; 8]).write("mine.toml", "");
    sandbox
}

#[test]
fn each_is_refused_with_its_remedy() {
    let sandbox = with_files();
    for (arguments, advice) in [
        ("judge matmul b.npy a.npy -r y.npy", "would fit in the other order"),
        ("judge matmul a.npy b.npy -r y.npy y.npy", "give each result its own --result"),
        ("judge a.npy b.npy -r y.npy", "the operation comes before its inputs"),
        ("judge linear a.npy b.npy -r y.npy", "rows of 3 meet columns of 4"),
        ("judge sum a.npy -r rows.npy", "--axis 1 gives [2]"),
        ("judge sum a.npy -r rows.npy --dim 1", "it is called --axis"),
        ("judge matmul a.npy b.npy -r y.npy --atol=1e-3", "a verdict needs no tolerance"),
        ("compare a.npy a.npy -o out.json", "--export FILE"),
        ("compare a.npy a.npy --rtoll 1", "'--rtol'"),
        ("exact matmul a.npy b.npy -o no/y.npy", "folder does not exist"),
        ("run mine", "did you mean `mine.toml`"),
        ("run a.npy", "holds tensors, not a scenario"),
        ("reveal sum --backend cpu --shape 4,k", "whole numbers with commas"),
        ("schema report --export r.md", "makes no report"),
    ] {
        sandbox.run(arguments).assert_refused(&[advice]);
    }
}

#[test]
fn inputs_may_follow_a_result_where_they_cannot_be_taken_for_one() {
    let sandbox = with_files();
    for arguments in [
        "-r y.npy a.npy b.npy y.npy",
        "a.npy -r y.npy b.npy",
        "a.npy b.npy -r y.npy c=y.npy",
        "a.npy b.npy y.npy -r y.npy -r y.npy",
    ] {
        let finished = sandbox.run(&format!("judge matmul {arguments} --beta 0"));
        assert_eq!((finished.status, &*finished.stderr), (0, ""), "{arguments}");
    }
}

#[test]
fn beta_without_c_is_warned_of() {
    let finished = with_files().run("judge matmul a.npy b.npy -r y.npy --beta 2");
    assert!(
        finished.status == 0 && finished.stderr.contains("--beta has no effect"),
        "{finished:?}"
    );
}

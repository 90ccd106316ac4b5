//! Logs, compared line against line, and tables that have text among their numbers.

use crate::compare::{assert_says, report};
use crate::support::Sandbox;
use crate::unread::assert_texts;

fn log(energy: &str, seconds: &str, state: &str) -> String {
    format!(
        "H2O on 2027-01-02\n\nstep 1 energy={energy} force 1.0E-03-2.0E-03\n\
         elapsed {seconds}s\nSCF {state}\n"
    )
}

#[test]
fn the_numbers_of_a_log_meet_the_tolerance_and_are_given_by_line_and_label() {
    let [left, right] = ["-76.0250", "-7.6026D+01"].map(|energy| log(energy, "1.5", "converged"));
    let place = "line 3, number 2, after `energy`: left has -76.0250 and right -7.6026D+01";
    assert_texts(&left, &right, "--log", 1, &[place]);
    assert_texts(&left, &right, "--log --atol 0.0009", 1, &[place]);
    assert_texts(&left, &right, "--log --atol 0.0011", 0, &[]);
    assert_texts(&left, &left.replace('\n', " \r\n\r\n").replace('=', " = "), "--log", 0, &[]);
    for (left, right, status) in [
        ("x 1.0-2.0", "x 1.0 -2.0", 0),
        ("x 0.1234-100", "x 1.234e-101", 0),
        ("x NaN", "x nan", 0),
        ("x NaN", "x 1.0", 1),
        ("x 1.0", "x -1.0", 1),
        ("C100", "C101", 1),
        ("x 1,001", "x 1,1", 1),
        ("sum 18446744073709551615", "sum 18446744073709551614", 1),
        ("only words", "only words", 0),
        ("", "", 1),
    ] {
        assert_texts(left, right, "--log --rtol 0.1", status, &[]);
    }
}

#[test]
fn the_words_of_a_log_must_match_unless_their_lines_are_ignored() {
    let left = log("1.5", "1.5", "converged");
    let failed = log("1.5", "1.5", "diverged");
    assert_texts(&left, &failed, "--log --rtol 1", 1, &["line 5 of right is `SCF diverged`"]);
    assert_texts(&left, &format!("{left}Killed\n"), "--log", 1, &["left has no such line"]);
    assert_texts(&left, &format!("warning\n{left}"), "--log", 1, &["Left has 4 lines and right 5"]);
    let slower = format!("elapsed so far\n{}", log("1.5", "9.5", "converged"));
    assert_texts(&left, &slower, "--ignore-lines '^elapsed'", 0, &["Left out: 3 ignored lines"]);
    assert_texts(&left, &slower, "--ignore-lines '^lapsed'", 1, &[]);
}

#[test]
fn logs_are_known_by_their_names_alone_and_in_folders() {
    let sandbox = Sandbox::new();
    for (side, energy) in [("l", "1.500"), ("r", "1.502"), ("ref", "1.503")] {
        for name in ["a.log", "b.out", "c.txt", "OUTCAR"] {
            sandbox.write(&format!("{side}/{name}"), log(energy, "1", "done"));
        }
    }
    assert_says(&sandbox, "l/a.log r/a.log --atol 0.01", 0, &[]);
    assert_says(&sandbox, "l/b.out r/b.out --atol 0.001", 1, &["after `energy`"]);
    sandbox.run("compare l/c.txt r/c.txt").assert_refused(&["--log"]);
    assert_says(&sandbox, "l r --atol 0.01", 1, &["OUTCAR: The bytes differ"]);
    assert_says(&sandbox, "l r --atol 0.01 --log", 0, &[]);
    let found = report(&sandbox, "l/a.log r/a.log --reference ref/a.log");
    assert_eq!(found["cases"][0]["pairs"][0]["nearer"], "right");
}

#[test]
fn a_long_log_keeps_its_line_numbers() {
    let left: String = (1..=40_000).map(|step| format!("step {step} residual 0.5\n")).collect();
    let right = left.replace("step 39999 residual 0.5", "step 39999 residual 0.75");
    assert_texts(&left, &right, "--log --threads 2", 1, &["line 39999, number 2", "1 of 80,000"]);
}

#[test]
fn text_columns_must_match_and_missing_values_meet() {
    let left = "site,day,T,p\nUlm,2027-01-02,1.5,\nBonn,2027-01-03,NA,2.5\n";
    assert_texts(left, "site,day,p,T\nUlm,2027-01-02,nan,1.5\nBonn,2027-01-03,2.5,\n", "", 0, &[]);
    assert_texts(left, &left.replace("-03", "-04"), "", 1, &["first in row 1"]);
    assert_texts(left, &left.replace("NA", "0"), "--atol 9", 1, &[]);
    assert_texts(left, &left.replace("NA", "-999"), "--missing -999", 0, &[]);
    assert_texts(left, &left.replace("NA", "gone"), "--missing gone", 0, &[]);
}

#[test]
fn a_stated_value_above_a_table_and_a_matrix_market_comment_are_compared() {
    let [left, right] = ["1.25", "1.26"].map(|it| format!("step 1 energy= {it}\n1.5 2\n3 4\n"));
    assert_texts(&left, &right, "", 1, &["energy= 1.26"]);
    assert_texts(&left, &right, "--atol 0.02", 0, &[]);
    let [left, right] = ["0.5", "0.6"].map(|time| {
        format!("%%MatrixMarket matrix coordinate real general\n% t = {time}\n1 1 1\n1 1 2.5\n")
    });
    assert_texts(&left, &right, "", 1, &["line 2 of right is `% t = 0.6`"]);
    assert_texts(&left, &right, "--ignore-comments", 0, &["Left out: 2 comments"]);
}

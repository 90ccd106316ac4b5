//! Compares the text around two tensors: titles, comments and the labels of rows.

use crate::files::{Labels, TextLine, excerpt};
use crate::measure::Tolerance;
use crate::measure::words::counted;
use crate::number::Format;
use crate::tensor::Tensor;

use super::{Criteria, SIDES};

/// What the labels of a pair add to its case.
#[derive(Default)]
pub struct Remarks {
    /// What fails it.
    pub findings: Vec<String>,
    pub notes: Vec<String>,
    /// How many of each kind of thing were not compared.
    pub left_out: Vec<(&'static str, usize)>,
}

/// Holds the numbers of the titles, of the comments and of the index columns against each other.
pub fn compare(sides: [&Labels; 2], criteria: &Criteria, remarks: &mut Remarks) {
    for (noun, is_comment) in [("title line", false), ("comment", true)] {
        let [left, right] = sides.map(|side| {
            side.lines.iter().filter(|line| line.is_comment == is_comment).collect::<Vec<_>>()
        });
        // A header that the other side has no like of gives names, as `x1,x2` does, and no title.
        if [&left, &right].iter().any(|lines| lines.iter().all(is_header)) {
            remarks.left_out.push((noun, left.len() + right.len()));
        } else if let Some(finding) = line_difference([&left, &right], criteria) {
            let flag = if is_comment { "--ignore-comments" } else { "--skip-rows N" };
            remarks.findings.push(format!("{finding} To leave {noun}s out, give {flag}."));
        } else if let Some(lines) = left.iter().zip(&right).find(|(a, b)| words(a).ne(words(b))) {
            let shown = shown([Some(lines.0), Some(lines.1)]);
            remarks.notes.push(format!(
                "Only the numbers of {noun}s are compared, not their words: {shown}."
            ));
        }
    }
    match sides.map(|side| side.index.as_str()) {
        ["", ""] => {}
        ["", _] | [_, ""] => remarks.left_out.push(("index column", 1)),
        indices => remarks.findings.extend(index_difference(indices, criteria)),
    }
}

fn is_header(line: &&TextLine) -> bool {
    line.header.as_ref().is_some_and(|header| header.is_certain)
}

fn words(line: &TextLine) -> impl Iterator<Item = &str> {
    // A lone letter may be that of an exponent.
    line.text.split(|c: char| !c.is_alphabetic()).filter(|word| word.len() > 1)
}

fn agree(left: &[f64], right: &[f64], criteria: &Criteria) -> bool {
    let tensor = |values: &[f64]| {
        let tensor = Tensor::from_values(&[values.len()], Format::F64, values);
        tensor.to_format(criteria.dtype.unwrap_or(Format::F64))
    };
    let tolerance: Tolerance = criteria.tolerance.unwrap_or_default();
    left == right
        || left.len() == right.len() && tolerance.failures(&tensor(left), &tensor(right)) == 0
}

/// Sets the lines that have numbers against each other in turn, and shows the first that differ.
fn line_difference(sides: [&[&TextLine]; 2], criteria: &Criteria) -> Option<String> {
    let [left, right] = sides.map(|lines| lines.iter().map(|line| &line.text));
    if left.eq(right) {
        return None;
    }
    let numbered = sides.map(|lines| {
        let all = lines.iter().copied().filter(|line| !is_header(line)).map(|it| (it, it.values()));
        all.filter(|(_, values)| !values.is_empty()).collect::<Vec<_>>()
    });
    let [left, right] = numbered
        .each_ref()
        .map(|lines| lines.iter().flat_map(|it| it.1.clone()).collect::<Vec<_>>());
    if agree(&left, &right, criteria) {
        return None;
    }
    let pairs = (0..numbered[0].len().max(numbered[1].len()))
        .map(|at| numbered.each_ref().map(|lines| lines.get(at)));
    let mut differing = pairs.filter(|pair| match pair {
        [Some(left), Some(right)] => !agree(&left.1, &right.1, criteria),
        _ => true,
    });
    let first = shown(differing.next()?.map(|line| Some(line?.0)));
    let more = match differing.count() {
        0 => String::new(),
        more => format!(", and so on in {}", counted(more as u64, "more line")),
    };
    Some(format!("Numbers in the text around the values differ: {first}{more}."))
}

pub fn shown(lines: [Option<&TextLine>; 2]) -> String {
    /// A terminal's line and a half.
    const SHOWN: usize = 150;
    // Of two long lines, what they start with in common is the least telling part.
    let [a, b] = lines.map(|line| line.map_or("", |line| line.text.as_str()));
    let common = a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count();
    let start = if a.len().max(b.len()) > SHOWN {
        a.floor_char_boundary(common.saturating_sub(20))
    } else {
        0
    };
    let [left, right] = [0, 1].map(|side| match lines[side] {
        Some(line) => {
            let rest = &line.text[start..];
            let part = &rest[..rest.floor_char_boundary(SHOWN)];
            let [before, after] = [start > 0, part != rest].map(|cut| if cut { "..." } else { "" });
            format!("line {} of {} is `{before}{}{after}`", line.number, SIDES[side], part.trim())
        }
        None => format!("{} has no such line", SIDES[side]),
    });
    format!("{left}, and {right}")
}

fn index_difference([left, right]: [&str; 2], criteria: &Criteria) -> Option<String> {
    // pandas numbers rows that have no labels from 0, and R from 1.
    let counts = |index: &str| {
        [0usize, 1]
            .into_iter()
            .any(|first| index.lines().zip(first..).all(|(it, n)| it.parse() == Ok(n)))
    };
    if left == right || counts(left) && counts(right) {
        return None;
    }
    let numbers =
        |index: &str| index.lines().map(|it| it.parse().ok()).collect::<Option<Vec<f64>>>();
    if numbers(left).zip(numbers(right)).is_some_and(|(a, b)| agree(&a, &b, criteria)) {
        return None;
    }
    let differs = |(_, (a, b)): &(usize, (&str, &str))| match (a.parse(), b.parse()) {
        (Ok(a), Ok(b)) => !agree(&[a], &[b], criteria),
        _ => a != b,
    };
    let (row, (a, b)) = left.lines().zip(right.lines()).enumerate().find(differs)?;
    Some(format!(
        "The index or text columns differ, first in row {row}: `{}` in left and `{}` in right. To \
         leave out the first columns, give --skip-columns N.",
        excerpt(a),
        excerpt(b)
    ))
}

//! Files of a folder that are not read as tensors, compared by their bytes.

use crate::error::Result;
use crate::files::OtherFile;
use crate::measure::words::{counted, grouped};
use crate::report::{Case, Variant};

use super::{SIDES, variant};

/// The case of a file that one side has, or both.
pub fn case(name: &str, files: &[Option<OtherFile>; 2]) -> Case {
    let present = SIDES.iter().zip(files).filter(|(_, file)| file.is_some());
    let variants: Vec<Variant> = present.map(|(side, _)| variant(side, None)).collect();
    let mut case = Case { name: name.into(), ..Case::default() };
    let [Some(left), Some(right)] = files else {
        case.summary = format!("only in {}.", variants[0].name);
        case.findings.push(format!("The file is {}", case.summary));
        return Case { variants, ..case };
    };
    let (left, right) = match [left, right].map(OtherFile::bytes) {
        [Ok(left), Ok(right)] => (left, right),
        unread => return super::unreadable(name, unread.map(|side| Some(Result::err(side)))),
    };
    case.summary = format!("identical, byte for byte ({}).", counted(left.len() as u64, "byte"));
    if let Some(difference) = difference(&left, &right) {
        case.summary = "the bytes differ.".into();
        case.findings.push(difference);
    }
    Case { passed: case.findings.is_empty(), checked: true, variants, ..case }
}

/// Where two files first differ, counted from 1 as `cmp` does.
fn difference(left: &[u8], right: &[u8]) -> Option<String> {
    const PAGE: usize = 4096;
    let pages = left.chunks(PAGE).zip(right.chunks(PAGE)).take_while(|(a, b)| a == b).count();
    let start = left.len().min(pages * PAGE);
    let at = start + left[start..].iter().zip(&right[start..]).take_while(|(a, b)| a == b).count();
    if at == left.len() && at == right.len() {
        return None;
    }
    let mut sentence = format!("The bytes differ, first at byte {}", grouped(at as u64 + 1));
    if !left[..left.len().min(PAGE)].contains(&0) {
        let line = memchr::memchr_iter(b'\n', &left[..at]).count() + 1;
        sentence += &format!(", in line {}", grouped(line as u64));
    }
    if left.len() != right.len() {
        let (left, right) = (counted(left.len() as u64, "byte"), grouped(right.len() as u64));
        sentence += &format!("; left has {left} and right {right}");
    }
    Some(sentence + ".")
}

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::*;

fn located(shape: &[usize], mut is_marked: impl FnMut(&[usize]) -> bool) -> Option<Location> {
    let len = shape.iter().product();
    let marks: Vec<bool> = (0..len).map(|index| is_marked(&unravel(index, shape))).collect();
    let found =
        locate(shape, &|start, out| out.copy_from_slice(&marks[start..][..out.len()]), None);
    let count = marks.iter().filter(|&&marked| marked).count() as u64;
    assert_eq!(found.as_ref().map_or(0, |found| found.marked), count);
    found
}

#[test]
fn patterns_are_named() {
    type Rule = fn(&[usize]) -> bool;
    let cases: [(&[usize], Rule, &str); 13] = [
        (&[4, 4], |at| at[0] == 2, "in row 2"),
        (&[4, 4], |_| true, "everywhere"),
        (&[9, 9], |at| at == [3, 4] || at == [8, 0], "at [3, 4] and [8, 0]"),
        (
            &[300, 250],
            |at| at[0] / 32 == 8 && at[1] / 16 == 1,
            "in a 32x16 tile: rows 256 to 287, columns 16 to 31",
        ),
        (&[40, 100], |at| at[1] >= 96, "in the last 4 columns (96 to 99)"),
        (&[40, 100], |at| at[1] % 16 == 15, "in column 15 of every 16"),
        (&[96, 50], |at| at[0] % 24 >= 20, "in rows 20 to 23 of every 24"),
        (
            &[40, 100],
            |at| at[0] * 100 + at[1] >= 3750,
            "in a tail: the last 250 elements, from [37, 50] on",
        ),
        (&[1000], |at| at[0] >= 960, "in the last 40 elements (960 to 999)"),
        (&[1000], |at| at[0] % 2 == 1, "in element 1 of every 2"),
        (&[4, 20, 20], |at| at[0] == 1, "in batch 1"),
        (&[2, 8, 10, 10], |at| at[1] == 5, "in index 5 of axis 1"),
        (
            &[256, 256],
            |at| at[1] > at[0] || at == [255, 0] || at == [255, 255] || at == [0, 0],
            "in patches",
        ),
    ];
    for (shape, rule, expected) in cases {
        assert_eq!(located(shape, rule).unwrap().place, expected);
    }
    assert_eq!(located(&[5, 5], |_| false), None);
}

#[test]
fn borders_and_rows_with_columns_are_patterns() {
    type Rule = fn(&[usize]) -> bool;
    let cases: [(&[usize], Rule, &str); 6] = [
        (&[4, 4], |at| at[0] == 3 || at[1] == 3, "on the border: in row 3, and in column 3"),
        (&[30, 50], |at| at[0] == 7 || at[1] / 2 == 10, "in row 7, and in columns 20 to 21"),
        (
            &[3, 8, 8],
            |at| !(2..6).contains(&at[1]) || !(2..6).contains(&at[2]),
            "on the border: in rows 0 to 1 and 6 to 7, and in columns 0 to 1 and 6 to 7",
        ),
        (
            &[9, 9, 9],
            |at| at.contains(&0),
            "on the border: in batch 0, and in row 0, and in column 0",
        ),
        (
            &[64, 64],
            |at| at[0] % 8 == 7 || at[1] % 8 == 7,
            "in row 7 of every 8, and in column 7 of every 8",
        ),
        (&[30, 50], |at| at[0] == at[1] % 30, SCATTERED),
    ];
    for (shape, rule, expected) in cases {
        assert_eq!(located(shape, rule).unwrap().place, expected);
    }
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let found = located(&[300, 400], |at| {
        (at[0] % 299 == 0 || at[1] % 399 == 0) && random.random_bool(0.7)
    });
    assert_eq!(found.unwrap().place, "on the border: in rows 0 and 299, and in columns 0 and 399");
}

#[test]
fn a_partly_marked_region_is_still_found() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let found = located(&[200, 100], |at| at[0] / 50 == 1 && random.random_bool(0.3));
    assert_eq!(found.unwrap().place, "in rows 50 to 99");
}

#[test]
fn chance_is_not_taken_for_a_pattern() {
    let mut random = ChaCha8Rng::seed_from_u64(2);
    for shape in [&[3000][..], &[60, 50], &[3, 1000], &[5, 6, 10, 10]] {
        for share in [0.002, 0.01, 0.05, 0.3, 0.9, 0.999] {
            for _ in 0..5 {
                let found = located(shape, |_| random.random_bool(share));
                let place = found.filter(|found| found.patterned).map(|found| found.place);
                assert_eq!(place, None, "{shape:?} {share}");
            }
        }
    }
}

#[test]
fn a_zero_or_constant_result_is_mentioned() {
    let place = |values: [f64; 8]| {
        let result = Tensor::from_values(&[8], Format::F32, &values);
        locate(&[8], &|_, out| out[3..].fill(true), Some(&result)).unwrap().place
    };
    assert!(
        place([1., 2., 3., 0., 0., 0., 0., 0.]).ends_with("(3 to 7), where the result is zero")
    );
    assert!(place([1., 2., 3., 7., 7., 7., 7., 7.]).ends_with("the result is always 7"));
    assert!(place([1., 2., 3., 7., 7., 7., 7., 8.]).ends_with("(3 to 7)"));
}

#[test]
fn the_ends_stay_exact_on_an_axis_too_long_for_a_bit_each() {
    let length = (1 << 31) + 50;
    let axis = axis::AxisMarks::new(length, 1);
    axis.touch(&(length - 101..length));
    let phrase = axis.describe(101.0, true, false).unwrap().phrase(0, &[length]);
    assert_eq!(phrase, format!("the last 101 elements ({} to {})", length - 101, length - 1));
}

//! Marks that keep to some rows and to some columns as well, as a border does.
//!
//! They touch every index of every axis, so only counts can show them.

use std::ops::Range;

use crate::tensor::row_major_strides;

use super::axis::AxisMarks;
use super::marks::Marks;

/// The most rows, and the longest row, that are counted over.
const LONGEST: usize = 1 << 20;

/// The phrase for marks that all lie in a few slices across two or more axes, and mostly fill them.
/// The slices must cover fewer elements than the `rival` account by single axes does.
pub fn describe(shape: &[usize], marks: &Marks, rival: f64) -> Option<String> {
    let (runs, len) = (marks.runs.as_ref()?, shape.iter().product::<usize>());
    let (&width, leading) = shape.split_last()?;
    let smallest_slice = len / shape.iter().max()?;
    if leading.is_empty() || width.max(len / width) > LONGEST || marks.count < smallest_slice as u64
    {
        return None;
    }
    let strides = row_major_strides(leading);
    let indices =
        |row: usize| strides.iter().zip(leading).map(move |(by, length)| row / by % length);

    let mut counts: Vec<Vec<usize>> = shape.iter().map(|&length| vec![0; length]).collect();
    let (mut in_rows, mut steps) = (vec![0; len / width], vec![0isize; width + 1]);
    for (row, columns) in in_each_row(runs, width) {
        in_rows[row] += columns.len();
        steps[columns.start] += 1;
        steps[columns.end] -= 1;
    }
    for (row, count) in in_rows.into_iter().enumerate() {
        counts.iter_mut().zip(indices(row)).for_each(|(counts, index)| counts[index] += count);
    }
    let mut height = 0;
    for (count, step) in counts[leading.len()].iter_mut().zip(steps) {
        height += step;
        *count = height as usize;
    }

    let chosen: Vec<Vec<bool>> = counts.iter().map(|counts| crowded(counts, len)).collect();
    let is_outside = |(row, columns): (usize, Range<usize>)| {
        !indices(row).zip(&chosen).any(|(index, chosen)| chosen[index])
            && chosen[leading.len()][columns].contains(&false)
    };
    let sizes: Vec<usize> =
        chosen.iter().map(|axis| axis.iter().filter(|&&it| it).count()).collect();
    if sizes.iter().filter(|&&size| size > 0).count() < 2
        || in_each_row(runs, width).any(is_outside)
    {
        return None;
    }
    // The log of the odds against so many marks in so small an area must outweigh the log of the
    // number of such areas, by the margin that single axes are held to.
    let area =
        len - shape.iter().zip(&sizes).map(|(length, size)| length - size).product::<usize>();
    let choices: f64 =
        shape.iter().zip(&sizes).map(|(&length, &size)| ln_choose(length, size)).sum();
    let count = marks.count as usize;
    if area as f64 >= rival || ln_choose(len, count) - ln_choose(area, count) < choices + 5.0 {
        return None;
    }

    let phrase = |(number, chosen): (usize, &Vec<bool>)| {
        let axis = AxisMarks::new(chosen.len(), 1);
        (0..chosen.len()).filter(|&at| chosen[at]).for_each(|at| axis.set(at..at + 1));
        Some(format!("in {}", axis.exactly()?.phrase(number, shape)))
    };
    let phrases: Vec<String> = chosen.iter().enumerate().filter_map(phrase).collect();
    // A border leaves one block inside it, which is most of each axis.
    let is_edge = |(chosen, &size): (&Vec<bool>, &usize)| {
        chosen.chunk_by(|a, b| a == b).filter(|run| !run[0]).count() == 1
            && 2 * size <= chosen.len()
    };
    let border = if chosen.iter().zip(&sizes).all(is_edge) { "on the border: " } else { "" };
    Some(format!("{border}{}", phrases.join(", and ")))
}

/// Each run's part of each row.
fn in_each_row(runs: &[Range<usize>], width: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    runs.iter().flat_map(move |run| {
        (run.start / width..run.end.div_ceil(width)).map(move |row| {
            (row, run.start.saturating_sub(row * width)..width.min(run.end - row * width))
        })
    })
}

/// The indices whose slices are nearer the fullest than the emptiest, if the two differ clearly and
/// the fullest is at least half marked.
fn crowded(counts: &[usize], len: usize) -> Vec<bool> {
    let (least, most) = counts.iter().fold((usize::MAX, 0), |(a, b), &n| (a.min(n), b.max(n)));
    let stands_out = 2 * most >= len / counts.len() && 4 * most > 5 * least;
    counts.iter().map(|&count| stands_out && 2 * count > least + most).collect()
}

/// The log of the number of ways to choose `k` of `n`, by the bound from entropy.
fn ln_choose(n: usize, k: usize) -> f64 {
    let part = |k: usize| if k == 0 { 0.0 } else { k as f64 * (n as f64 / k as f64).ln() };
    part(k) + part(n - k)
}

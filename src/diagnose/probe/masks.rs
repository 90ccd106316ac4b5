//! Measures a summation tree, and which of its terms are fused.
//!
//! The idea is FPRev's (Xie et al., USENIX ATC 2025). Among small equal terms, two huge ones of
//! opposite signs swallow all that they meet until they cancel, so the sum counts the terms
//! outside their smallest common subtree. Measured against one pivot, terms with equal counts form
//! the subtrees that join the pivot's path, and each is then measured in the same way. Here all
//! the subtrees of one depth share their calls.

use crate::error::Result;
use crate::number::{Rounding, power_of_two};

use super::arithmetic::Probed;
use super::bench::{Bench, ProbeOutputs};
use super::profile::Profile;
use super::tree::SumTree;

/// The terms of one subtree.
struct SubtreeTerms {
    pivot: u32,
    others: Vec<u32>,
    /// For each of the others, a number that grows with the height at which it joins the pivot.
    heights: Profile,
    /// The groups that join the pivot, lowest first, once they are known.
    parts: Option<std::ops::Range<usize>>,
    /// How many pivots in a row have split off almost nothing.
    poor_pivots: usize,
}

impl SubtreeTerms {
    fn new(mut others: Vec<u32>, poor_pivots: usize) -> Self {
        // The best pivot is the first term added: usually the first, or else the last.
        let last = others.len() - 1;
        let pivot = others.remove([0, last, last / 2][poor_pivots.min(2)]);
        let mut heights = Profile::new(others.len());
        if let [only] = &mut heights.values[..] {
            *only = Some(2);
        }
        Self { pivot, others, heights, parts: None, poor_pivots }
    }

    /// The others whose heights are to be measured next.
    fn wanted(&mut self, interpolating: bool) -> Vec<usize> {
        const LANES: [&[usize]; 5] =
            [&[1], &[2, 4, 8], &[16, 32], &[3, 5, 6, 7], &[10, 12, 24, 48, 64, 128, 256]];
        if !interpolating {
            return self.heights.unknown(0..self.others.len());
        }
        // The distance to the pivot's sibling is the number of lanes.
        for counts in LANES {
            let wanted = self.heights.unknown(counts.iter().map(|count| count - 1));
            if !wanted.is_empty() {
                return wanted;
            }
            let is_sibling = |count: &&usize| self.heights.values.get(*count - 1) == Some(&Some(2));
            if let Some(&count) = counts.iter().find(is_sibling) {
                return self.heights.interpolate(count);
            }
        }
        self.heights.interpolate(1)
    }

    /// The subtrees that join the pivot, unless the heights are not those of a binary tree.
    fn split(&self, heights_are_sizes: bool) -> Option<Vec<Self>> {
        let mut by_height: Vec<_> = self.heights.values.iter().zip(&self.others).collect();
        by_height.sort();
        let mut size = 1;
        let part = |part: &[(&Option<u64>, &u32)]| {
            size += part.len() as u64;
            let poor = part.len() > 8 && part.len() + 4 > self.others.len();
            let terms = part.iter().map(|(_, term)| **term).collect();
            (!heights_are_sizes || *part[0].0 == Some(size))
                .then(|| Self::new(terms, if poor { self.poor_pivots + 1 } else { 0 }))
        };
        by_height.chunk_by(|left, right| left.0 == right.0).map(part).collect()
    }
}

/// The tree of the outputs in `lines`; `None` if it has none, or would take too many calls.
pub fn measure(
    bench: &mut Bench,
    lines: &ProbeOutputs,
    probed: &Probed,
    interpolating: bool,
) -> Result<Option<SumTree>> {
    let k = bench.sizes().1;
    let (mut groups, mut open) = (vec![SubtreeTerms::new((0..k as u32).collect(), 0)], vec![0]);
    while !open.is_empty() {
        let (mut probes, mut waiting) = (Vec::new(), Vec::new());
        while let Some(index) = open.pop() {
            let wanted = groups[index].wanted(interpolating);
            if !wanted.is_empty() {
                probes.extend(wanted.into_iter().map(|other| (index, other)));
                waiting.push(index);
                continue;
            }
            let Some(parts) = groups[index].split(!truncates(probed)) else { return Ok(None) };
            let range = groups.len()..groups.len() + parts.len();
            groups.extend(parts);
            open.extend(range.clone());
            groups[index].parts = Some(range);
        }
        let Some(heights) = heights(bench, lines, probed, &groups, &probes)? else {
            return Ok(None);
        };
        for ((index, other), height) in probes.into_iter().zip(heights) {
            groups[index].heights.values[other] = Some(height);
        }
        open = waiting;
    }
    let (mut tree, mut roots) = (SumTree::new(k), vec![0; groups.len()]);
    for (index, group) in groups.iter().enumerate().rev() {
        let parts = group.parts.clone().unwrap_or_default();
        roots[index] = parts.fold(group.pivot, |sum, part| tree.join(sum, roots[part]));
    }
    if probed.rounds_products && !fusion(bench, lines, probed, interpolating, &mut tree)? {
        return Ok(None);
    }
    Ok(Some(tree))
}

/// Rounding toward zero moves one of the two masks by a last place at every addition. That spoils
/// the count of terms, but counts the additions on its path, which orders the heights as well.
fn truncates(probed: &Probed) -> bool {
    probed.recipe.rounding == Some(Rounding::TowardZero)
}

fn heights(
    bench: &mut Bench,
    lines: &ProbeOutputs,
    probed: &Probed,
    groups: &[SubtreeTerms],
    probes: &[(usize, usize)],
) -> Result<Option<Vec<u64>>> {
    // Short formats count only so far, so the terms are counted a stretch at a time.
    let stretch = if truncates(probed) { usize::MAX } else { 1 << probed.result_bits };
    let stretches = |(probe, &(group, _)): (usize, &(usize, usize))| {
        groups[group].others.chunks(stretch).map(move |counted| (probe, counted))
    };
    let stretches: Vec<_> = probes.iter().enumerate().flat_map(stretches).collect();
    if !bench.affords(stretches.len(), lines) {
        return Ok(None);
    }
    // Small terms must push against a directed rounding, to be swallowed.
    let small =
        if probed.recipe.rounding == Some(Rounding::Up) { -probed.small } else { probed.small };
    let sums = bench.measure(lines, stretches.len(), 1.0, &|index, terms| {
        let (probe, counted) = stretches[index];
        let (group, other) = (&groups[probes[probe].0], probes[probe].1);
        counted.iter().for_each(|&term| terms[term as usize] = small);
        terms[group.pivot as usize] = -probed.large;
        terms[group.others[other] as usize] = probed.large;
    })?;
    if truncates(probed) {
        let step = probed.accumulator.ulp(1.0) * probed.large / 2.0;
        return Ok(Some(sums.iter().map(|sum| (sum / step) as u32 as u64 + 2).collect()));
    }
    let mut sizes: Vec<u64> =
        probes.iter().map(|&(group, _)| groups[group].others.len() as u64 + 1).collect();
    for (&(probe, counted), sum) in stretches.iter().zip(sums) {
        let outside = sum / small;
        if outside.fract() != 0.0 || !(0.0..=counted.len() as f64).contains(&outside) {
            return Ok(None);
        }
        sizes[probe] -= outside as u64;
    }
    Ok(Some(sizes))
}

/// Marks the fused terms, if that is affordable. A term `(1 + e)^2` meets `-(1 + e)`, and only a
/// fused one leaves its `e^2` in the sum.
fn fusion(
    bench: &mut Bench,
    lines: &ProbeOutputs,
    probed: &Probed,
    interpolating: bool,
    tree: &mut SumTree,
) -> Result<bool> {
    let e = power_of_two(1 - probed.factor_bits.min(probed.result_bits));
    if probed.accumulator.holds((1.0 + e) * (1.0 + e)) {
        return Ok(true);
    }
    let runs = tree.runs();
    let mut profiles: Vec<Profile> = runs.iter().map(|run| Profile::new(run.len())).collect();
    loop {
        let mut probes = Vec::new();
        for (run, profile) in profiles.iter_mut().enumerate() {
            let len = profile.values.len();
            let mut wanted =
                profile.unknown((0..len).filter(|&at| !interpolating || at < 3 || at + 1 == len));
            if wanted.is_empty() {
                wanted = profile.interpolate(1);
            }
            probes.extend(wanted.into_iter().map(|at| (run, at)));
        }
        if probes.is_empty() {
            break;
        }
        if !bench.affords(probes.len(), lines) {
            return Ok(false);
        }
        let sums = bench.measure(lines, probes.len(), 1.0 + e, &|probe, terms| {
            let (term, partner) = runs[probes[probe].0][probes[probe].1];
            terms[term as usize] = 1.0 + e;
            terms[partner as usize] = -1.0;
        })?;
        for ((run, at), sum) in probes.into_iter().zip(sums) {
            profiles[run].values[at] = Some(u64::from(sum == e + e * e));
        }
    }
    let marks = profiles.iter().flat_map(|profile| &profile.values);
    for (&(term, _), mark) in runs.iter().flatten().zip(marks) {
        tree.fused[term as usize] = *mark == Some(1);
    }
    Ok(true)
}

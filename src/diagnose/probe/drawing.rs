//! Draws a summation tree in a few lines, whatever its size.

use crate::recipe::Order;
use crate::recipe::order::Tree;

use super::tree::SumTree;

/// A sum of more operands than this shows only the first few and the last.
const MOST_OPERANDS: usize = 8;
const MOST_LINES: usize = 32;

/// Each `+` adds the branches under it from the top down, and a list of terms is one running sum.
pub fn draw(order: &Order, k: usize, fma: bool) -> Vec<String> {
    let Some(tree) = SumTree::of(order, k, fma).map(|tree| tree.explicit(false)) else {
        return Vec::new();
    };
    let drawn = |depth| {
        let mut lines = Vec::new();
        branch(&tree, depth, ["", ""], &mut lines);
        lines
    };
    (2..8)
        .map(drawn)
        .take_while(|lines| lines.len() <= MOST_LINES)
        .last()
        .unwrap_or_else(|| drawn(1))
}

/// `prefixes` go before its first line and before the others.
fn branch(tree: &Tree, depth: usize, prefixes: [&str; 2], lines: &mut Vec<String>) {
    let is_term = |tree: &Tree| matches!(tree, Tree::Term(_));
    let operands = tree.operands();
    if operands.iter().all(is_term) {
        return lines.push(format!("{}{}", prefixes[0], listed(&terms(operands), " + ")));
    }
    if depth == 0 {
        let mut terms = terms(operands);
        terms.sort_unstable();
        return lines.push(format!("{}a tree of {}", prefixes[0], listed(&terms, ", ")));
    }
    lines.push(format!("{}+", prefixes[0]));
    let parts: Vec<&[Tree]> =
        operands.chunk_by(|left, right| is_term(left) && is_term(right)).collect();
    let hidden = if parts.len() > MOST_OPERANDS { 3..parts.len() - 1 } else { 0..0 };
    for (at, part) in parts.iter().enumerate() {
        let marks = if at + 1 < parts.len() { ["├─ ", "│  "] } else { ["└─ ", "   "] };
        let [first, others] = marks.map(|mark| format!("{}{mark}", prefixes[1]));
        if hidden.contains(&at) {
            lines.extend(
                (at == hidden.start).then(|| format!("{first}({} more branches)", hidden.len())),
            );
        } else if at > 0 && part.len() > 1 {
            lines.push(format!("{first}then, one by one, {}", listed(&terms(part), ", ")));
        } else if let [only] = part {
            branch(only, depth - 1, [&first, &others], lines);
        } else {
            lines.push(format!("{first}{}", listed(&terms(part), " + ")));
        }
    }
}

fn terms(operands: &[Tree]) -> Vec<usize> {
    let of = |operand: &Tree| match operand {
        Tree::Term(term) => vec![*term],
        Tree::Sum(operands) => terms(operands),
    };
    operands.iter().flat_map(of).collect()
}

/// Terms by name. Only a long stretch of evenly spaced ones is left to `...`, unless the line says
/// so.
fn listed(terms: &[usize], between: &str) -> String {
    const MOST_WORDS: usize = 10;
    let name = |term: &usize| format!("t{term}");
    let (mut words, mut rest) = (Vec::new(), terms);
    while !rest.is_empty() && words.len() <= MOST_WORDS {
        let steps = || rest.array_windows().map(|[before, after]| after.wrapping_sub(*before));
        let first = steps().next();
        let even = 1 + steps().take_while(|step| Some(*step) == first).count();
        let (taken, others) = rest.split_at(if even > 6 { even } else { 1 });
        words.extend(taken.iter().take(3).map(name));
        words.extend(
            taken.iter().skip(1).last().into_iter().flat_map(|last| ["...".into(), name(last)]),
        );
        rest = others;
    }
    let count = terms.len();
    match words.len() {
        length if length == count => words.join(between),
        ..=MOST_WORDS => format!("{}  ({count} terms)", words.join(between)),
        _ => {
            let first: Vec<_> = terms[..6].iter().map(name).collect();
            format!("{}{between}...  ({count} terms, unevenly spaced)", first.join(between))
        }
    }
}

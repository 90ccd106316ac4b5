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

fn listed(terms: &[usize], between: &str) -> String {
    let joined = |terms: &[usize]| {
        terms.iter().map(|term| format!("t{term}")).collect::<Vec<_>>().join(between)
    };
    match terms.split_last() {
        Some((last, _)) if terms.len() > 6 => {
            format!("{}{between}...{between}t{last}  ({} terms)", joined(&terms[..3]), terms.len())
        }
        _ => joined(terms),
    }
}

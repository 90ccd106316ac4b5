//! A drawing of the order in which a recipe adds its terms.

use std::ops::Range;

use crate::measure::words::{counted, grouped};
use crate::recipe::order::Running;
use crate::recipe::{Plan, PlanStep};
use crate::report::{Case, Variant};

use super::Figure;
use super::chart::{HEIGHT, WIDTH};
use super::drawing::Drawing;

/// The most rows that are drawn. A longer sum has parts of its tree folded into one row each.
const ROWS: usize = 12;

/// The longest sum that is worth compiling for a picture.
const MOST_TERMS: usize = 1 << 22;

/// A sum of the terms at consecutive positions of a plan.
#[derive(Clone)]
struct SumNode {
    positions: Range<usize>,
    kind: SumKind,
}

#[derive(Clone, Copy)]
enum SumKind {
    /// One running sum.
    Run(Running),
    /// Terms that go on one at a time into the sum on their left.
    Continuation,
    /// The sum of two other nodes.
    Sum(usize, usize),
}

/// The tree of the recipe that reproduces a variant, where its operation is one plain sum.
pub fn of(case: &Case, variant: &Variant) -> Option<Figure> {
    let recipe = variant.diagnosis.cause.as_ref()?.recipe.as_ref()?;
    let k = terms(case).filter(|k| (2..=MOST_TERMS).contains(k) && recipe.tensor_core.is_none())?;
    let order = recipe.order.clone().unwrap_or_default();
    let mut tree = DrawnTree::new(Plan::new(&order, k).ok()?)?;
    let rows = tree.unfold();
    let title = "Order of summation";
    let mut drawing = Drawing::new(WIDTH, HEIGHT, format!("{title}: {}", order.describe()));
    tree.draw(&rows, &mut drawing);
    let edges = if recipe.regions.is_some() {
        " Some regions of the result have another order."
    } else {
        ""
    };
    let caption = format!("{}: {}.{edges}", counted(k as u64, "term"), order.describe());
    Some(Figure { title, drawing, caption })
}

/// How many terms each element of the result sums.
fn terms(case: &Case) -> Option<usize> {
    let len =
        |shape: &Vec<usize>| shape.iter().try_fold(1usize, |len, &axis| len.checked_mul(axis));
    let mut inputs = case.inputs.values().map(Vec::as_slice);
    match (case.op.as_deref()?, inputs.next()?, inputs.next(), &case.shape[..]) {
        ("matmul", [k], ..) | ("matmul", _, Some([k]), _) => Some(*k),
        // Whether or not `a` is transposed, the length that is not the result's rows is k.
        ("matmul", [.., rows, columns], _, [.., m, _]) => {
            Some(if rows == m { *columns } else { *rows })
        }
        ("sum" | "mean" | "dot", ..) => {
            case.inputs.values().filter_map(len).max()?.checked_div(len(&case.shape)?)
        }
        _ => None,
    }
}

struct DrawnTree {
    plan: Plan,
    nodes: Vec<SumNode>,
    root: usize,
}

impl DrawnTree {
    /// Runs the plan on a stack of nodes, with `None` for a zero.
    fn new(plan: Plan) -> Option<Self> {
        let steps = plan.steps.clone();
        let mut tree = Self { plan, nodes: Vec::new(), root: 0 };
        let (mut stack, mut taken) = (Vec::<Option<usize>>::new(), 0);
        for step in steps {
            let compensated = matches!(
                step,
                PlanStep::KahanAdd | PlanStep::Terms { running: Running::Kahan, .. }
            );
            let below = 1 + usize::from(compensated);
            let added = match step {
                PlanStep::Terms { count, running } => {
                    let continues = stack[stack.len() - below].is_some();
                    let kind =
                        if continues { SumKind::Continuation } else { SumKind::Run(running) };
                    taken += count as usize;
                    Some(tree.add(taken - count as usize..taken, kind))
                }
                PlanStep::Add | PlanStep::Combine | PlanStep::KahanAdd | PlanStep::Drop => {
                    stack.pop()?
                }
                PlanStep::Zero | PlanStep::Addend => {
                    stack.push(None);
                    None
                }
                PlanStep::Store => None,
            };
            if let Some(added) = added {
                let place = stack.len() - below;
                stack[place] = Some(stack[place].map_or(added, |sum| tree.join(sum, added)));
            }
        }
        tree.root = stack.pop()??;
        Some(tree)
    }

    fn add(&mut self, positions: Range<usize>, kind: SumKind) -> usize {
        self.nodes.push(SumNode { positions, kind });
        self.nodes.len() - 1
    }

    fn join(&mut self, left: usize, right: usize) -> usize {
        self.add(
            self.nodes[left].positions.start..self.nodes[right].positions.end,
            SumKind::Sum(left, right),
        )
    }

    /// The nodes that get a row each, in order. The largest sums are opened first.
    fn unfold(&mut self) -> Vec<usize> {
        let k = self.nodes[self.root].positions.len();
        // Runs are spelled out where all their terms fit, or where there is nothing else to show.
        let opens_runs = k <= ROWS || self.nodes.len() == 1;
        let most = if self.nodes.len() == 1 && k > ROWS { ROWS / 2 } else { ROWS };
        let mut rows = vec![self.root];
        while rows.len() < most {
            let can_open = |node: &SumNode| match node.kind {
                SumKind::Sum(..) => true,
                SumKind::Run(Running::Plain | Running::Unfused | Running::Kahan) => {
                    opens_runs && node.positions.len() > 1
                }
                _ => false,
            };
            let open = (0..rows.len()).rev().filter(|&row| can_open(&self.nodes[rows[row]]));
            let Some(row) = open.max_by_key(|&row| self.nodes[rows[row]].positions.len()) else {
                break;
            };
            // Sums of one size are opened together or not at all, to keep a regular tree regular.
            let size = |node: usize| self.nodes[node].positions.len();
            let alike = rows
                .iter()
                .filter(|&&node| size(node) == size(rows[row]) && can_open(&self.nodes[node]));
            if rows.len() + alike.count() > most {
                break;
            }
            let SumNode { positions: Range { start, end }, kind } = self.nodes[rows[row]].clone();
            let (left, right) = match kind {
                SumKind::Sum(left, right) => (left, right),
                run => (self.add(start..end - 1, run), self.add(end - 1..end, run)),
            };
            self.nodes[rows[row]].kind = SumKind::Sum(left, right);
            rows.splice(row..=row, [left, right]);
        }
        rows
    }

    /// A row's terms by their indices, or else counted.
    fn label(&self, node: &SumNode) -> String {
        let mut terms: Vec<usize> = node.positions.clone().map(|at| self.plan.term(at)).collect();
        if matches!(node.kind, SumKind::Sum(..)) {
            terms.sort_unstable();
        }
        let strides = || terms.windows(2).map(|pair| pair[1].wrapping_sub(pair[0]));
        match terms[..] {
            [first, second, _, .., last]
                if strides().all(|it| it == second.wrapping_sub(first)) =>
            {
                match first.abs_diff(second) {
                    1 => format!("{first} … {last}"),
                    _ => format!("{first}, {second} … {last}"),
                }
            }
            [_, _, _, _, ..] => format!("{} terms", grouped(terms.len() as u64)),
            _ => terms.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
        }
    }

    fn draw(&self, rows: &[usize], drawing: &mut Drawing) {
        let labels: Vec<String> = rows.iter().map(|&row| self.label(&self.nodes[row])).collect();
        let left =
            8.0 + 5.6 * labels.iter().map(|label| label.chars().count()).max().unwrap_or(0) as f64;
        let (start, spacing) = (left + 26.0, ((HEIGHT - 20.0) / rows.len() as f64).min(26.0));
        let top = (HEIGHT - 20.0 - spacing * (rows.len() - 1) as f64) / 2.0;
        let mut links = Vec::new();
        let (depth, y) = self.place(self.root, rows, &mut links);
        let step = (WIDTH - start - 10.0) / (depth + 0.6);
        let point = |(depth, row): (f64, f64)| (start + depth * step, top + row * spacing);
        drawing.path("link").line([point((depth, y)), point((depth + 0.6, y))]);
        for &(from, to, continues) in &links {
            let (from, to) = (point(from), point(to));
            drawing.path(if continues { "link dashed" } else { "link" }).line([
                from,
                (to.0, from.1),
                to,
            ]);
            drawing.path("joint").dot(to);
        }
        let mut kinds = [None; 3];
        for (row, (&node, label)) in rows.iter().zip(labels).enumerate() {
            let (node, at) = (&self.nodes[node], point((0.0, row as f64)));
            drawing.text((left - 4.0, at.1), "end", label);
            match node.kind {
                _ if node.positions.len() == 1 => _ = drawing.path("link").line([(left, at.1), at]),
                SumKind::Sum(..) => kinds[0] = Some(("subtree", glyph(drawing, node.kind, at))),
                SumKind::Run(_) => kinds[1] = Some(("running sum", glyph(drawing, node.kind, at))),
                SumKind::Continuation => {
                    kinds[2] = Some(("added in turn", glyph(drawing, node.kind, at)))
                }
            }
        }
        for (position, (name, kind)) in kinds.into_iter().flatten().enumerate() {
            let at = (24.0 + 106.0 * position as f64, HEIGHT - 7.0);
            glyph(drawing, kind, at);
            drawing.text((at.0 + 5.0, at.1), "start", name);
        }
    }

    /// A node's depth and row, after adding the links below it: from, to, and whether it continues.
    fn place(&self, node: usize, rows: &[usize], links: &mut Vec<Link>) -> (f64, f64) {
        match (rows.iter().position(|&row| row == node), self.nodes[node].kind) {
            (None, SumKind::Sum(left, right)) => {
                let [a, b] = [left, right].map(|side| self.place(side, rows, links));
                let here = (a.0.max(b.0) + 1.0, (a.1 + b.1) / 2.0);
                let SumNode { positions, kind } = &self.nodes[right];
                let continues = matches!(kind, SumKind::Continuation) && positions.len() > 1;
                links.extend([(a, here, false), (b, here, continues)]);
                here
            }
            (row, _) => (0.0, row.unwrap_or(0) as f64),
        }
    }
}

type Link = ((f64, f64), (f64, f64), bool);

/// Draws the sign for several terms, ending at a point.
fn glyph(drawing: &mut Drawing, kind: SumKind, (x, y): (f64, f64)) -> SumKind {
    match kind {
        SumKind::Sum(..) => {
            drawing.path("bar").line([(x - 24.0, y - 4.5), (x, y), (x - 24.0, y + 4.5)])
        }
        SumKind::Run(_) => drawing.path("bar").rectangle((x - 24.0, y - 3.0), (x, y + 3.0)),
        SumKind::Continuation => drawing.path("link dashed").line([(x - 24.0, y), (x, y)]),
    };
    kind
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(order: &str, k: usize) -> String {
        fn text(tree: &DrawnTree, node: usize, rows: &[usize]) -> String {
            match tree.nodes[node].kind {
                SumKind::Sum(left, right) if !rows.contains(&node) => {
                    format!("({} + {})", text(tree, left, rows), text(tree, right, rows))
                }
                _ => tree.label(&tree.nodes[node]),
            }
        }
        let mut tree = DrawnTree::new(Plan::new(&order.parse().unwrap(), k).unwrap()).unwrap();
        let rows = tree.unfold();
        assert!(rows.len() <= ROWS);
        text(&tree, tree.root, &rows)
    }

    #[test]
    fn short_sums_are_spelled_out_and_long_ones_folded() {
        assert_eq!(drawn("sequential", 4), "(((0 + 1) + 2) + 3)");
        assert_eq!(drawn("kahan", 3), "((0 + 1) + 2)");
        assert_eq!(drawn("pairwise", 4), "((0 + 1) + (2 + 3))");
        assert_eq!(drawn("blocks(192)", 500), "((0 … 191 + 192 … 383) + 384 … 499)");
        assert_eq!(drawn("lanes(2)", 100), "(0, 2 … 98 + 1, 3 … 99)");
        assert!(drawn("pairwise", 1 << 16).ends_with("57344 … 65535)))"));
    }
}

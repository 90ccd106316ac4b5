//! One element of a result, step by step.

use super::enclose::{Errors, Evaluation};
use super::graph::{Graph, Primitive};
use super::model::Edit;
use super::tiles::Tile;

/// What a step contributes to one element.
pub struct StepTrace {
    /// The step in words.
    pub name: String,
    /// The true values of it that the element needs.
    pub values: Vec<f64>,
    /// The relative change of the element for a relative change of all those values.
    pub gain: f64,
}

impl Graph {
    /// The inputs and the steps that may round, for the element at `index`. There are none where
    /// that element needs more than can be held at once.
    pub fn steps(&self, index: usize) -> Vec<StepTrace> {
        /// In passes over an element.
        const MOST_WORK: f64 = 2e7;
        /// Small enough for a slope, and large enough to show in pairs of f64.
        const NUDGE: f64 = 1.0 / (1u64 << 40) as f64;
        let tile = Tile::at(index, self.shape());
        if self.work(&tile) > MOST_WORK {
            return Vec::new();
        }
        let graph = self.within(&[tile]);
        let how = Evaluation { paired: true, errors: Errors::None, edits: &[] };
        let balls = how.all(&graph);
        let result = balls[balls.len() - 1].pairs()[0];
        let mut sites: Vec<(usize, Vec<f64>)> = Vec::new();
        for (node, ball) in graph.nodes.iter().zip(&balls) {
            let is_shown = match node.primitive {
                Primitive::Given(_) => graph.site(node.site).is_written,
                Primitive::Constant(_) => false,
                _ => node.primitive.rounds(),
            };
            match sites.iter_mut().find(|(site, _)| *site == node.site) {
                Some((_, values)) if is_shown => values.extend(ball.high.to_f64().iter()),
                None if is_shown => sites.push((node.site, ball.high.to_f64().into_owned())),
                _ => {}
            }
        }
        let step = |(site, values): (usize, Vec<f64>)| {
            let edits = &[(site, Edit::Scale(1.0 + NUDGE))];
            let moved = Evaluation { edits, ..how }.again(&graph, &balls, &[site]).pairs()[0];
            let name = format!("`{}`", graph.site(site).text);
            StepTrace { name, values, gain: (moved - result).high / result.high / NUDGE }
        };
        sites.into_iter().map(step).collect()
    }
}

//! Finds the tensors among a pickle's containers, and gives them dotted names.

use crate::bail;
use crate::error::Result;

use super::pickle::{Object, Pickle, PickleId, PickleValue};
use super::rebuild::is_tensor;

const MAX_DEPTH: usize = 100;
const MAX_NAME: usize = 1024;
const MAX_TENSORS: usize = 200_000;
/// Containers can share their contents, so a short pickle can describe an endless tree.
const MAX_VISITS: usize = 20_000_000;

/// The name of each tensor, and the value that describes it; and a count of the plain numbers.
pub fn tensors(pickle: &Pickle) -> Result<(Vec<(String, PickleId)>, usize)> {
    let mut walk = PickleWalk {
        pickle,
        path: Vec::new(),
        closed: vec![false; pickle.values.len()],
        depth: 0,
        found: Vec::new(),
        visits: 0,
        numbers: 0,
    };
    walk.visit(pickle.root)?;
    Ok((walk.found, walk.numbers))
}

enum PathStep<'a> {
    Name(&'a str),
    Number(i64),
}

struct PickleWalk<'a> {
    pickle: &'a Pickle,
    path: Vec<PathStep<'a>>,
    /// Containers that are being visited, or that held no tensor.
    closed: Vec<bool>,
    depth: usize,
    found: Vec<(String, PickleId)>,
    visits: usize,
    numbers: usize,
}

impl<'a> PickleWalk<'a> {
    fn visit(&mut self, id: PickleId) -> Result<()> {
        self.visits += 1;
        if self.visits > MAX_VISITS {
            bail!("its containers hold more than the limit of {MAX_VISITS} items");
        }
        if is_tensor(self.pickle, id) {
            return self.record(id);
        }
        let value = &self.pickle.values[id];
        self.numbers += usize::from(matches!(value, PickleValue::Integer(_) | PickleValue::Number));
        if !matches!(
            value,
            PickleValue::Sequence(_) | PickleValue::Mapping(_) | PickleValue::Object(_)
        ) || self.closed[id]
        {
            return Ok(());
        }
        if self.depth >= MAX_DEPTH {
            bail!("its containers nest past the limit of {MAX_DEPTH}");
        }
        let before = self.found.len();
        (self.closed[id], self.depth) = (true, self.depth + 1);
        match value {
            PickleValue::Sequence(items) => self.items(items)?,
            PickleValue::Mapping(pairs) => self.pairs(pairs)?,
            PickleValue::Object(object) => self.object(id, object)?,
            _ => {}
        }
        (self.closed[id], self.depth) = (self.found.len() == before, self.depth - 1);
        Ok(())
    }

    fn record(&mut self, id: PickleId) -> Result<()> {
        let parts = self.path.iter().map(|step| match step {
            PathStep::Name(name) => name.chars().take(MAX_NAME + 1).collect(),
            PathStep::Number(number) => number.to_string(),
        });
        let name = parts.collect::<Vec<String>>().join(".");
        if name.len() > MAX_NAME || self.found.len() >= MAX_TENSORS {
            bail!("it is past the limit of {MAX_TENSORS} tensors, with names of {MAX_NAME} bytes");
        }
        self.found.push((name, id));
        Ok(())
    }

    fn below(&mut self, step: PathStep<'a>, id: PickleId) -> Result<()> {
        self.path.push(step);
        self.visit(id)?;
        self.path.pop();
        Ok(())
    }

    fn items(&mut self, items: &[PickleId]) -> Result<()> {
        (0..).zip(items).try_for_each(|(index, &item)| self.below(PathStep::Number(index), item))
    }

    fn pairs(&mut self, pairs: &[PickleId]) -> Result<()> {
        for (index, &[key, value]) in (0..).zip(pairs.as_chunks().0) {
            match (self.pickle.text(key), &self.pickle.values[key]) {
                // A whole module then has the names of its state dictionary.
                (Some("_parameters" | "_buffers" | "_modules"), _) => self.visit(value)?,
                (Some(name), _) => self.below(PathStep::Name(name), value)?,
                (_, &PickleValue::Integer(number)) => {
                    self.below(PathStep::Number(number), value)?
                }
                _ => self.below(PathStep::Number(index), value)?,
            }
        }
        Ok(())
    }

    fn object(&mut self, id: PickleId, object: &'a Object) -> Result<()> {
        let before = self.found.len();
        self.pairs(&object.pairs)?;
        self.items(&object.items)?;
        // Some classes of dictionary repeat their contents in their state and arguments.
        if let Some(state) = object.state.filter(|_| self.found.len() == before) {
            self.visit(state)?;
        }
        if self.found.len() > before {
            return Ok(());
        }
        match self.pickle.call(id) {
            Some((("torch.return_types", name), &[fields, ..])) => {
                match (name, self.pickle.sequence(fields)) {
                    (
                        "max" | "min" | "topk" | "sort" | "median" | "mode" | "kthvalue",
                        Some(&[values, indices]),
                    ) => {
                        self.below(PathStep::Name("values"), values)?;
                        self.below(PathStep::Name("indices"), indices)
                    }
                    _ => self.visit(fields),
                }
            }
            Some((
                (
                    "collections" | "builtins" | "__builtin__",
                    "OrderedDict" | "Counter" | "deque" | "set",
                ),
                &[contents, ..],
            )) => self.visit(contents),
            _ => {
                self.visit(object.arguments)?;
                // What a function makes of tensors is unknown, so it is refused when loaded.
                if object.called && self.found.len() > before {
                    self.found.truncate(before);
                    self.record(id)?;
                }
                Ok(())
            }
        }
    }
}

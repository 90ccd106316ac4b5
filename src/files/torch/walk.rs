//! Finds the tensors among a pickle's containers, and gives them dotted names.

use crate::bail;
use crate::error::Result;

use super::pickle::{Id, Object, Pickle, Value};
use super::rebuild::is_tensor;

const MAX_DEPTH: usize = 100;
const MAX_NAME: usize = 1024;
const MAX_TENSORS: usize = 200_000;
/// Containers can share their contents, so a short pickle can describe an endless tree.
const MAX_VISITS: usize = 20_000_000;

/// The name of each tensor, and the value that describes it; and a count of the plain numbers.
pub fn tensors(pickle: &Pickle) -> Result<(Vec<(String, Id)>, usize)> {
    let mut walk = Walk {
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

enum Step<'a> {
    Name(&'a str),
    Number(i64),
}

struct Walk<'a> {
    pickle: &'a Pickle,
    path: Vec<Step<'a>>,
    /// Containers that are being visited, or that held no tensor.
    closed: Vec<bool>,
    depth: usize,
    found: Vec<(String, Id)>,
    visits: usize,
    numbers: usize,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, id: Id) -> Result<()> {
        self.visits += 1;
        if self.visits > MAX_VISITS {
            bail!("its containers hold more than the limit of {MAX_VISITS} items");
        }
        if is_tensor(self.pickle, id) {
            return self.record(id);
        }
        let value = &self.pickle.values[id];
        self.numbers += usize::from(matches!(value, Value::Integer(_) | Value::Number));
        if !matches!(value, Value::Sequence(_) | Value::Mapping(_) | Value::Object(_))
            || self.closed[id]
        {
            return Ok(());
        }
        if self.depth >= MAX_DEPTH {
            bail!("its containers nest past the limit of {MAX_DEPTH}");
        }
        let before = self.found.len();
        (self.closed[id], self.depth) = (true, self.depth + 1);
        match value {
            Value::Sequence(items) => self.items(items)?,
            Value::Mapping(pairs) => self.pairs(pairs)?,
            Value::Object(object) => self.object(id, object)?,
            _ => {}
        }
        (self.closed[id], self.depth) = (self.found.len() == before, self.depth - 1);
        Ok(())
    }

    fn record(&mut self, id: Id) -> Result<()> {
        let parts = self.path.iter().map(|step| match step {
            Step::Name(name) => name.chars().take(MAX_NAME + 1).collect(),
            Step::Number(number) => number.to_string(),
        });
        let name = parts.collect::<Vec<String>>().join(".");
        if name.len() > MAX_NAME || self.found.len() >= MAX_TENSORS {
            bail!("it is past the limit of {MAX_TENSORS} tensors, with names of {MAX_NAME} bytes");
        }
        self.found.push((name, id));
        Ok(())
    }

    fn below(&mut self, step: Step<'a>, id: Id) -> Result<()> {
        self.path.push(step);
        self.visit(id)?;
        self.path.pop();
        Ok(())
    }

    fn items(&mut self, items: &[Id]) -> Result<()> {
        (0..).zip(items).try_for_each(|(index, &item)| self.below(Step::Number(index), item))
    }

    fn pairs(&mut self, pairs: &[Id]) -> Result<()> {
        for (index, &[key, value]) in (0..).zip(pairs.as_chunks().0) {
            match (self.pickle.text(key), &self.pickle.values[key]) {
                // A whole module then has the names of its state dictionary.
                (Some("_parameters" | "_buffers" | "_modules"), _) => self.visit(value)?,
                (Some(name), _) => self.below(Step::Name(name), value)?,
                (_, &Value::Integer(number)) => self.below(Step::Number(number), value)?,
                _ => self.below(Step::Number(index), value)?,
            }
        }
        Ok(())
    }

    fn object(&mut self, id: Id, object: &'a Object) -> Result<()> {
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
                        self.below(Step::Name("values"), values)?;
                        self.below(Step::Name("indices"), indices)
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

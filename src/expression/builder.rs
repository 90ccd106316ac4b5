//! Adds nodes to a graph, checking shapes and folding what is known already.

use std::sync::Arc;

use crate::error::Result;
use crate::exact::elementary::Elementary;
use crate::exact::wide::{Double, Wide};
use crate::tensor::{Dtype, Tensor, broadcast_shapes, shape_text, unravel};
use crate::{bail, error};

use super::ball::plane;
use super::enclose::Evaluation;
use super::function::Function;
use super::graph::{Graph, GraphSource, Node, NodeId, NumberClass, Primitive, Site};
use super::lower::{Choice, FunctionTable};
use super::moves::Move;
use super::value::Value;

/// The most primitives in a graph. A tiled formula has ten for each tile.
const MOST_NODES: usize = 1 << 21;

/// A graph in the making.
pub struct Builder<'a> {
    pub(super) nodes: Vec<Node>,
    pub(super) source: GraphSource,
    pub(super) library: FunctionTable,
    pub(super) choice: Choice<'a>,
    pub(super) declared: crate::Format,
    pub(super) settings: super::Settings,
    /// How many definitions are being lowered, one inside another.
    pub(super) depth: usize,
    /// Whether new nodes stay in the accumulator's format under a recipe.
    pub(super) is_wide: bool,
    /// Whether new nodes count as integers, and so are never rounded.
    pub(super) is_exact: bool,
}

/// The position of `axis`, which counts from the end if negative.
pub fn resolve_axis(axis: i64, shape: &[usize]) -> Result<usize> {
    let count = shape.len() as i64;
    if !(-count..count).contains(&axis) {
        let error = error!("there is no axis {axis} in the shape {}", shape_text(shape));
        return Err(error.help("axes count from 0, or from -1 at the end").at("axis"));
    }
    Ok(axis.rem_euclid(count) as usize)
}

/// Marks the given axes of a shape, or all of them.
pub fn mark_axes(axes: Option<&[i64]>, shape: &[usize]) -> Result<Vec<bool>> {
    let mut marked = vec![axes.is_none(); shape.len()];
    for &axis in axes.unwrap_or_default() {
        if std::mem::replace(&mut marked[resolve_axis(axis, shape)?], true) {
            bail!("axis {axis} is named twice");
        }
    }
    Ok(marked)
}

impl Builder<'_> {
    /// The shape of a tensor or a number.
    pub fn shape(&self, x: &Value) -> Result<Vec<usize>> {
        match x {
            Value::Tensor(id) => Ok(self.nodes[*id].shape.clone()),
            Value::Complex(parts) => self.shape(&parts[0]),
            _ => x.number().map(|_| Vec::new()).map_err(|_| error!("expected a tensor, not {x}")),
        }
    }

    /// The kind of numbers in a tensor or a number.
    pub fn class(&self, x: &Value) -> NumberClass {
        match x {
            Value::Tensor(id) => self.source.sites[self.nodes[*id].site].class,
            Value::Number(_, class, _) => *class,
            _ => NumberClass::Real,
        }
    }

    /// The position of one of a tensor's axes.
    pub fn axis(&self, x: &Value, axis: &Value) -> Result<usize> {
        resolve_axis(axis.integer()?, &self.shape(x)?)
    }

    /// Marks one axis, a list of them, or for `None` all.
    pub fn axes(&self, x: &Value, axes: &Value) -> Result<Vec<bool>> {
        mark_axes(axes.given().map(Value::integers).transpose()?.as_deref(), &self.shape(x)?)
    }

    /// Adds a node. Numbers among its arguments become constants.
    pub fn push(
        &mut self,
        primitive: Primitive,
        arguments: &[&Value],
        shape: Vec<usize>,
        class: NumberClass,
    ) -> Result<Value> {
        if arguments.iter().any(|x| x.is_complex()) {
            return self.on_parts(&primitive, arguments, |this, parts| {
                this.push(primitive.clone(), parts, shape.clone(), NumberClass::Real)
            });
        }
        Tensor::checked_len(&shape)?;
        if self.nodes.len() >= MOST_NODES {
            bail!("the expression takes more than {MOST_NODES} primitive steps");
        }
        // Beside a real, a whole number is one too: it has to fit the format.
        let are_real = class == NumberClass::Real && !self.is_exact;
        let arguments: Vec<NodeId> =
            arguments.iter().map(|x| self.node(x, are_real)).collect::<Result<_>>()?;
        let is_nonnegative = match &primitive {
            Primitive::Constant(x) => x.high >= 0.0,
            Primitive::Map(Function::Mul) if arguments[0] == arguments[1] => true,
            Primitive::Map(
                Function::Abs | Function::Sqrt | Function::Elementary(Elementary::Exp),
            ) => true,
            Primitive::Map(Function::Add | Function::Mul | Function::Div)
            | Primitive::Sum(..)
            | Primitive::Move(_) => {
                arguments.iter().all(|&at| self.source.sites[at].is_nonnegative)
            }
            _ => false,
        };
        let class = if self.is_exact { class.min(NumberClass::Integer) } else { class };
        let (step, is_wide) = (self.source.steps.len(), self.is_wide);
        self.nodes.push(Node { primitive, arguments, shape, site: self.source.sites.len() });
        self.source.sites.push(Site {
            class,
            text: String::new(),
            step,
            is_written: false,
            is_wide,
            is_nonnegative,
        });
        Ok(Value::Tensor(self.nodes.len() - 1))
    }

    pub(super) fn node(&mut self, x: &Value, is_real: bool) -> Result<NodeId> {
        match x {
            Value::Tensor(id) => Ok(*id),
            Value::Number(number, class, name) => {
                self.push(
                    Primitive::Constant(*number),
                    &[],
                    Vec::new(),
                    if is_real { NumberClass::Real } else { *class },
                )?;
                self.source.sites.last_mut().expect("it was added").text =
                    name.clone().unwrap_or_else(|| x.to_string());
                Ok(self.nodes.len() - 1)
            }
            _ => Err(error!("expected a tensor or a number, not {x}")),
        }
    }

    /// A tensor that is known already.
    pub fn given(&mut self, tensor: &Tensor) -> Result<Value> {
        let class = match tensor.dtype() {
            Dtype::Float(_) => NumberClass::Real,
            Dtype::Bool => NumberClass::Boolean,
            _ => NumberClass::Integer,
        };
        tensor.require_dense()?;
        if tensor.is_complex() {
            let [real, imaginary] = tensor.parts();
            return Ok(Value::Complex(Box::new([self.given(&real)?, self.given(&imaginary)?])));
        }
        self.push(Primitive::Given(tensor.to_dense()), &[], tensor.shape().to_vec(), class)
    }

    /// A vector of whole numbers.
    pub fn positions(&mut self, positions: impl Iterator<Item = i64>) -> Result<Value> {
        let positions: Vec<i64> = positions.collect();
        self.given(&Tensor::from_stored(&[positions.len()], Dtype::INDEX, positions))
    }

    /// The elements of a tensor, worked out now. Positions must be known before the rest.
    pub fn known(&mut self, x: &Value) -> Result<Tensor> {
        let id = self.node(x, false)?;
        crate::tensor::memory::require(
            16.0 * self.nodes[id].len() as f64,
            "working out the positions",
        )?;
        let whole = Graph {
            nodes: std::mem::take(&mut self.nodes),
            source: Arc::new(std::mem::take(&mut self.source)),
        };
        let elements = Evaluation::VALUES.staged(&whole.ending_at(id)).high;
        (self.nodes, self.source) =
            (whole.nodes, Arc::into_inner(whole.source).expect("nothing else holds it"));
        Ok(elements)
    }

    /// A function of each element.
    pub fn map(&mut self, function: Function, arguments: &[&Value]) -> Result<Value> {
        if arguments.iter().any(|x| x.is_complex()) {
            let primitive = Primitive::Map(function);
            return self.on_parts(&primitive, arguments, |this, parts| this.map(function, parts));
        }
        let class = function.class(&arguments.iter().map(|x| self.class(x)).collect::<Vec<_>>());
        let number = |x: &&Value| if let Value::Number(x, ..) = x { Some([*x]) } else { None };
        if let Some(numbers) = arguments.iter().map(number).collect::<Option<Vec<_>>>() {
            let mut out = [Double::of(0.0)];
            function.apply([0, 1, 2].map(|at| &numbers[at % numbers.len()][..]), &mut out);
            return Ok(Value::Number(
                out[0],
                if self.is_exact { class.min(NumberClass::Integer) } else { class },
                None,
            ));
        }
        let widen = |shape: Vec<usize>, x: &&Value| {
            broadcast_shapes(&shape, &self.shape(x)?).map_err(|error| {
                error
                    .about("shape mismatch")
                    .help("from the last axis back, lengths must be equal or 1")
            })
        };
        let shape = arguments.iter().try_fold(Vec::new(), widen)?;
        self.push(Primitive::Map(function), arguments, shape, class)
    }

    fn moved(&mut self, how: Move, x: &Value, shape: Vec<usize>) -> Result<Value> {
        self.push(Primitive::Move(how), &[x], shape, self.class(x))
    }

    /// The same elements in another shape.
    pub fn reshape(&mut self, x: &Value, shape: &[usize]) -> Result<Value> {
        let own = self.shape(x)?;
        if Tensor::checked_len(shape)? != own.iter().product::<usize>() {
            bail!("the shape {} cannot be changed to {}", shape_text(&own), shape_text(shape));
        }
        if own == shape { Ok(x.clone()) } else { self.moved(Move::Reshape, x, shape.to_vec()) }
    }

    /// The tensor repeated to fill a shape.
    pub fn broadcast(&mut self, x: &Value, shape: &[usize]) -> Result<Value> {
        let own = self.shape(x)?;
        if broadcast_shapes(&own, shape)? != shape {
            bail!("the shape {} does not broadcast to {}", shape_text(&own), shape_text(shape));
        }
        if own == shape { Ok(x.clone()) } else { self.moved(Move::Broadcast, x, shape.to_vec()) }
    }

    /// The axes in this order, which names each once.
    pub fn permute(&mut self, x: &Value, axes: &[usize]) -> Result<Value> {
        let own = self.shape(x)?;
        if axes.is_sorted() {
            return Ok(x.clone());
        }
        self.moved(Move::Permute(axes.to_vec()), x, axes.iter().map(|&axis| own[axis]).collect())
    }

    /// `count` positions along an axis, `step` apart from `start` on. They must lie inside.
    pub fn slice(
        &mut self,
        x: &Value,
        axis: usize,
        [start, step]: [i64; 2],
        count: usize,
    ) -> Result<Value> {
        let mut shape = self.shape(x)?;
        if step < 0 && count > 0 {
            let index = self.positions((0..count as i64).map(|at| start + at * step))?;
            return self.take(x, &index, axis);
        }
        if std::mem::replace(&mut shape[axis], count) == count {
            return Ok(x.clone());
        }
        self.moved(
            Move::Slice { axis, start: start.max(0) as usize, step: step.max(1) as usize },
            x,
            shape,
        )
    }

    /// Windows of `size` taps along an axis, with the taps on a new last axis.
    pub fn windows(
        &mut self,
        x: &Value,
        axis: usize,
        [size, step, dilation]: [usize; 3],
    ) -> Result<Value> {
        let mut shape = self.shape(x)?;
        let span = size.checked_sub(1).and_then(|gaps| gaps.checked_mul(dilation));
        let Some(span) = span.filter(|&span| span < shape[axis] && step.min(dilation) > 0) else {
            bail!("windows of {size}, {step} apart, do not fit an axis of {}", shape[axis]);
        };
        shape[axis] = (shape[axis] - span - 1) / step + 1;
        shape.push(size);
        self.moved(Move::Windows { axis, step, dilation }, x, shape)
    }

    /// Tensors one after another along an axis.
    pub fn concat(&mut self, parts: &[&Value], axis: usize) -> Result<Value> {
        let (first, mut total) = (self.shape(parts[0])?, 0usize);
        for part in parts {
            let mut own = self.shape(part)?;
            total = total.saturating_add(
                own.get_mut(axis).map_or(0, |own| std::mem::replace(own, first[axis])),
            );
            if own != first {
                let [first, own] = [first, self.shape(part)?].map(|shape| shape_text(&shape));
                bail!("shape mismatch: {first} and {own} differ off axis {axis}");
            }
        }
        let (mut shape, class) = (first, parts.iter().map(|part| self.class(part)).max());
        shape[axis] = total;
        self.push(
            Primitive::Move(Move::Concat(axis)),
            parts,
            shape,
            class.expect("there is a part"),
        )
    }

    /// Adds copies of a number at each end of an axis, or where negative cuts the end off.
    pub fn pad(&mut self, x: &Value, axis: usize, ends: [i64; 2], value: &Value) -> Result<Value> {
        let mut shape = self.shape(x)?;
        let Ok(kept) = usize::try_from(shape[axis] as i64 + ends[0].min(0) + ends[1].min(0)) else {
            bail!("the padding {ends:?} takes more than an axis of {} has", shape[axis]);
        };
        let mut parts = vec![self.slice(x, axis, [-ends[0].min(0), 1], kept)?];
        for (end, length) in ends.into_iter().enumerate().filter(|end| end.1 > 0) {
            shape[axis] = length as usize;
            let filling = self.broadcast(value, &shape)?;
            parts.insert(end * parts.len(), filling);
        }
        if parts.len() == 1 {
            Ok(parts.remove(0))
        } else {
            self.concat(&parts.iter().collect::<Vec<_>>(), axis)
        }
    }

    /// An index's elements, checked to be positions from `least` to below `length`. Negative ones
    /// are counted from the end.
    pub fn index(
        &mut self,
        index: &Value,
        axis: usize,
        least: i64,
        length: usize,
    ) -> Result<Tensor> {
        let index = self.known(index)?;
        let values = index.to_f64();
        let is_position = |x: &f64| x.fract() == 0.0 && (least as f64..length as f64).contains(x);
        if let Some(place) = values.iter().position(|x| !is_position(x)) {
            let (found, place) = (values[place], shape_text(&unravel(place, index.shape())));
            let error =
                error!("the index {found}, at {place}, is not a position along axis {axis}");
            return Err(error.help(format!("use whole numbers from {least} to below {length}")));
        }
        Ok(plane(
            index.shape(),
            values.iter().map(|&x| if x < 0.0 { x + length as f64 } else { x }).collect(),
        ))
    }

    /// For each element of the index, which has as many axes, the element at that position.
    pub fn gather(&mut self, x: &Value, index: &Value, axis: usize) -> Result<Value> {
        let (mut own, wanted) = (self.shape(x)?, self.shape(index)?);
        if own.len() != wanted.len() {
            bail!(
                "shape mismatch: x is {} and the index is {}",
                shape_text(&own),
                shape_text(&wanted)
            );
        }
        let length = std::mem::replace(&mut own[axis], wanted[axis]);
        let (shape, index) =
            (broadcast_shapes(&own, &wanted)?, self.index(index, axis, -(length as i64), length)?);
        self.moved(Move::Gather(axis, index), x, shape)
    }

    /// The slices at the index's positions, with its axes in place of this one.
    pub fn take(&mut self, x: &Value, index: &Value, axis: usize) -> Result<Value> {
        let (own, wanted) = (self.shape(x)?, self.shape(index)?);
        let along: Vec<usize> =
            (0..own.len()).map(|at| if at == axis { wanted.iter().product() } else { 1 }).collect();
        let index = self.reshape(index, &along)?;
        let taken = self.gather(x, &index, axis)?;
        self.reshape(&taken, &[&own[..axis], &wanted, &own[axis + 1..]].concat())
    }

    /// `x[subscripts]`, as in NumPy, with at most one tensor among them.
    pub fn subscript(&mut self, x: &Value, subscripts: &[Value]) -> Result<Value> {
        let used =
            subscripts.iter().filter(|item| !matches!(item, Value::None | Value::Ellipsis)).count();
        let own = self.shape(x)?;
        let Some(mut spare) = own.len().checked_sub(used) else {
            bail!("there are {used} subscripts for the shape {}", shape_text(&own));
        };
        let picks = |item: &&Value| matches!(item, Value::Tensor(_) | Value::Number(..));
        if subscripts.iter().any(|item| matches!(item, Value::Tensor(_)))
            && subscripts.iter().filter(picks).count() > 1
        {
            let error = error!("a tensor as a subscript can stand only beside slices");
            return Err(error.help("index one axis at a time, or use take_along_axis"));
        }
        let (mut x, mut axis) = (x.clone(), 0);
        for item in subscripts {
            let mut shape = self.shape(&x)?;
            match item {
                Value::Ellipsis => axis += std::mem::take(&mut spare),
                Value::None => {
                    shape.insert(axis, 1);
                    (x, axis) = (self.reshape(&x, &shape)?, axis + 1);
                }
                Value::Slice(bounds) => {
                    let (steps, count) = stepping(*bounds, shape[axis])?;
                    (x, axis) = (self.slice(&x, axis, steps, count)?, axis + 1);
                }
                Value::Tensor(_) if self.class(item) == NumberClass::Boolean => {
                    return Err(
                        error!("a mask cannot be a subscript").help("use where(mask, x, 0)")
                    );
                }
                Value::Tensor(_) => {
                    (x, axis) = (self.take(&x, item, axis)?, axis + self.shape(item)?.len())
                }
                _ => {
                    let at = position(item, shape.remove(axis))?;
                    let one = self.slice(&x, axis, [at as i64, 1], 1)?;
                    x = self.reshape(&one, &shape)?;
                }
            }
        }
        Ok(x)
    }

    /// `a @ b` for tensors of at least two axes.
    pub fn product(&mut self, a: &Value, b: &Value, masks: bool) -> Result<Value> {
        let (left, right) = (self.shape(a)?, self.shape(b)?);
        let mismatch = || error!("shape mismatch: {} @ {}", shape_text(&left), shape_text(&right));
        let ([a_batch @ .., m, k], [b_batch @ .., rows, n]) = (&left[..], &right[..]) else {
            return Err(mismatch());
        };
        if k != rows {
            return Err(mismatch().help(format!("rows of {k} meet columns of {rows}")));
        }
        let batch = broadcast_shapes(a_batch, b_batch).map_err(|_| mismatch())?;
        if a.is_complex() || b.is_complex() {
            return self.call("_product", &[a.clone(), b.clone()]);
        }
        self.push(
            Primitive::Product { masks },
            &[a, b],
            [&batch[..], &[*m, *n]].concat(),
            NumberClass::Real,
        )
    }

    /// A reduction along the marked axes, which stay with length 1.
    pub fn reduce(&mut self, primitive: Primitive, x: &Value, class: NumberClass) -> Result<Value> {
        let (Primitive::Sum(axes, _) | Primitive::Greatest(axes)) = &primitive else {
            unreachable!("it reduces")
        };
        let shape = self
            .shape(x)?
            .into_iter()
            .zip(axes)
            .map(|(length, &is)| if is { 1 } else { length })
            .collect();
        self.push(primitive, &[x], shape, class)
    }
}

/// A position among `length`, counted from the end if negative.
pub(super) fn position(at: &Value, length: usize) -> Result<usize> {
    let (at, length) = (at.integer()?, length as i64);
    if !(-length..length).contains(&at) {
        bail!("there is no position {at} among {length}");
    }
    Ok(at.rem_euclid(length) as usize)
}

/// The first position, the step and the count of a slice of `length`, by Python's rules.
pub(super) fn stepping(
    [start, stop, step]: [Option<i64>; 3],
    length: usize,
) -> Result<([i64; 2], usize)> {
    let (step, length) = (step.unwrap_or(1), length as i64);
    if step == 0 {
        bail!("a slice's step cannot be 0");
    }
    let (least, most) = if step > 0 { (0, length) } else { (-1, length - 1) };
    let bound = |at: i64| (if at < 0 { at + length } else { at }).clamp(least, most);
    let [first, last] = if step > 0 { [least, most] } else { [most, least] };
    let (start, stop) = (start.map_or(first, bound), stop.map_or(last, bound));
    Ok((
        [start, step],
        (((stop - start) * step.signum()).max(0) as u64).div_ceil(step.unsigned_abs()) as usize,
    ))
}

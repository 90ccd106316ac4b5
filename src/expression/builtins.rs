//! The functions that stand for primitives, and the operators and moves that are made of them.

use crate::error::{Error, Result};
use crate::exact::elementary::Elementary::*;
use crate::exact::wide::Wide;
use crate::number::Format;
use crate::tensor::{Dtype, Tensor, shape_text};
use crate::{bail, error};

use super::builder::Builder;
use super::definition::{Alternative, Arguments, Definition, Meaning};
use super::function::Function::{self, Elementary};
use super::graph::{NumberClass, Primitive, ScanOrder};
use super::sums::{only, rows, unrows};
use super::value::Value;

/// The function that applies a primitive to all its arguments.
macro_rules! map {
    ($signature:literal, $function:expr) => {
        Definition::native($signature, |builder, arguments| map(builder, $function, arguments))
    };
}

const DROPPED: &str = "check the loop's bounds, and the mask of its last tile.";
/// Sizes of tile whose last one may be skipped.
pub const TILES: &[i64] = &[1, 4, 8, 16, 32, 64, 128, 256, 512, 1024];

/// The primitives that are operations of their own too.
pub const ELEMENTWISE: &[Definition] = &[
    map!("neg(x)", Function::Neg),
    map!("abs(x)", Function::Abs),
    map!("maximum(a, b)", Function::Maximum),
    map!("where(condition, a, b)", Function::Where),
    map!("floor(x)", Function::Floor),
    map!("round(x)", Function::Round),
    map!("exp(x)", Elementary(Exp)),
    map!("exp2(x)", Elementary(Exp2)),
    map!("log(x)", Elementary(Log)),
    map!("log2(x)", Elementary(Log2)),
    map!("sin(x)", Elementary(Sin)),
    map!("cos(x)", Elementary(Cos)),
    map!("atan(x)", Elementary(Atan)),
    Definition::native("pow(a, b)", power),
];

/// The rest.
pub const BUILTINS: &[Definition] = &[
    Definition::native("add(a, b)", |builder, given| match (&given["a"], &given["b"]) {
        (Value::List(a), Value::List(b))
            if given["a"].leaves() + given["b"].leaves() <= 2 * Tensor::MAX_AXES =>
        {
            Ok(Value::List([&a[..], b].concat()))
        }
        _ => map(builder, Function::Add, given),
    }),
    map!("sub(a, b)", Function::Sub),
    map!("mul(a, b)", Function::Mul),
    map!("div(a, b)", Function::Div),
    map!("fma(a, b, c)", Function::Fma),
    map!("sqrt(x)", Function::Sqrt),
    map!("_expm1(x)", Elementary(Expm1)),
    map!("_log1p(x)", Elementary(Log1p)),
    map!("_tanh(x)", Elementary(Tanh)),
    map!("_erf(x)", Elementary(Erf)),
    map!("_erfc(x)", Elementary(Erfc)),
    map!("_keep(x)", Function::Keep(None)),
    map!("_mask(a, b)", Function::Mask),
    map!("_beside(a, b)", Function::Beside),
    map!("_arbitrary(x)", Function::Arbitrary),
    map!("_inexact(x)", Function::Inexact),
    Definition::native("cast(x, to)", cast).or(&[Alternative::new(
        Meaning::Convention,
        "_saturated(x, to, _largest(to))",
        "a conversion to {to} saturates at the largest finite number",
        "scale the values into range before the conversion, or accept that they clip.",
    )]),
    Definition::native("_largest(format)", |_, given| {
        Ok(given["format"].text()?.parse::<Format>()?.max_finite().into())
    }),
    Definition::new("_within(x, low, high)", "minimum(maximum(x, low), high)"),
    Definition::new(
        "_saturated(x, element, top)",
        "cast(_exactly(_within(x, -top, top)), element)",
    ),
    // An integer has no sign of zero.
    Definition::new(
        "_whole(x, low, high)",
        "cast(_exactly(_within(round(x), low, high) + 0), 'f32')",
    ),
    Definition::native("stored(x, to)", |builder, given| {
        builder.map(Function::Keep(Some(given["to"].text()?.parse()?)), &[&given["x"]])
    }),
    Definition::new("positive(x)", "x"),
    Definition::new(
        "_power(a, b)",
        "size = exp(b * log(abs(a)))
        signed = where(floor(b) == b, where(_exactly(floor(b / 2) * 2 == b), size, -size), nan)
        where((b == 0) | (a == 1), 1.0, where(a < 0, signed, size))",
    ),
    map!("less(a, b)", Function::Less),
    Definition::native("equal(a, b)", |builder, given| match (&given["a"], &given["b"]) {
        (Value::Tensor(_) | Value::Number(..), Value::Tensor(_) | Value::Number(..)) => {
            map(builder, Function::Equal, given)
        }
        (a, b) => Ok((a.to_string() == b.to_string()).into()),
    }),
    Definition::new("greater(a, b)", "b < a"),
    Definition::new("less_equal(a, b)", "(a < b) ^ (a == b)"),
    Definition::new("greater_equal(a, b)", "b <= a"),
    Definition::new("not_equal(a, b)", "(a == b) == False"),
    Definition::new("isnan(x)", "y = _arbitrary(x); y != y"),
    Definition::new("isinf(x)", "abs(x) == inf"),
    Definition::new("isfinite(x)", "abs(x) < inf"),
    Definition::native("bitwise_and(a, b)", |builder, given| {
        bitwise(builder, Function::And, given)
    }),
    Definition::native("bitwise_xor(a, b)", |builder, given| {
        bitwise(builder, Function::Xor, given)
    }),
    Definition::new("bitwise_or(a, b)", "a ^ b ^ (a & b)"),
    Definition::new("invert(x)", "x ^ True if _class(x) == 0 else x ^ -1"),
    Definition::new("left_shift(a, b)", "_exactly((a ^ 0) * exp2(b))"),
    Definition::new("right_shift(a, b)", "_exactly(floor((a ^ 0) / exp2(b)))"),
    Definition::new(
        "floor_divide(a, b)",
        "floor(a / b) if (_class(a) == 2) | (_class(b) == 2) else _exactly(floor(a / b))",
    ),
    Definition::new("remainder(a, b)", "a - b * (a // b)"),
    Definition::native(
        "_class(x)",
        |builder, given| Ok((builder.class(&given["x"]) as i64).into()),
    ),
    Definition::native("_require(holds, message=\"\", key=None)", |_, given| {
        let error = Error::new(given["message"].text()?);
        if given["holds"].is_true()? {
            Ok(Value::None)
        } else {
            Err(given["key"].text().into_iter().fold(error, Error::at))
        }
    }),
    Definition::native("_any(x)", |builder, given| {
        Ok(builder.known(&given["x"])?.to_f64().contains(&1.0).into())
    }),
    // Moves.
    Definition::native("reshape(x, shape)", reshape),
    Definition::native("broadcast_to(x, shape)", |builder, given| {
        let shape: Vec<usize> =
            given["shape"].items().iter().map(Value::size).collect::<Result<_>>()?;
        builder.broadcast(&given["x"], &shape)
    }),
    Definition::new("full(shape, value)", "broadcast_to(value, shape)"),
    Definition::native("arange(count)", |builder, given| {
        let count = given["count"].size()?;
        crate::tensor::memory::require(8.0 * count as f64, "arange")?;
        builder.positions(0..count as i64)
    }),
    Definition::native("transpose(x, axes=None)", transpose),
    Definition::native("swapaxes(x, a, b)", |builder, given| {
        let mut order: Vec<usize> = (0..builder.shape(&given["x"])?.len()).collect();
        order
            .swap(builder.axis(&given["x"], &given["a"])?, builder.axis(&given["x"], &given["b"])?);
        builder.permute(&given["x"], &order)
    }),
    Definition::new(
        "expand_dims(x, axis)",
        "at = axis % (x.ndim + 1); reshape(x, x.shape[:at] + (1,) + x.shape[at:])",
    ),
    Definition::native("concat(parts, axis=0)", |builder, given| {
        let parts: Vec<&Value> = given["parts"].items().iter().collect();
        let first = parts.first().ok_or_else(|| error!("there is nothing to join"))?;
        builder.concat(&parts, builder.axis(first, &given["axis"])?)
    }),
    Definition::native("stack(parts, axis=0)", |builder, given| {
        let expanded =
            |part: &Value| builder.call("expand_dims", &[part.clone(), given["axis"].clone()]);
        let parts = given["parts"].items().iter().map(expanded).collect::<Result<_>>()?;
        builder.call("concat", &[Value::List(parts), given["axis"].clone()])
    }),
    Definition::native("pad(x, widths, value=0)", pad),
    Definition::native("flip(x, axis=None)", |builder, given| {
        let reversed = |is: bool| Value::Slice([None, None, is.then_some(-1)]);
        let subscripts: Vec<Value> =
            builder.axes(&given["x"], &given["axis"])?.into_iter().map(reversed).collect();
        builder.subscript(&given["x"], &subscripts)
    }),
    Definition::new(
        "repeat(x, count, axis)",
        "x if count == 1 else take(x, arange(x.shape[axis] * count) // count, axis)",
    ),
    Definition::native("take(x, index, axis=0)", |builder, given| {
        builder.take(&given["x"], &given["index"], builder.axis(&given["x"], &given["axis"])?)
    }),
    Definition::native("take_along_axis(x, index, axis=-1)", |builder, given| {
        builder.gather(&given["x"], &given["index"], builder.axis(&given["x"], &given["axis"])?)
    }),
    Definition::native("windows(x, axis, size, step=1, dilation=1)", |builder, given| {
        let sizes = [given["size"].size()?, given["step"].size()?, given["dilation"].size()?];
        builder.windows(&given["x"], builder.axis(&given["x"], &given["axis"])?, sizes)
    }),
    Definition::new(
        "tril(x, k=0)",
        "where(arange(x.shape[-1]) <= arange(x.shape[-2])[:, None] + k, x, False)",
    ),
    Definition::new(
        "triu(x, k=0)",
        "where(arange(x.shape[-1]) >= arange(x.shape[-2])[:, None] + k, x, False)",
    ),
    // Reductions. Those for definitions keep the axes.
    Definition::native("_count(x, axis)", |builder, given| {
        let (shape, axes) =
            (builder.shape(&given["x"])?, builder.axes(&given["x"], &given["axis"])?);
        Ok(shape
            .iter()
            .zip(axes)
            .filter(|axis| axis.1)
            .map(|axis| *axis.0 as i64)
            .product::<i64>()
            .into())
    }),
    Definition::native("_sum(x, axis, over=None)", |builder, given| {
        let (x, divisor) = (&given["x"], given["over"].given().map(Value::number).transpose()?);
        let class = if divisor.is_some() {
            NumberClass::Real
        } else {
            builder.class(x).max(NumberClass::Integer)
        };
        builder.reduce(
            Primitive::Sum(builder.axes(x, &given["axis"])?, divisor.unwrap_or(1.0)),
            x,
            class,
        )
    })
    .or(&[Alternative::mistake(
        "length = x.shape[_one(axis, x)]; kept = (length - 1) // n * n; lost = length - kept
        _require(kept > 0); _sum(_first(x, _one(axis, x), kept), axis, over)",
        "the last {lost} of {length} terms are left out of the sum",
        DROPPED,
    )
    .over(TILES)]),
    Definition::native("_first(x, axis, count)", |builder, given| {
        builder.slice(&given["x"], given["axis"].size()?, [0, 1], given["count"].size()?)
    }),
    Definition::native("_one(axis, x)", |builder, given| {
        let axes = builder.axes(&given["x"], &given["axis"])?;
        Ok(axes
            .iter()
            .rposition(|&is| is)
            .ok_or_else(|| error!("there is no axis"))?
            .try_into()
            .unwrap_or(0i64)
            .into())
    }),
    Definition::native("_max(x, axis)", |builder, given| {
        if builder.call("_count", &[given["x"].clone(), given["axis"].clone()])?.size()? == 0 {
            bail!("an empty axis has no largest or smallest element");
        }
        builder.reduce(
            Primitive::Greatest(builder.axes(&given["x"], &given["axis"])?),
            &given["x"],
            builder.class(&given["x"]),
        )
    }),
    Definition::native("_reduced(x, axis, keepdims)", |builder, given| {
        let (shape, axes) =
            (builder.shape(&given["x"])?, builder.axes(&given["x"], &given["axis"])?);
        let keeps = given["keepdims"].is_true()?;
        let kept = shape.into_iter().zip(axes).filter(|axis| keeps || !axis.1).map(|axis| axis.0);
        builder.reshape(&given["x"], &kept.collect::<Vec<_>>())
    }),
    Definition::native("_rows(x, axis)", |builder, given| {
        let (x, axes) = (&given["x"], builder.axes(&given["x"], &given["axis"])?);
        let length = builder.call("_count", &[x.clone(), given["axis"].clone()])?;
        let x = builder.permute(x, &super::sums::marked_last(&axes))?;
        builder.call("reshape", &[x, Value::List(vec![(-1i64).into(), length])])
    }),
    Definition::new("sum(x, axis=None, keepdims=False)", "_reduced(_sum(x, axis), axis, keepdims)"),
    Definition::new(
        "mean(x, axis=None, keepdims=False)",
        "_reduced(_sum(x, axis, _count(x, axis)), axis, keepdims)",
    ),
    Definition::new("max(x, axis=None, keepdims=False)", "_reduced(_max(x, axis), axis, keepdims)"),
    Definition::new("min(x, axis=None, keepdims=False)", "-max(-x, axis, keepdims)"),
    Definition::new("any(x, axis=None, keepdims=False)", "sum(x != 0, axis, keepdims) > 0"),
    Definition::new("all(x, axis=None, keepdims=False)", "~any(x == 0, axis, keepdims)"),
    Definition::native("argsort(x, axis=-1, descending=False)", argsort),
    Definition::new(
        "sort(x, axis=-1, descending=False)",
        "take_along_axis(x, argsort(x, axis, descending), axis)",
    ),
    Definition::new(
        "topk(x, k, axis=-1, largest=True)",
        "take(sort(x, axis, largest), arange(k), axis)",
    ),
    Definition::new(
        "argmax(x, axis=None, keepdims=False)",
        "reshape(argsort(_rows(x, axis), 1, True)[:, 0], max(x, axis, keepdims).shape)",
    ),
    Definition::new("argmin(x, axis=None, keepdims=False)", "argmax(-x, axis, keepdims)"),
    Definition::native("_scan(x, axis, kind=0)", |builder, given| {
        let (x, kind) = (
            &given["x"],
            [ScanOrder::Ordered, ScanOrder::BrentKung, ScanOrder::Sklansky, ScanOrder::Welford]
                [given["kind"].size()?],
        );
        let scan = Primitive::Scan(builder.axis(x, &given["axis"])?, kind);
        builder.push(scan, &[x], builder.shape(x)?, builder.class(x).max(NumberClass::Integer))
    }),
    Definition::native("_scatter(x, index, src, axis)", scatter),
    // Products.
    Definition::native("_product(a, b, masks=False)", |builder, given| {
        builder.product(&given["a"], &given["b"], given["masks"].is_true()?)
    }),
    Definition::new(
        "matmul(a, b, c=None, alpha=1, beta=1, transpose_a=False, transpose_b=False)",
        "left = a[None] if a.ndim == 1 else a.mT if transpose_a else a
        right = b[:, None] if b.ndim == 1 else b.mT if transpose_b else b
        whole = _product(left, right)
        kept = whole.shape[:-2] + (() if a.ndim == 1 else whole.shape[-2:-1])
        product = reshape(whole, kept + (() if b.ndim == 1 else whole.shape[-1:]))
        scaled = product if alpha == 1 else alpha * product
        scaled if (c == None) | (beta == 0) else scaled + (c if beta == 1 else beta * c)",
    )
    .or(&[Alternative::mistake(
        "_require((b.ndim > 1) & ~transpose_a); length = a.shape[-1]
        kept = (length - 1) // n * n; lost = length - kept; _require(kept > 0)
        matmul(a[..., :kept], (b.mT if transpose_b else b)[..., :kept, :], c, alpha, beta)",
        "the last {lost} of {length} terms are left out of the product",
        DROPPED,
    )
    .over(TILES)]),
    Definition::new(
        "dot(a, b)",
        "_require((a.ndim == 1) & (b.ndim == 1), 'dot takes two vectors'); a @ b",
    ),
    Definition::native("einsum(equation, a, b=None, c=None, d=None)", super::einsum::einsum),
];

fn map(builder: &mut Builder, function: Function, given: &Arguments) -> Result<Value> {
    builder.map(function, &given.0.iter().map(|(_, value)| value).collect::<Vec<_>>())
}

fn bitwise(builder: &mut Builder, function: Function, given: &Arguments) -> Result<Value> {
    if given.0.iter().any(|(_, x)| builder.class(x) == NumberClass::Real) {
        let error = error!("bitwise operators take integers and booleans");
        return Err(
            error.help("put comparisons in brackets, as in (a < b) & (c < d); a power is **")
        );
    }
    map(builder, function, given)
}

/// Small whole powers are products, so that they are exact where they can be.
fn power(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    const LARGEST: f64 = 64.0;
    let (a, b) = (&given["a"], &given["b"]);
    let is_small = |x: &f64| x.abs() <= LARGEST && x.fract() == 0.0 && *x != 0.0 || x.abs() == 0.5;
    // Libraries raise a complex number to any other power by way of its logarithm.
    let is_small = |x: &f64| is_small(x) && (!a.is_complex() || x.abs() <= 2.0);
    let Some(exponent) = b.number().ok().filter(is_small) else {
        return builder.call("_power", &[a.clone(), b.clone()]);
    };
    let (whole, mut value) = (exponent.abs() as u32, a.clone());
    if whole == 0 {
        value = builder.call("sqrt", &[value])?;
    }
    for bit in (0..whole.checked_ilog2().unwrap_or(0)).rev() {
        value = builder.call("mul", &[value.clone(), value])?;
        if whole >> bit & 1 == 1 {
            value = builder.call("mul", &[value, a.clone()])?;
        }
    }
    if exponent < 0.0 { builder.call("div", &[1.0.into(), value]) } else { Ok(value) }
}

fn reshape(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let (len, wanted) =
        (builder.shape(&given["x"])?.iter().product::<usize>(), given["shape"].integers()?);
    let known = wanted
        .iter()
        .filter(|&&length| length > 0)
        .fold(1usize, |all, &length| all.saturating_mul(length as usize));
    if wanted.iter().any(|&length| length < -1)
        || wanted.iter().filter(|&&length| length == -1).count() > 1
    {
        bail!("{} is not a shape", given["shape"]);
    }
    let shape: Vec<usize> =
        wanted.iter().map(|&length| usize::try_from(length).unwrap_or(len / known)).collect();
    builder.reshape(&given["x"], &shape)
}

fn transpose(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let (x, rank) = (&given["x"], builder.shape(&given["x"])?.len());
    if builder.axes(x, &given["axes"])?.contains(&false) {
        return Err(
            error!("the order must name all {rank} axes").help("swapaxes(x, a, b) swaps two")
        );
    }
    let order = match given["axes"].given() {
        Some(axes) => {
            axes.items().iter().map(|axis| builder.axis(x, axis)).collect::<Result<_>>()?
        }
        None => (0..rank).rev().collect::<Vec<_>>(),
    };
    builder.permute(x, &order)
}

/// As in NumPy: one width for every side, one pair for every axis, or a pair for each.
fn pad(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let (rank, widths) = (builder.shape(&given["x"])?.len(), &given["widths"]);
    let is_nested = matches!(widths.items(), [Value::List(_), ..]);
    let pairs = if is_nested { widths.items() } else { std::slice::from_ref(widths) };
    (0..rank).try_fold(given["x"].clone(), |x, axis| {
        match pairs[axis % pairs.len()].integers()?[..] {
            [before, after] | [before @ after] if [1, rank].contains(&pairs.len()) => {
                builder.pad(&x, axis, [before, after], &given["value"])
            }
            _ => {
                Err(error!("the widths must be a pair, before and after, for each of {rank} axes"))
            }
        }
    })
}

/// The order is that of the exact values, with NaN as the largest and the first of equals first.
fn argsort(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let (axis, x) = (builder.axis(&given["x"], &given["axis"])?, builder.known(&given["x"])?);
    let (axes, is_descending) = (only(axis, x.shape().len()), given["descending"].is_true()?);
    let key = |x: f64| if x.is_nan() { f64::NAN } else { x + 0.0 };
    let of_line = |line: &[f64]| {
        let mut order: Vec<i64> = (0..line.len() as i64).collect();
        order.sort_by(|&a, &b| {
            let [a, b] =
                if is_descending { [b, a] } else { [a, b] }.map(|at| key(line[at as usize]));
            a.total_cmp(&b)
        });
        order
    };
    let order: Vec<i64> =
        rows(&x, &axes).to_f64().chunks(x.shape()[axis].max(1)).flat_map(of_line).collect();
    builder.given(&unrows(
        &Tensor::from_stored(&[order.len()], Dtype::INDEX, order),
        &axes,
        x.shape(),
    ))
}

/// A vector as the index stands for whole slices, as in `index_add`.
fn scatter(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let axis = builder.axis(&given["x"], &given["axis"])?;
    let [x, index, src] = [
        builder.shape(&given["x"])?,
        builder.shape(&given["index"])?,
        builder.shape(&given["src"])?,
    ];
    let is_vector =
        index.len() == 1 && src.len() == x.len() && x.len() > 1 && index[0] == src[axis];
    let covered = if is_vector { &src } else { &index };
    let fits = |at: usize| covered[at] <= src[at] && (at == axis || covered[at] <= x[at]);
    if src.len() != x.len() || covered.len() != x.len() || !(0..x.len()).all(fits) {
        let [x, index, src] = [&x, &index, &src].map(|shape| shape_text(shape));
        let error = error!("shape mismatch: x is {x}, index is {index} and src is {src}");
        let help = "all three need the same number of axes, and index must fit within src and, off the axis, within x";
        return Err(error.help(help).at("index").at("inputs"));
    }
    let along: Vec<usize> = (0..x.len()).map(|at| if at == axis { index[0] } else { 1 }).collect();
    let positions = builder.index(&given["index"], axis, 0, x[axis])?;
    let positions =
        if is_vector { positions.reshaped(&along).broadcast_to(&src) } else { positions };
    // Off the axis, both are brought to the shape of x, with positions that add nothing.
    let (mut positions, mut terms) = (builder.given(&positions)?, given["src"].clone());
    for at in 0..x.len() {
        let ends = [0, if at == axis { 0 } else { (x[at] - covered[at]) as i64 }];
        terms = builder.slice(&terms, at, [0, 1], covered[at])?;
        terms = builder.pad(
            &terms,
            at,
            ends,
            &Value::Number(Wide::of(0.0), NumberClass::Integer, None),
        )?;
        positions = builder.pad(&positions, at, ends, &(-1i64).into())?;
    }
    let (primitive, class) =
        (Primitive::Scatter(axis, builder.known(&positions)?), builder.class(&given["x"]));
    builder.push(primitive, &[&given["x"], &terms], x, class.max(builder.class(&terms)))
}

/// Rounds to a format, or to an integer type, which saturates as the formats without infinity do.
fn cast(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let (x, to) = (&given["x"], given["to"].text()?.parse()?);
    let least = match to {
        Dtype::Float(format) => return builder.map(Function::Cast(format), &[x]),
        Dtype::Int(1) | Dtype::Int4 => -1i64 << (to.bits() - 1),
        Dtype::Uint(1) | Dtype::Uint4 => 0,
        _ => bail!("cast rounds to a format or to integers of 4 or 8 bits, and not to {to}"),
    };
    builder.call("_whole", &[x.clone(), least.into(), (least + (1 << to.bits()) - 1).into()])
}

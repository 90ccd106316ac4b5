//! Operations along rows: statistics, scans, softmax, norms and losses.

use crate::error::Result;
use crate::expression::Meaning::{Conditioned, Convention, Formula, Undefined};
use crate::expression::{Alternative, Arguments, Body, Builder, Definition, Value};
use crate::tensor::shape_text;

/// The same function along another axis.
macro_rules! other_axis {
    ($function:literal) => {
        Alternative::mistake(
            concat!("_require((n < x.ndim) & (n != axis % x.ndim)); ", $function, "(x, n)"),
            "it is taken along axis {n}",
            "check the axis, or if that one is meant, declare it with --axis {n}.",
        )
        .over(&[0, 1, 2, 3, 4])
    };
}

const WEIGHT_LESS_ONE: &str = "some models store the weight less 1; if this one does, add 1 to the weight that is given here.";
const UNBIASED: &str =
    "normalisation divides by n: pass correction=0 or unbiased=False to torch.var.";
const EPS_OUTSIDE: &str = "divide by sqrt(variance + eps).";
const LOADED: &str = "check that it is loaded and used.";
const MASKED: &str = "leave fully masked rows out of comparisons.";

pub const ALL: &[Definition] = &[
    // The mean, and the squared deviations over a divisor.
    Definition::new(
        "_moments(x, axis, over)",
        "mean = _sum(x, axis, _count(x, axis)); deviations = x - mean
        variance = _sum(deviations * deviations, axis, over); (mean, variance)",
    )
    .called("two-pass")
    .or(&[
        Alternative::new(
            Formula("welford"),
            "lines = _rows(x, axis); means = _wide(_scan(lines, 1, 3)); shape = _sum(x, axis).shape
            before = pad(means[:, :-1], ((0, 0), (1, 0)))
            squares = _wide(_sum((lines - before) * (lines - means), 1))
            (reshape(_keep(means[:, -1]), shape), reshape(_sum(squares, 1, over), shape))",
            "Welford's running mean and variance",
            "subtract the mean in a pass of its own, or compute in a wider format.",
        ),
        Alternative::new(
            Formula("one-pass"),
            "count = _count(x, axis); mean = _sum(x, axis, count)
            (mean, (_sum(x * x, axis, count) - mean * mean) * (count / over))",
            "a one-pass variance, mean(x^2) - mean(x)^2, which cancels when the mean is large",
            "subtract the mean before squaring, or use Welford's formula: use_fast_variance=False \
             in Flax, algorithm=\"stable\" in jax.nn.standardize.",
        ),
    ]),
    Definition::new(
        "var(x, axis=None, keepdims=False, correction=1)",
        "_require(abs(correction) < inf, 'the correction must be finite', 'correction')
        _reduced(_moments(x, axis, maximum(_count(x, axis) - correction, 0))[1], axis, keepdims)",
    )
    .or(&[
        Alternative::mistake(
            "_require(n != correction); var(x, axis, keepdims, n)",
            "the variance is divided by n-{n}, not n-{correction}",
            "PyTorch divides by n-1 and NumPy and JAX by n. Set `correction` or `ddof` to \
             {correction}, or declare the other with --correction {n}.",
        )
        .over(&[0, 1]),
        Alternative::mistake(
            "sqrt(var(x, axis, keepdims, correction))",
            "it is the standard deviation",
            "square it, or judge it as `std`.",
        ),
    ]),
    Definition::new("std(x, axis=None, keepdims=False, correction=1)", "sqrt(var(x, axis, keepdims, correction))").or(&[
        Alternative::mistake(
            "var(x, axis, keepdims, correction)",
            "the square root is missing",
            "take the square root, or judge it as `var`.",
        ),
    ]),
    Definition::new(
        "norm(x, axis=None, keepdims=False, ord=2)",
        "sqrt(sum(x * x, axis, keepdims)) if ord == 2 else (sum(abs(x), axis, keepdims) if ord == 1 else (
        max(abs(x), axis, keepdims) if ord == inf else min(abs(x), axis, keepdims) if ord == -inf else
        1.0 * sum(x != 0, axis, keepdims) if ord == 0 else sum(abs(x) ** ord, axis, keepdims) ** (1 / ord)))",
    ),
    Definition::new("cumsum(x, axis=-1)", "_scan(x, axis)").called("running").or(&[
        Alternative::schedule("brent-kung", Body::Text("_scan(x, axis, 1)")),
        Alternative::schedule("sklansky", Body::Text("_scan(x, axis, 2)")),
        Alternative::mistake(
            "cumsum(x, axis) - x",
            "the scan is exclusive: each sum stops before its own element",
            "use an inclusive scan.",
        ),
        other_axis!("cumsum"),
    ]),
    Definition::new("scatter_add(x, index, src, axis=0)", "_scatter(x, index, src, axis)").or(&[
        Alternative::mistake(
            "scatter_add(x, index, where(_is_last(x, index, src, axis), src, 0), axis)",
            "of the terms that share an index, only the last is added",
            "x[index] += src does not accumulate: use scatter_add, index_add or np.add.at, or \
             atomics in a kernel.",
        ),
        Alternative::mistake(
            "scatter_add(x, index, where(_is_last(x, index, src, axis), 0, src), axis)",
            "the last term of each sum is dropped",
            "check the bounds of each segment.",
        ),
        Alternative::mistake(
            "scatter_add(0 * x, index, src, axis)",
            "the sums do not start from x",
            "add into x, or pass zeros as x.",
        ),
    ]),
    Definition::native("_is_last(x, index, src, axis)", is_last),
    // The logits less a shift, their exponentials, the sum of those, and the shift.
    Definition::new(
        "_partition(x, axis)",
        "shift = _arbitrary(_max(x, axis)); gaps = x - shift; exponentials = exp(gaps)
        total = _sum(exponentials, axis); (gaps, exponentials, total, shift)",
    )
    .called("max-subtracted")
    .or(&[
        Alternative::new(
            Formula("naive"),
            "exponentials = exp(x); (x, exponentials, _sum(exponentials, axis), 0)",
            "the maximum is not subtracted before exp, which overflows or underflows",
            "subtract each row's maximum first.",
        ),
        Alternative::schedule("online", Body::Native(online)),
        Alternative::new(
            Undefined,
            "hidden = (_max(x, axis) < -60000) & (_max(x, axis) > -inf); _require(_any(hidden))
            _partition(where(hidden, nan, x), axis)",
            "rows that a mask hides entirely have no meaningful value",
            MASKED,
        ),
    ]),
    // Takes in one tile, given the greatest logit and the total so far. A row that has only -inf so
    // far must not subtract that.
    Definition::new(
        "_online(x, axis, before)",
        "top = _max(x, axis) if before == None else maximum(_max(x, axis), before[0])
        shift = where(top == -inf, 0, top); weights = _wide(exp(x - shift))
        factor = None if before == None else _wide(exp(before[0] - shift))
        total = _wide(_sum(weights, axis) if before == None else before[1] * factor + _sum(weights, axis))
        (top, total, weights, factor)",
    ),
    Definition::new("softmax(x, axis=-1)", "parts = _partition(x, axis); parts[1] / parts[2]").or(&[
        Alternative::new(
            Convention,
            "where(_max(x, axis) == -inf, 0, softmax(x, axis))",
            "a row that is all -inf gives no probability, instead of NaN",
            MASKED,
        ),
        Alternative::new(
            Formula("logsumexp"),
            "exp(x - logsumexp(x, axis, True))",
            "exp(x - logsumexp(x)), which rounds the logarithm at the size of the logits",
            "subtract each row's maximum first.",
        ),
        Alternative::mistake("log_softmax(x, axis)", "it is the logarithm of softmax", "judge it as `log_softmax`."),
        Alternative::mistake(
            "softmax(x * log(2), axis)",
            "exp2 is taken without the factor log2(e)",
            "multiply the logits by log2(e) first.",
        ),
        other_axis!("softmax"),
    ]),
    Definition::new("log_softmax(x, axis=-1)", "parts = _partition(x, axis); parts[0] - log(parts[2])").or(&[
        Alternative::new(
            Conditioned,
            "gaps = _partition(x, axis)[0]; is_top = _arbitrary(gaps) == 0
            gaps - _log1p(_sum(where(is_top, _expm1(gaps), exp(gaps)), axis) + (_sum(is_top, axis) - 1))",
            "",
            "",
        ),
        Alternative::new(
            Convention,
            "where(_max(x, axis) == -inf, -inf, log_softmax(x, axis))",
            "a row that is all -inf gives no probability, instead of NaN",
            MASKED,
        ),
        Alternative::new(
            Formula("logsumexp"),
            "x - logsumexp(x, axis, True)",
            "x - logsumexp(x), which rounds the logarithm at the size of the logits",
            "subtract each row's maximum first, and then the logarithm of the sum.",
        ),
        Alternative::new(
            Formula("log"),
            "log(softmax(x, axis))",
            "it is the logarithm of probabilities that underflow",
            "use log_softmax itself, not the log of softmax.",
        ),
        Alternative::mistake(
            "softmax(x, axis)",
            "the logarithm is missing",
            "take the logarithm, or judge it as `softmax`.",
        ),
        other_axis!("log_softmax"),
    ]),
    Definition::new(
        "logsumexp(x, axis=None, keepdims=False)",
        "parts = _partition(x, axis); top = _arbitrary(_max(x, axis))
        _reduced(where(isinf(top), top, parts[3] + log(parts[2])), axis, keepdims)",
    ),
    Definition::new(
        "cross_entropy(x, target, reduction='mean', ignore_index=-100)",
        "known = (reduction == 'mean') | (reduction == 'sum') | (reduction == 'none')
        _require(known, 'the reduction is mean, sum or none', 'reduction')
        axis = 1 if x.ndim > 1 else 0; logs = log_softmax(x, axis); is_soft = target.ndim == x.ndim
        counted = None if is_soft else expand_dims(target != ignore_index, axis)
        terms = target * logs if is_soft else where(counted, take_along_axis(logs, where(counted, expand_dims(target, axis), 0), axis), 0)
        losses = -sum(terms, axis)
        losses if reduction == 'none' else (sum(losses) if reduction == 'sum' else (
        mean(losses) if is_soft else sum(losses) / sum(counted)))",
    )
    .or(&[Alternative::mistake(
        "_require(reduction == 'mean'); mean(cross_entropy(x, target, 'none', ignore_index))",
        "the mean counts the ignored targets too",
        "divide by the number of targets that are not ignored.",
    )]),
    Definition::native("_normalised_axes(x, axis, weight, bias, eps)", normalised_axes),
    Definition::new(
        "_affine(x, weight, bias)",
        "weighted = x if weight == None else x * weight; weighted if bias == None else weighted + bias",
    ),
    Definition::new(
        "_standardised(x, axis, eps)",
        "moments = _moments(x, axis, _count(x, axis)); deviation = sqrt(moments[1] + eps)
        normalised = (x - moments[0]) / deviation",
    )
    .or(&[
        Alternative::new(
            Conditioned,
            "near = x if x.size == 0 else x - _arbitrary(_max(x, axis))
            moments = _moments(near, axis, _count(x, axis)); (near - moments[0]) / sqrt(moments[1] + eps)",
            "",
            "",
        ),
        Alternative::mistake(
            "moments = _moments(x, axis, _count(x, axis) - 1); (x - moments[0]) / sqrt(moments[1] + eps)",
            "the variance is divided by n-1, not n",
            UNBIASED,
        ),
        Alternative::mistake(
            "moments = _moments(x, axis, _count(x, axis) - n); (x - moments[0]) / (sqrt(moments[1]) + eps)",
            "epsilon is added outside the square root",
            EPS_OUTSIDE,
        )
        .over(&[0, 1]),
        Alternative::mistake(
            "_rms_scaled(x, axis, eps)",
            "the mean is not subtracted",
            "subtract the mean, or judge it as `rms_norm`.",
        ),
    ]),
    Definition::new(
        "_rms_scaled(x, axis, eps)",
        "root = sqrt(_sum(x * x, axis, _count(x, axis)) + eps); normalised = x / root",
    )
    .called("plain")
    .or(&[
        Alternative::mistake(
            "x / sqrt(_sum(x * x, axis, _count(x, axis) - 1) + eps)",
            "the variance is divided by n-1, not n",
            UNBIASED,
        ),
        Alternative::mistake(
            "x / (sqrt(_sum(x * x, axis, _count(x, axis))) + eps)",
            "epsilon is added outside the square root",
            EPS_OUTSIDE,
        ),
        Alternative::mistake(
            "_standardised(x, axis, eps)",
            "the mean is subtracted",
            "leave the mean in, or judge it as `layer_norm`.",
        ),
    ]),
    Definition::new(
        "layer_norm(x, weight=None, bias=None, eps=1e-5, axis=None)",
        "normalised = _standardised(x, _normalised_axes(x, axis, weight, bias, eps), eps)
        _weighted(normalised, weight, bias)",
    ),
    Definition::new(
        "rms_norm(x, weight=None, eps=None, axis=None)",
        "eps = _epsilon() if eps == None else eps
        normalised = _rms_scaled(x, _normalised_axes(x, axis, weight, None, eps), eps)
        _weighted(normalised, weight, None)",
    ),
    Definition::native("_epsilon()", |builder, _| Ok(builder.declared().accumulator().epsilon().into())),
    Definition::new("_weighted(x, weight, bias)", "_affine(x, weight, bias)").or(&[
        Alternative::mistake("_require(weight != None); _affine(x, None, bias)", "the weight is not applied", LOADED),
        Alternative::mistake("_require(bias != None); _affine(x, weight, None)", "the bias is not applied", LOADED),
        Alternative::mistake("_affine(x, 1 + weight, bias)", "it is scaled by 1 + weight", WEIGHT_LESS_ONE),
    ]),
    // A vector with an element for each channel, ready to broadcast over a tensor of this rank.
    Definition::new(
        "_channels(x, rank)",
        "None if x == None else reshape(x, (-1, 1, 1, 1, 1, 1, 1)[:rank - 1])",
    ),
    Definition::new(
        "group_norm(x, weight=None, bias=None, groups=1, eps=1e-5)",
        "_require((groups > 0) & (x.shape[1] % groups == 0), 'the groups must divide the channels', 'groups')
        normalised = reshape(_standardised(reshape(x, (x.shape[0], groups, -1)), 2, eps), x.shape)
        _weighted(normalised, _channels(weight, x.ndim), _channels(bias, x.ndim))",
    ),
    Definition::new(
        "batch_norm(x, weight=None, bias=None, mean=None, var=None, eps=1e-5)",
        "_require((mean == None) == (var == None), 'give both the mean and the variance, or neither')
        normalised = _standardised(x, (0,) + (2, 3, 4, 5, 6, 7)[:x.ndim - 2], eps) if mean == None else (
        (x - _channels(mean, x.ndim)) / sqrt(_channels(var, x.ndim) + eps))
        _weighted(normalised, _channels(weight, x.ndim), _channels(bias, x.ndim))",
    )
    .or(&[Alternative::mistake(
        "_require(mean != None); batch_norm(x, weight, bias, None, None, eps)",
        "the batch's own statistics are used, not the running ones",
        "put the model in evaluation mode.",
    )]),
    Definition::new("linear(x, weight, bias=None)", "matmul(x, weight, bias, transpose_b=True)"),
];

/// Folds `step` over the tiles of `x` along an axis, after `_online` has taken each in. It gives the
/// last state of `_online`.
pub fn over_tiles(
    builder: &mut Builder,
    x: &Value,
    axis: usize,
    mut step: impl FnMut(&mut Builder, [usize; 2], &Value) -> Result<()>,
) -> Result<Value> {
    let (length, tile, mut state) = (builder.shape(x)?[axis], builder.tile(), Value::None);
    for start in (0..length).step_by(tile) {
        let count = tile.min(length - start);
        let part = builder.slice(x, axis, [start as i64, 1], count)?;
        state = builder.call("_online", &[part, (axis as i64).into(), state])?;
        step(builder, [start, count], &state)?;
    }
    state.given().cloned().ok_or_else(|| crate::error!("an empty axis has no tiles"))
}

/// `_partition`, with the sum and the shift found in one pass.
fn online(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let x = &given["x"];
    let axis = builder.axis(x, &given["axis"])?;
    let state = over_tiles(builder, x, axis, |_, _, _| Ok(()))?;
    let (top, total) = (&state.items()[0], builder.call("_keep", &state.items()[1..2])?);
    let gaps = builder.call("sub", &[x.clone(), top.clone()])?;
    let weights = builder.call("exp", std::slice::from_ref(&gaps))?;
    Ok(Value::List(vec![gaps, weights, total, top.clone()]))
}

/// The last axes: those from `axis` on, or as many as the weight has, or one.
fn normalised_axes(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    if !(0.0..f64::INFINITY).contains(&given["eps"].number()?) {
        return Err(crate::error!("epsilon must be finite and not negative").at("eps"));
    }
    let shape = builder.shape(&given["x"])?;
    let present = ["weight", "bias"].into_iter().filter(|name| given[name].given().is_some());
    let affine: Vec<_> =
        present.map(|name| Ok((name, builder.shape(&given[name])?))).collect::<Result<_>>()?;
    let own = affine.first().map_or(1, |(_, own)| own.len().clamp(1, shape.len().max(1)));
    let first =
        builder.axis(&given["x"], given["axis"].given().unwrap_or(&(-(own as i64)).into()))?;
    if let Some((name, own)) = affine.iter().find(|(_, own)| *own != shape[first..]) {
        let error = crate::error!(
            "shape mismatch: x is {} and {name} is {}",
            shape_text(&shape),
            shape_text(own)
        );
        let help = format!(
            "it must have the shape of the normalised axes, {}",
            shape_text(&shape[first..])
        );
        return Err(error.help(help).at(*name).at("inputs"));
    }
    Ok((first..shape.len()).collect::<Vec<_>>()[..].into())
}

/// For each element of `src`, whether no later one is added to the same place.
fn is_last(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let (axis, shape) = (builder.axis(&given["x"], &given["axis"])?, builder.shape(&given["src"])?);
    let index = builder.known(&given["index"])?;
    let along: Vec<usize> =
        (0..shape.len()).map(|at| if at == axis { index.len() } else { 1 }).collect();
    let index = if index.shape().len() == 1 { index.reshaped(&along) } else { index };
    let (length, inner) =
        (index.shape()[axis], index.shape()[axis + 1..].iter().product::<usize>());
    let (positions, mut seen) = (index.to_f64(), std::collections::HashSet::new());
    let mut marks = vec![0u8; positions.len()];
    for (at, mark) in marks.iter_mut().enumerate().rev() {
        *mark = seen.insert((at / inner / length, positions[at] as usize, at % inner)).into();
    }
    builder.given(&crate::Tensor::from_stored(index.shape(), crate::Dtype::Bool, marks))
}

//! Quantising, and products of quantised factors. docs/quantisation.md describes both.
//!
//! A quantiser's steps are `_exactly`, so that no model supposes them stored in 16 bits, which could
//! excuse any code. `_inexact` marks where a real one works in f32, and may break a tie either way.

use crate::error::Result;
use crate::expression::{Alternative, Arguments, Builder, Definition, Meaning, Value};
use crate::files::unpacked_along;
use crate::op::scheme::{Code, Granularity, Scheme};
use crate::tensor::{Dtype, shape_text};
use crate::{bail, error};

/// A mistake in one factor or both. `n % 3` picks among `names`, of which a later last one means
/// all, and `{at}` is a block's number. The factors that it spares keep `x` as it is.
macro_rules! in_factor {
    ($body:literal, $summary:literal, $next_step:expr) => {
        Alternative::mistake(
            concat!(
                "who = names[n % 3]; at = n // 3; (",
                $body,
                ") if (who == name) | (who == names[-1]) & (n % 3 > 0) else x"
            ),
            $summary,
            $next_step,
        )
        .over(&[0, 1, 2])
    };
}

/// Either factor in each of the first eight blocks.
const BLOCKS: &[i64] = &[0, 1, 3, 4, 6, 7, 9, 10, 12, 13, 15, 16, 18, 19, 21, 22];
const LAYOUT: &str = "check the strides and the layout that the kernel expects of its scales.";
const LOADING: &str = "check where the loop over k loads and applies each block's scale.";
const ZERO: &str =
    "check whether zero points are stored less one, as GPTQ's first format has them.";
const FNUZ: &str =
    "look for a factor of two in either factor's codes or scales, as between fn and fnuz.";
const OFFSET: &str = "add each block's offset to its codes after scaling them.";
const SIGN: &str = "check whether the codes are unpacked by a signed or an unsigned shift.";
const GLOBAL: &str = "multiply by each tensor's own scale once, in the epilogue.";

pub const ALL: &[Definition] = &[
    Definition::native("quantize(x, scheme, axis=-1, rule=None)", quantize),
    Definition::new("quantized_matmul(a, b, scheme)", "quantize(a, scheme) @ quantize(b, scheme, -2)"),
    Definition::new("_quantised(x, original)", "x").or(&[
        Alternative::new(Meaning::Unquantised, "original", "", ""),
        Alternative::mistake(
            "original",
            "the original values are used, and not the quantised ones",
            "check that the quantised kernel ran, and not a fallback.",
        ),
    ]),
    // Each of these takes blocks along `axes`, and gives their values.
    Definition::new(
        "_symmetric(x, axes, element, top, precision, rule, held)",
        "scale = _scale(_max(abs(x), axes), top, precision, rule, held)
        steps = _exactly(_in_steps(x, scale, _setting('code')) if (rule == 'max') | (rule == 'half') else x / scale)
        codes = _exactly(round(_within(steps, -top - 1, top)) + 0) if element == None else _saturated(steps, element, top)
        codes * scale",
    ),
    Definition::new(
        "_scale(largest, top, precision, rule, held)",
        "is_power = (rule != 'max') & (rule != 'half')
        _power_scale(largest, top, precision, rule) if is_power else _step(largest, top + 0.5 if rule == 'half' else top, held)",
    )
    .or(&[Alternative::mistake(
        "other = ('floor', 'rceil', 'ceil', 'even', 'max', 'half')[n]; _require(other != rule)
        _scale(largest, top, precision, other, held)",
        "the scales are chosen by the rule `{other}`, not `{rule}`",
        "quantise by one rule everywhere, or if this one is meant, add -{other} to the scheme.",
    )
    .over(&[0, 1, 2, 3, 4, 5])]),
    Definition::new(
        "_power_scale(largest, top, precision, rule)",
        "moved = _exactly(largest / top if rule == 'rceil' else largest / (1 - exp2(-precision - 1)) if rule == 'even' else largest)
        power = _exactly(log2(maximum(moved, exp2(-200))))
        whole = _exactly(ceil(power) if (rule == 'ceil') | (rule == 'rceil') else floor(power))
        exponent = _exactly(whole if rule == 'rceil' else whole - floor(log2(top)))
        cast(_exactly(exp2(_within(exponent, -127, 127)) + 0 * largest), 'f32')",
    ),
    Definition::new(
        "_asymmetric(x, axes, top, held)",
        "low = _exactly(-maximum(_max(-x, axes), 0)); high = _exactly(maximum(_max(x, axes), 0))
        span = _exactly(high - low if _setting('span format') == None else cast(high - low, _declared()))
        scale = _step(span, top, held)
        zero = _exactly(_within(round(_in_steps(-low, scale, None if _setting('code') == None else 'quotient')), 0, top))
        _exactly(_within(round(_in_steps(x, scale, _setting('code'))) + zero, 0, top) - zero) * scale",
    ),
    // The settings are those of a `Quantiser`. Without them, either side of a tie is allowed.
    Definition::new(
        "_step(span, steps, held)",
        "way = _setting('scale'); own = held if _setting('scale format') == None else _declared()
        _require((way != 'inverse') | (own == 'f32'))
        ratio = _exactly(_inexact(span / steps) if way == None else span * cast(1 / steps, 'f32') if way == 'product' else span / steps)
        least = _exactly(maximum(ratio, exp2(-24 if own == 'f16' else -126)))
        _exactly(1 / cast(1 / least, own)) if way == 'inverse' else cast(least, own)",
    ),
    Definition::new(
        "_in_steps(x, scale, way)",
        "own = 'f32' if _setting('code format') == None else _declared()
        _inexact(x / scale) if way == None else cast(x * cast(1 / scale, own) if way == 'product' else x / scale, own)",
    ),
    Definition::native("_declared()", |builder, _| Ok(Value::Text(builder.declared().name().into()))),
    Definition::native("_setting(name)", |builder, given| {
        Ok(builder.setting(given["name"].text()?).map_or(Value::None, |it| Value::Text(it.into())))
    }),
    Definition::new(
        "_nvfp4(x, axes, has_global)",
        "largest = _max(abs(x), axes)
        whole = cast(_exactly(maximum(_max(largest, None) / (6 * 448), exp2(-126))), 'f32') if has_global else 1
        own = cast(_exactly(_within(_inexact(largest / 6 / whole), exp2(-6), 448)), 'e4m3')
        codes = _saturated(_exactly(_inexact(x / (own * whole))), 'e2m1', 6)
        codes * own * whole if has_global else codes * own",
    ),
    // ggml multiplies by the f32 reciprocal of a scale that it then stores in f16.
    Definition::new(
        "_ggml_quotient(x, scale)",
        "_exactly(cast(x * where(scale == 0, 0, cast(1 / where(scale == 0, 1, scale), 'f32')), 'f32'))",
    ),
    Definition::new(
        "_q8_0(x, axes)",
        "scale = _exactly(cast(_max(abs(x), axes) / 127, 'f32')); quotient = _ggml_quotient(x, scale)
        size = _exactly(floor(_inexact(abs(quotient)) + 0.5))
        _exactly(where(x < 0, 0 - size, size)) * cast(scale, 'f16')",
    ),
    Definition::new(
        "_q4_0(x, axes)",
        "largest = _max(abs(x), axes); places = x.shape[-1] - arange(x.shape[-1])
        first = _max(_exactly(where(_arbitrary(abs(x)) == _arbitrary(largest), where(x < 0, 2 * places, 2 * places + 1), 0)), axes)
        scale = _exactly(where(first % 2 == 1, largest, -largest) / -8)
        codes = _exactly(minimum(floor(_inexact(cast(_ggml_quotient(x, scale) + 8.5, 'f32'))), 15) - 8)
        codes * cast(scale, 'f16')",
    ),
    // Within a product, each factor and its scales are rows along k. Scales that are the same all
    // along k come after the sum, since a kernel may round that first.
    Definition::new(
        "scaled_matmul(a, b, a_scale=None, b_scale=None, a_zero=None, b_zero=None, b_offset=None, \
         a_global=None, b_global=None, bias=None, a_original=None, b_original=None, \
         transpose_b=False, block=None, swizzled=False, nibbles=None)",
        "_require((a.ndim > 1) & (b.ndim > 1), 'a and b must be matrices, or stacks of them')
        of_b = ('b',) if b_offset == None else ('b', 'b and its offsets')
        names = of_b if a_scale == None else ('a',) if b_scale == None else ('a', 'b', 'a and b')
        packed = b if transpose_b else b.mT
        left = _unpacked(a, nibbles) if a.shape[-1] == packed.shape[-1] else a
        right = _unpacked(packed, nibbles)
        one = _factor(left, a_scale, a_zero, None, a_global, a_original, False, block, swizzled, 'a', names)
        other = _factor(right, b_scale, b_zero, b_offset, b_global, b_original, ~transpose_b, block, swizzled, 'b', names)
        A = one[0]; B = other[0]; pieces = other[3]; product = _summed(A, B, pieces)
        row_scale = one[1]; by_rows = product if row_scale == None else product * row_scale
        column_scale = other[1]; both = by_rows if column_scale == None else by_rows * column_scale.mT
        scaled = _times(_times(both, one[2]), other[2])
        scaled if bias == None else scaled + bias",
    )
    .or(&[Alternative::mistake(
        "_require(~swizzled)
        one = None if b_scale == None else reshape(b_scale, (-1,))
        other = None if a_scale == None else reshape(a_scale, (-1,))
        rows = one if n == 0 else one * other if n == 1 else None
        columns = other if n == 0 else None if n == 1 else one * other
        what = ('those of rows go to columns, and those of columns to rows', 'those of columns go to rows', 'those of rows go to columns')[n]
        scaled_matmul(a, b, rows, columns, a_zero, b_zero, b_offset, a_global, b_global, bias, None, None, transpose_b, block, swizzled, nibbles)",
        "the scales are along the wrong axis: {what}",
        LAYOUT,
    )
    .over(&[0, 1, 2])]),
    Definition::new("_times(x, factor)", "x if factor == None else x * factor"),
    Definition::new("_summed(x, values, pieces)", "x @ values.mT").called("decoded").or(&[Alternative::new(
        Meaning::Formula("offsets-apart"),
        "codes = pieces[0]; zero = pieces[1]; scales = pieces[2]; offset = pieces[3]
        shift = offset if zero == None else -_times(zero, scales) if offset == None else offset - _times(zero, scales)
        x @ values.mT if shift == None else x @ _times(codes, scales).mT + x @ broadcast_to(shift, codes.shape).mT",
        "the codes of b and their zero points or offsets are summed apart, and cancel",
        "decode b before multiplying.",
    )]),
    // Its values, the scale of each row, the scale of them all, and what the values are made of.
    Definition::new(
        "_factor(x, scale, zero, offset, whole, original, turned, block, swizzled, name, names)",
        "_require(True if scale == None else _class(scale) == 2, 'scales must be floating point: read their bits with --stored-as')
        _require(True if whole == None else whole.size == 1, 'a global scale is one number')
        codes = x if scale == None else _integers(x, name, names) if _class(x) < 2 else _floats(x, name, names)
        point = None if zero == None else _spread(_grid(zero, x, turned, block, False, name), x, block)
        centred = codes if zero == None else _exactly(codes - _zeros(point, name, names))
        grid = None if scale == None else _scales(_grid(scale, x, turned, block, swizzled, name), name, names)
        scales = None if scale == None else _along(_spread(grid, x, block), x.shape[-1], name, names)
        is_late = False if scale == None else (scales.shape[-1] == 1) & (offset == None)
        scaled = centred if is_late else _times(centred, scales)
        shifts = None if offset == None else _scales(_grid(offset, x, turned, block, False, name), None, names)
        added = None if offset == None else _spread(_offsets(shifts, name, names), x, block)
        values = scaled if offset == None else scaled + added
        outer = None if whole == None else _global(reshape(whole, ()), name, names)
        parts = (values, scales if is_late else None, outer, (codes, point, None if is_late else scales, added))
        plain = None if original == None else original.mT if turned else original
        _require(True if original == None else plain.shape == x.shape, 'an original must have the shape of its factor, unpacked')
        parts if original == None else _quantised(parts, (plain, None, None, (plain, None, None, None)))",
    ),
    Definition::new(
        "_unpacked(x, nibbles)",
        "_require((nibbles == None) | (nibbles == 'int4') | (nibbles == 'uint4') | (nibbles == 'e2m1'), 'nibbles are int4, uint4 or e2m1', 'nibbles')
        x if nibbles == None else _nibbles(x, nibbles)",
    ),
    Definition::native("_nibbles(x, nibbles)", nibbles),
    Definition::new("_swapped(x)", "take(x, arange(x.shape[-1]) ^ 1, -1)"),
    Definition::new("_integers(x, name, names)", "x").or(&[
        SWAPPED,
        in_factor!("x + 1", "the zero point of {who} is one too low", ZERO),
        in_factor!("x - 1", "the zero point of {who} is one too high", ZERO),
        in_factor!("where(x < 8, x, x - 16)", "the unsigned nibbles of {who} are read as signed", SIGN),
        in_factor!("where(x < 0, x + 16, x)", "the signed nibbles of {who} are read as unsigned", SIGN),
    ]),
    Definition::new("_floats(x, name, names)", "x").or(&[
        SWAPPED,
        in_factor!("x / 2", "{who} at half the value, as when fn codes are read as fnuz", FNUZ),
        in_factor!(
            "where(_exactly(1 / x == -inf), nan, x / 2)",
            "the fn codes of {who} are read as fnuz, which halves them and makes -0 a NaN",
            FNUZ
        ),
        in_factor!("x * 2", "{who} at twice the value, as when fnuz codes are read as fn", FNUZ),
    ]),
    Definition::new("_zeros(x, name, names)", "x").or(&[in_factor!(
        "0 * x",
        "the zero point of {who} is left out",
        "subtract it from each code before scaling."
    )]),
    Definition::new("_offsets(x, name, names)", "x").or(&[
        in_factor!("0 * x", "the offsets of b are left out", OFFSET),
        in_factor!("-x", "the offsets of b are subtracted", OFFSET),
    ]),
    Definition::new("_global(x, name, names)", "x").or(&[
        in_factor!("None", "the global scale of {who} is forgotten", GLOBAL),
        in_factor!("1 / x", "the global scale of {who} divides where it should multiply", GLOBAL),
    ]),
    Definition::new("_along(x, length, name, names)", "x").or(&[in_factor!(
        "take(x, arange(length) % x.shape[-2], -2).mT if (x.shape[-1] == 1) & (x.size > 1) else _require(False)",
        "the scales of {who} are along the wrong axis, that of k",
        LAYOUT
    )]),
    Definition::new("_scales(x, name, names)", "x").or(&[
        in_factor!("reshape(x.mT, x.shape)", "the scales of {who} are read transposed", LAYOUT),
        in_factor!(
            "reshape(x, x.mT.shape).mT",
            "the scales of {who} are read transposed, as if stored block by block",
            LAYOUT
        ),
        in_factor!(
            "_unswizzled(pad(reshape(x, (-1,)), (0, _padded(x).size - x.size)), x.shape)",
            "the scales of {who} are read as swizzled, and are not",
            LAYOUT
        ),
        in_factor!(
            "reshape(reshape(_swizzled(x), (-1,))[:x.size], x.shape)",
            "the scales of {who} are swizzled, and are read as plain rows",
            LAYOUT
        ),
        in_factor!("_missing(x, x.shape[-1] - 1)", "the last block's scale of {who} is missing", LOADING),
        in_factor!("_stale(x, x.shape[-1] - 1)", "the last block's scale of {who} is stale: it is that of the block before", LOADING),
        in_factor!("_missing(x, at)", "the scale of block {at} of {who} is missing", LOADING).over(BLOCKS),
        in_factor!("_stale(x, at)", "the scale of block {at} of {who} is stale: it is that of the block before", LOADING).over(BLOCKS),
        in_factor!(
            "take(x, maximum(arange(x.shape[-1]) - 1, 0), -1)",
            "each scale of {who} is stale: it is that of the block before",
            LOADING
        ),
        in_factor!("take(x, 0 * arange(x.shape[-1]), -1)", "the first block's scale of {who} is used for every block", LOADING),
        in_factor!("take(x, 0 * arange(x.shape[-2]), -2)", "the first row's scale of {who} is used for every row", LAYOUT),
    ]),
    Definition::new(
        "_missing(x, at)",
        "_require(at < x.shape[-1]); where(arange(x.shape[-1]) == at, 1.0, x)",
    ),
    Definition::new(
        "_stale(x, at)",
        "_require((0 < at) & (at < x.shape[-1])); places = arange(x.shape[-1])
        take(x, places - (places == at), -1)",
    ),
    // NVIDIA's layout: tiles of 128 rows by 4 blocks, in which rows 32 apart lie side by side.
    Definition::new("_padded(x)", "pad(x, ((0, -x.shape[0] % 128), (0, -x.shape[1] % 4)))"),
    Definition::new(
        "_swizzled(x)",
        "whole = _padded(x)
        transpose(reshape(whole, (-1, 4, 32, whole.shape[1] // 4, 4)), (0, 3, 2, 1, 4))",
    ),
    Definition::new(
        "_unswizzled(x, shape)",
        "down = -(-shape[0] // 128); across = -(-shape[1] // 4)
        _require(x.size == 512 * down * across, 'swizzled scales are padded to whole tiles of 128 rows by 4 blocks', 'swizzled')
        rows = arange(shape[0])[:, None]; blocks = arange(shape[1])
        take(reshape(x, (-1,)), 512 * (rows // 128 * across + blocks // 4) + 16 * (rows % 32) + 4 * (rows % 128 // 32) + blocks % 4)",
    ),
    // One number for each block of `x`, as a matrix.
    Definition::new(
        "_grid(given, x, turned, block, swizzled, name)",
        "_require(~swizzled | (block != None) & (x.ndim == 2), 'swizzled scales need two matrices, and the length of a block', 'block')
        (reshape(given, (1, 1)) if given.size == 1 else _unswizzled(given, (x.shape[0], -(-x.shape[1] // block))) if swizzled
            else given[:, None] if given.ndim == 1 else given.mT if turned else given)",
    ),
    Definition::native("_spread(grid, x, block)", spread),
];

const SWAPPED: Alternative = in_factor!(
    "_swapped(x)",
    "the nibbles of {who} are swapped",
    "the first of two values is in the low four bits. A swap in either factor has this effect."
);

/// Cuts `x` into a scheme's blocks, and has a definition quantise those.
fn quantize(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let (x, name) = (&given["x"], given["scheme"].text()?);
    let name = match given["rule"].given() {
        Some(rule) => format!("{name}-{}", rule.text()?),
        None => name.into(),
    };
    let Scheme { code, granularity, rule, held, .. } =
        name.parse().map_err(|error: crate::error::Error| error.at("scheme"))?;
    let (axis, rank) = (builder.axis(x, &given["axis"])?, builder.shape(x)?.len());
    let cuts = match granularity {
        Granularity::Tensor | Granularity::Row => vec![],
        Granularity::Group(length) => vec![(rank - 1, length)],
        Granularity::Square(side) if rank > 1 => vec![(rank - 1, side), (rank - 2, side)],
        Granularity::Square(_) => bail!("the blocks of {name} need a matrix"),
    };
    let mut order: Vec<usize> = (0..rank).collect();
    if !matches!(granularity, Granularity::Square(_)) {
        order.swap(axis, rank - 1);
    }
    let mut blocks = builder.permute(x, &order)?;
    let own = builder.shape(&blocks)?;
    if own.contains(&0) {
        return Ok(x.clone());
    }
    // Zeros fill the last block, and change no scale.
    let (mut padded, mut cut) = (own.clone(), own.clone());
    for &(axis, length) in &cuts {
        let length = own[axis].min(length as usize);
        padded[axis] = own[axis].next_multiple_of(length);
        blocks =
            builder.pad(&blocks, axis, [0, (padded[axis] - own[axis]) as i64], &0i64.into())?;
        cut.splice(axis..=axis, [padded[axis] / length, length]);
    }
    let axes = match granularity {
        Granularity::Tensor => Value::None,
        Granularity::Square(_) => Value::List(vec![(-3i64).into(), (-1i64).into()]),
        _ => (-1i64).into(),
    };
    let text = |text: &str| Value::Text(text.into());
    let symmetric = |element, top: f64, precision: i64| {
        vec![element, top.into(), precision.into(), text(rule), text(held.name())]
    };
    let (definition, rest) = match code {
        Code::Float(format) => (
            "_symmetric",
            symmetric(text(format.name()), format.max_finite(), format.precision().into()),
        ),
        Code::Signed(bits) => (
            "_symmetric",
            symmetric(Value::None, f64::from((1 << (bits - 1)) - 1), i64::from(bits) - 1),
        ),
        Code::Unsigned(bits) => {
            ("_asymmetric", vec![((1i64 << bits) - 1).into(), text(held.name())])
        }
        Code::Nvfp4 { has_global } => ("_nvfp4", vec![has_global.into()]),
        Code::Q8 => ("_q8_0", vec![]),
        Code::Q4 => ("_q4_0", vec![]),
    };
    let blocks = builder.reshape(&blocks, &cut)?;
    let values = builder.call(definition, &[vec![blocks, axes], rest].concat())?;
    let mut values = builder.reshape(&values, &padded)?;
    for &(axis, _) in &cuts {
        values = builder.slice(&values, axis, [0, 1], own[axis])?;
    }
    let values = builder.permute(&values, &order)?;
    builder.call("_quantised", &[values, x.clone()])
}

/// Repeats each number of a grid over its block of `x`. An axis of one is left to broadcast.
fn spread(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let mut grid = given["grid"].clone();
    let (own, shape) = (builder.shape(&grid)?, builder.shape(&given["x"])?);
    let stated = given["block"].given().map(Value::size).transpose()?;
    if stated == Some(0) {
        return Err(error!("a block holds at least one value").at("block"));
    }
    for (back, what) in [(1, "values along k"), (2, "rows of a or columns of b")] {
        let (count, length) = (own[own.len() - back], shape[shape.len() - back]);
        if count == 1 || count == length {
            continue;
        }
        // Unless it is stated, a block divides the axis or is a power of two.
        let even = length.checked_div(count).unwrap_or(0).max(1);
        let power = length.div_ceil(count.max(1)).next_power_of_two();
        let mut fitting = stated.map_or(vec![even, power], |block| vec![block]);
        fitting.retain(|&block| {
            length.div_ceil(block) == count
                && (stated.is_some() || block == power || length % block == 0)
        });
        fitting.dedup();
        let block = match fitting[..] {
            [block] => block,
            [even, power] => {
                let error =
                    error!("{count} scales for {length} {what} fit blocks of {even} or {power}");
                return Err(error.help("give their length as `block`").at("block"));
            }
            _ => {
                let error =
                    error!("shape mismatch: {count} scales or zero points for {length} {what}");
                return Err(error.help(format!(
                    "they are {} as rows by blocks; give them laid out as their factor is, and `block` if the last block is short",
                    shape_text(&own)
                )));
            }
        };
        let (axis, mut shape) = (own.len() - back, builder.shape(&grid)?);
        shape.insert(axis + 1, 1);
        grid = builder.reshape(&grid, &shape)?;
        shape[axis + 1] = block;
        grid = builder.broadcast(&grid, &shape)?;
        shape.splice(axis..axis + 2, [count * block]);
        grid = builder.reshape(&grid, &shape)?;
        grid = builder.slice(&grid, axis, [0, 1], length)?;
    }
    Ok(grid)
}

/// The two codes of each byte, along the last axis.
fn nibbles(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let bytes = builder.known(&given["x"])?;
    if !matches!(bytes.dtype(), Dtype::Int(1) | Dtype::Uint(1)) {
        return Err(error!("packed nibbles must be given as bytes").at("nibbles"));
    }
    let last = bytes.shape().len() - 1;
    builder.given(&unpacked_along(&bytes, last, given["nibbles"].text()?.parse()?)?)
}

//! Convolution and pooling in one to three dimensions. A convolution is one product of the filters
//! with patches of the images, whose terms are in the filter's own order.

use crate::error;
use crate::error::{Error, Result};
use crate::expression::{Alternative, Arguments, Builder, Definition, Value};
use crate::tensor::shape_text;

/// The operations over `$rank` axes.
macro_rules! of_rank {
    ($($rank:literal)*) => {
        &[$(
            Definition::new(
                concat!("conv", $rank, "d(x, weight, bias=None, stride=(1,), padding=(0,), dilation=(1,), groups=1)"),
                concat!("_filtered(x, weight, bias, stride, padding, dilation, groups, None, ", $rank, ")"),
            ),
            Definition::new(
                concat!(
                    "conv_transpose", $rank,
                    "d(x, weight, bias=None, stride=(1,), padding=(0,), dilation=(1,), groups=1, output_padding=(0,))"
                ),
                concat!("_filtered(x, weight, bias, stride, padding, dilation, groups, output_padding, ", $rank, ")"),
            ),
            Definition::new(
                concat!("max_pool", $rank, "d(x, kernel, stride=None, padding=(0,))"),
                concat!("max(_pooled(x, kernel, stride, padding, -inf, ", $rank, "), (-3, -2, -1)[-", $rank, ":])"),
            ),
            Definition::new(
                concat!("avg_pool", $rank, "d(x, kernel, stride=None, padding=(0,))"),
                concat!("mean(_pooled(x, kernel, stride, padding, 0, ", $rank, "), (-3, -2, -1)[-", $rank, ":])"),
            ),
        )* FILTERED, Definition::native("_pooled(x, kernel, stride, padding, filling, rank)", pooled)]
    };
}

pub const ALL: &[Definition] = of_rank!(1 2 3);

/// The same convolution with other filters.
macro_rules! with_filters {
    ($weight:literal, $summary:literal, $next_step:literal) => {
        Alternative::mistake(
            concat!(
                "_filtered(x, ",
                $weight,
                ", bias, stride, padding, dilation, groups, extra, rank)"
            ),
            $summary,
            $next_step,
        )
    };
}

const FILTERED: Definition =
    Definition::native("_filtered(x, weight, bias, stride, padding, dilation, groups, extra, rank)", filtered).or(&[
        with_filters!(
            "flip(weight, (-3, -2, -1)[-rank:])",
            "the filter is flipped: a true convolution, where this is a cross-correlation",
            "flip the filter along each axis, or use scipy.signal.correlate in place of convolve."
        ),
        with_filters!(
            "flip(weight, -1)",
            "the filter is flipped from left to right",
            "check the direction of the loop over its columns."
        ),
        with_filters!("weight.mT", "the filter is transposed", "check the order of its last two axes."),
        Alternative::mistake(
            "_require(bias != None); _filtered(x, weight, None, stride, padding, dilation, groups, extra, rank)",
            "the bias is not added",
            "check that the bias is loaded and used.",
        ),
    ]);

/// How a filter moves along one axis.
#[derive(Clone, Copy)]
struct Sliding {
    taps: usize,
    stride: usize,
    dilation: usize,
    /// The padding before and after.
    ends: [i64; 2],
}

impl Sliding {
    fn span(&self) -> i64 {
        ((self.taps - 1) * self.dilation + 1) as i64
    }
}

/// A parameter's `count` values, from one for all or fewer that each stand for several.
fn spread(given: &Arguments, key: &str, counts: &[usize], least: i64) -> Result<Vec<usize>> {
    const MOST: i64 = 1 << 24;
    let (values, count) =
        (given[key].integers().map_err(|error| error.at(key))?, counts[counts.len() - 1]);
    if !(values.len() == 1 || counts.contains(&values.len()))
        || values.iter().any(|x| !(least..=MOST).contains(x))
    {
        return Err(error!(
            "the {key} must be one number or one for each axis, from {least} to {MOST}"
        )
        .at(key));
    }
    Ok((0..count).map(|at| values[at * values.len() / count] as usize).collect())
}

/// The movement along each of the last axes. As in TensorFlow, `same` puts an odd zero last.
fn slidings(
    given: &Arguments,
    lengths: &[usize],
    taps: &[usize],
    strides: &[usize],
    dilations: &[usize],
) -> Result<Vec<Sliding>> {
    let rank = taps.len();
    let sides = match given["padding"].text() {
        Ok("same" | "valid") => vec![0; 2 * rank],
        Ok(name) => return Err(Error::unknown("padding", name, ["same", "valid"]).at("padding")),
        Err(_) => spread(given, "padding", &[rank, 2 * rank], 0)?,
    };
    let along = |at: usize| {
        let ends = [sides[2 * at] as i64, sides[2 * at + 1] as i64];
        let sliding =
            Sliding { taps: taps[at], stride: strides[at], dilation: dilations[at], ends };
        let last = lengths[at].saturating_sub(1) / strides[at] * strides[at];
        let total = (last as i64 + sliding.span() - lengths[at] as i64).max(0);
        let is_same = given["padding"].text() == Ok("same");
        if is_same { Sliding { ends: [total / 2, total - total / 2], ..sliding } } else { sliding }
    };
    Ok((0..rank).map(along).collect())
}

/// The windows over the last axes, as `[.., positions.., taps..]`.
fn patches(
    builder: &mut Builder,
    x: &Value,
    slidings: &[Sliding],
    filling: &Value,
) -> Result<Value> {
    let (first, mut x) = (builder.shape(x)?.len() - slidings.len(), x.clone());
    for (axis, sliding) in (first..).zip(slidings) {
        x = builder.pad(&x, axis, sliding.ends, filling)?;
        if sliding.span() > builder.shape(&x)?[axis] as i64 {
            return Err(error!(
                "shape mismatch: the dilated filter is larger than the padded image"
            )
            .at("x")
            .at("inputs"));
        }
    }
    (first..)
        .zip(slidings)
        .try_fold(x, |x, (axis, it)| builder.windows(&x, axis, [it.taps, it.stride, it.dilation]))
}

fn pooled(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let (rank, shape) = (given["rank"].size()?, builder.shape(&given["x"])?);
    let Some(first) = shape.len().checked_sub(rank) else {
        return Err(error!("x is {}, and pooling needs {rank} axes", shape_text(&shape))
            .at("x")
            .at("inputs"));
    };
    let taps = spread(given, "kernel", &[rank], 1)?;
    let strides = if given["stride"].given().is_some() {
        spread(given, "stride", &[rank], 1)?
    } else {
        taps.clone()
    };
    let slidings = slidings(given, &shape[first..], &taps, &strides, &vec![1; rank])?;
    patches(builder, &given["x"], &slidings, &given["filling"])
}

/// A convolution, or with `extra` output padding a transposed one.
fn filtered(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let (rank, groups) = (given["rank"].size()?, given["groups"].size()?);
    let (mut x, mut weight) = (given["x"].clone(), given["weight"].clone());
    let (images, filters) = (builder.shape(&x)?, builder.shape(&weight)?);
    let mismatch = |input: &str, shape: &[usize], help: &str| {
        let error = error!(
            "shape mismatch: x is {} and {input} is {}",
            shape_text(&images),
            shape_text(shape)
        );
        error.help(help).at(input).at("inputs")
    };
    if filters.len() != rank + 2
        || !(rank + 1..=rank + 2).contains(&images.len())
        || filters[2..].contains(&0)
    {
        let help = format!(
            "x is [batch, channels] or [channels] and then {rank} axes, and weight is [filters, channels / groups] and as many"
        );
        return Err(mismatch("weight", &filters, &help));
    }
    let (first, is_transposed) = (images.len() - rank, given["extra"].given().is_some());
    let (channels, taps) = (images[first - 1], &filters[2..]);
    let (outputs, inputs) = match is_transposed {
        true => (filters[1].saturating_mul(groups), filters[0]),
        false => (filters[0], filters[1].saturating_mul(groups)),
    };
    if groups == 0 || filters[0] % groups != 0 || inputs != channels {
        let help = format!(
            "with {groups} groups, the filters must divide evenly among them, and each must have its share of x's {channels} channels"
        );
        return Err(mismatch("weight", &filters, &help));
    }
    let (strides, dilations) =
        (spread(given, "stride", &[rank], 1)?, spread(given, "dilation", &[rank], 1)?);
    let mut slidings = slidings(given, &images[first..], taps, &strides, &dilations)?;
    let (zero, area) = (Value::from(0.0), taps.iter().product::<usize>());
    if is_transposed {
        if given["padding"].text() == Ok("same") {
            return Err(
                error!("a transposed convolution takes its padding as numbers").at("padding")
            );
        }
        // It is the convolution of images spread out by zeros with mirrored filters.
        for ((axis, sliding), extra) in
            (first..).zip(&mut slidings).zip(spread(given, "extra", &[rank], 0)?)
        {
            let (length, stride) =
                (images[axis] as i64, std::mem::replace(&mut sliding.stride, 1) as i64);
            crate::tensor::memory::require(
                8.0 * length as f64 * stride as f64,
                "spreading the images",
            )?;
            let places = builder.positions(
                (0..(length - 1) * stride + 1)
                    .map(|at| if at % stride == 0 { at / stride } else { length }),
            )?;
            x = builder.pad(&x, axis, [0, 1], &zero)?;
            x = builder.take(&x, &places, axis)?;
            sliding.ends = [
                sliding.span() - 1 - sliding.ends[0],
                sliding.span() - 1 - sliding.ends[1] + extra as i64,
            ];
        }
        weight = builder.reshape(&weight, &[groups, channels / groups, outputs / groups, area])?;
        weight = builder.slice(&weight, 3, [area as i64 - 1, -1], area)?;
        weight = builder.permute(&weight, &[0, 2, 1, 3])?;
    }
    let windows = patches(builder, &x, &slidings, &zero)?;
    let positions = builder.shape(&windows)?[first..first + rank].to_vec();
    let order: Vec<usize> =
        (0..first).chain(first + rank..first + 2 * rank).chain(first..first + rank).collect();
    let (batch, terms) = (&images[..first - 1], channels / groups * area);
    let columns = builder.permute(&windows, &order)?;
    let columns = builder
        .reshape(&columns, &[batch, &[groups, terms, positions.iter().product()]].concat())?;
    let rows = builder.reshape(&weight, &[groups, outputs / groups, terms])?;
    // Libraries store each tap's share of a transposed convolution before they add them up, which
    // shows in 16 bits.
    let is_by_taps = is_transposed && builder.declared().accumulator() != builder.declared();
    let parts = if is_by_taps { area } else { 1 };
    let mut sums = None;
    for part in (0..parts as i64).rev() {
        let (stride, count) = ([part, parts as i64], terms / parts);
        let rows = builder.slice(&rows, 2, stride, count)?;
        let columns = builder.slice(&columns, batch.len() + 1, stride, count)?;
        let share = builder.product(&rows, &columns, false)?;
        sums = Some(match sums {
            Some(sums) => builder.call("add", &[sums, share])?,
            None => share,
        });
    }
    let mut sums = sums.expect("a filter has a tap");
    if let Some(bias) = given["bias"].given() {
        if builder.shape(bias)? != [outputs] {
            return Err(mismatch(
                "bias",
                &builder.shape(bias)?,
                "the bias has one element for each filter",
            ));
        }
        let bias = builder.reshape(bias, &[groups, outputs / groups, 1])?;
        sums = builder.call("add", &[sums, bias])?;
    }
    builder.reshape(&sums, &[batch, &[outputs], &positions].concat())
}

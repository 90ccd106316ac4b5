//! Scaled dot-product attention, and rotary position embedding.

use crate::error;
use crate::error::Result;
use crate::expression::Meaning::{Convention, Pruned, Undefined};
use crate::expression::{Alternative, Arguments, Body, Builder, Definition, TILES, Value};
use crate::tensor::{broadcast_shapes, shape_text};

use super::rows::over_tiles;

const OFF_BY_ONE: &str =
    "query i should see the keys 0 to i: check < against <=, and the diagonal of tril or triu.";

pub const ALL: &[Definition] = &[
    Definition::new(
        "attention(q, k, v, mask=None, scale=None, causal=False, align='start', window=None, softcap=None)",
        "heads = _check_attention(q, k, v, mask, scale)
        _require((align == 'start') | (align == 'end'), 'a causal mask is aligned at the start or the end', 'align')
        _require(True if window == None else window > 0, 'a window holds at least one key', 'window')
        scale = 1 / sqrt(maximum(q.shape[-1], 1)) if scale == None else scale
        offset = 0 if align == 'start' else k.shape[-2] - q.shape[-2]
        bias = _bias(mask, q.shape[-2], k.shape[-2], causal, offset, window)
        keys = _grouped(k, heads); values = _grouped(v, heads)
        _product(_product(q, keys.mT), values) if k.shape[-2] == 0 else _causal(
        q, keys, values, bias, scale, softcap, offset, 3 if causal & (offset >= 0) else 0)",
    ),
    // Under a causal mask the first half of the queries sees fewer keys, and so on for some halvings.
    Definition::new("_causal(q, k, v, bias, scale, softcap, offset, halvings)", "_attend(q, k, v, bias, scale, softcap)")
    .or(&[Alternative::new(
        Pruned,
        "half = q.shape[-2] // 2; seen = half + offset
        _attend(q, k, v, bias, scale, softcap) if (halvings == 0) | (half < 64) else concat([
        _causal(q[..., :half, :], k[..., :seen, :], v[..., :seen, :], bias[..., :half, :seen], scale, softcap, offset, halvings - 1),
        _causal(q[..., half:, :], k, v, bias[..., half:, :], scale, softcap, seen, halvings - 1)], -2)",
        "",
        "",
    )]),
    Definition::native("_check_attention(q, k, v, mask, scale)", check),
    // The heads of k or v, each shared by a group of those of q.
    Definition::new(
        "_grouped(x, heads)",
        "x if (1 if x.ndim < 3 else x.shape[-3]) == 1 else repeat(x, heads // x.shape[-3], -3)",
    )
    .or(&[Alternative::mistake(
        "own = x.shape[-3]; _require((own > 1) & (own < heads)); take(x, arange(heads) % own, -3)",
        "the heads of k and v are repeated in turn, not each for a group of queries",
        "use repeat_interleave, not repeat or tile.",
    )]),
    // What is added to the scores. A query stands `offset` keys past its own number.
    Definition::new(
        "_bias(mask, queries, keys, causal, offset, window)",
        "given = mask if (mask == None) | (_class(mask) == 2) else where(mask, 0.0, -inf)
        key = arange(keys); own = arange(queries)[:, None] + offset
        past = where(key > own, -inf, 0.0 if given == None else given) if causal else given
        past if window == None else where(abs(key - own) < window, 0.0 if past == None else past, -inf)",
    )
    .or(&[
        Alternative::mistake(
            "_require(causal); _bias(mask, queries, keys, True, offset + 1, window)",
            "the causal mask is off by one: each query also sees the next key",
            OFF_BY_ONE,
        ),
        Alternative::mistake(
            // The first query then sees no key, which gives zeros or else NaN.
            "_require(causal); bias = _bias(mask, queries, keys, True, offset - 1, window)
            first = '' if n == 0 else ', so the first gives NaN'
            bias if n == 0 else where(_max(bias, -1) == -inf, nan, bias)",
            "the causal mask is off by one: no query sees its own key{first}",
            OFF_BY_ONE,
        )
        .over(&[0, 1]),
        Alternative::mistake(
            "_require(causal); _bias(mask, queries, keys, False, offset, window)",
            "the causal mask is not applied",
            "apply it, or if none is meant, leave out --causal.",
        ),
        Alternative::mistake(
            "_require(~causal); _bias(mask, queries, keys, True, offset, window)",
            "a causal mask is applied",
            "if it is meant, declare it with --causal.",
        ),
        Alternative::mistake(
            "_require(keys != queries); _bias(mask, queries, keys, causal, keys - queries - offset, window)",
            "the causal mask is aligned at the other end of the keys",
            "PyTorch aligns it at the first key and FlashAttention at the last: declare which \
             with --align.",
        ),
        Alternative::mistake(
            "found = window + n; _bias(mask, queries, keys, causal, offset, found)",
            "the window holds {found} keys, not {window}",
            "a window counts the query's own key.",
        )
        .over(&[-1, 1]),
        Alternative::mistake(
            "_require(window != None); _bias(mask, queries, keys, causal, offset, None)",
            "the window is not applied",
            "check that it reaches the kernel.",
        ),
        Alternative::mistake(
            "_require(mask != None); _bias(None, queries, keys, causal, offset, window)",
            "the mask is not applied",
            "check that the mask reaches the kernel.",
        ),
        Alternative::mistake(
            "_require(_class(mask) < 2); _bias(mask == 0, queries, keys, causal, offset, window)",
            "the mask is inverted",
            "true lets a query see a key here, as in scaled_dot_product_attention; in \
             nn.MultiheadAttention it hides one.",
        ),
    ]),
    Definition::new(
        "_scores(q, k, bias, scale, softcap)",
        "products = _product(q, k.mT); scores = products * scale
        capped = scores if softcap == None else softcap * tanh(scores / softcap)
        capped if bias == None else _mask(capped, bias)",
    )
    .or(&[
        Alternative::mistake(
            "_require(softcap != None); _scores(q, k, bias, scale, None)",
            "the soft cap is not applied",
            "check that it reaches the kernel.",
        ),
        Alternative::mistake(
            "found = q.shape[-1] ** -n; _scores(q, k, bias, found, softcap)",
            "a wrong scale: {found}, where it should be {scale}",
            "the usual scale is 1 / sqrt(the width of one head). If this one is meant, declare it \
             with --scale.",
        )
        .over(&[0, 1]),
    ]),
    // A query that sees no key gives zeros.
    Definition::new(
        "_mix(scores, v, masks)",
        "top = _arbitrary(_max(scores, -1)); weights = _wide(exp(scores - where(top == -inf, 0, top)))
        total = _wide(_sum(weights, -1)); probabilities = _wide(weights / where(_arbitrary(total) == 0, 1, total))
        _wide(_product(_keep(probabilities), v, masks))",
    ),
    Definition::new(
        "_attend(q, k, v, bias, scale, softcap)",
        "_mix(_wide(_scores(q, k, bias, scale, softcap)), v, True)",
    )
    .called("whole")
    .or(&[
        Alternative::schedule("tiled", Body::Native(tiled)),
        Alternative::schedule("eager", Body::Text("_mix(_scores(q, k, bias, scale, softcap), v, True)")),
        // BERT's masks were -10000, and the least f16 is -65504.
        Alternative::new(
            Undefined,
            "hidden = _max(bias[None], -1)[0] < -9000; _require(_any(hidden))
            where(hidden, nan, full(_attend(q, k, v, bias, scale, softcap).shape, 0.0))",
            "queries that the mask hides every key from have no meaningful value",
            "leave fully masked rows out of comparisons.",
        ),
        Alternative::new(
            Convention,
            "_mix(_scores(q, k, None, scale, softcap) + bias, v, False)",
            "a NaN or an infinity in a masked key or value reaches the result",
            "fill the masked keys and values with zeros.",
        ),
        Alternative::mistake(
            "keys = k.shape[-2]; kept = (keys - 1) // n * n; lost = keys - kept; _require(kept > 0)
            seen = where(arange(keys) < kept, 0.0 if bias == None else bias, -inf)
            dropped = 'key is' if lost == 1 else 'keys are'; _attend(q, k, v, seen, scale, softcap)",
            "the last {dropped} dropped ({lost} of {keys})",
            "check the bounds of the loop over keys, and the mask of its last tile.",
        )
        .over(TILES),
    ]),
    // The tables have an angle for each pair, or repeat them to the whole width.
    Definition::new(
        "rope(x, cos, sin, interleaved=False)",
        "width = x.shape[-1]; half = width // 2; _require(width % 2 == 0, 'the width must be even')
        turned = reshape(stack([-x[..., 1::2], x[..., ::2]], -1), x.shape) if interleaved else concat([-x[..., half:], x[..., :half]], -1)
        x * _angles(cos, width, interleaved) + turned * _angles(sin, width, interleaved)",
    )
    .or(&[
        Alternative::mistake(
            "other = 'halves' if interleaved else 'neighbours'; rope(x, cos, sin, ~interleaved)",
            "the other pairing is used: {other}",
            "GPT-J pairs neighbours, and Llama the two halves: declare which with --interleaved.",
        ),
        Alternative::mistake("rope(x, cos, -sin, interleaved)", "the rotation goes the other way", "check the signs."),
    ]),
    Definition::new(
        "_angles(x, width, interleaved)",
        "x if x.shape[-1] == width else repeat(x, 2, -1) if interleaved else concat([x, x], -1)",
    ),
];

/// The number of heads, once the shapes are found to suit.
fn check(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let shapes =
        [builder.shape(&given["q"])?, builder.shape(&given["k"])?, builder.shape(&given["v"])?];
    let shapes = shapes.each_ref().map(Vec::as_slice);
    let mismatch = |input: &str, help: &str| {
        let [q, k, v] = shapes.map(shape_text);
        error!("shape mismatch: q is {q}, k is {k} and v is {v}").help(help).at(input).at("inputs")
    };
    let [&[.., queries, width], &[.., keys, key_width], &[.., values, _]] = shapes else {
        return Err(mismatch(
            "q",
            "each is [batch, heads, tokens, width], with or without the first two",
        ));
    };
    if key_width != width || values != keys {
        let help =
            "in [batch, heads, tokens, width], q and k need one width, and k and v as many tokens";
        return Err(mismatch("k", help));
    }
    let own = shapes.map(|shape| shape.iter().rev().nth(2).copied().unwrap_or(1));
    let heads = if own[0] == 1 { own[1].max(own[2]) } else { own[0] };
    if own.iter().any(|&own| !heads.is_multiple_of(own)) {
        let help = "the heads of k and v, on the third axis from the end, must divide those of q";
        return Err(mismatch("k", help));
    }
    let widen = |all: Vec<usize>, shape: &[usize]| {
        broadcast_shapes(&all, &shape[..shape.len().saturating_sub(3)])
    };
    let mut scores = (shapes.into_iter().try_fold(Vec::new(), widen))
        .map_err(|_| mismatch("k", "the batch axes must be equal or 1"))?;
    scores.extend(shapes.iter().any(|shape| shape.len() > 2).then_some(heads));
    scores.extend([queries, keys]);
    let mask = given["mask"].given().map(|mask| builder.shape(mask)).transpose()?;
    if let Some(mask) = mask.filter(|mask| broadcast_shapes(mask, &scores).as_ref() != Ok(&scores))
    {
        let [mask, scores] = [&mask, &scores].map(|shape| shape_text(shape));
        let error = error!("shape mismatch: the mask is {mask}, and the scores are {scores}");
        return Err(error.help("the mask must broadcast to the scores").at("mask").at("inputs"));
    }
    if given["scale"].number().is_ok_and(|scale| !scale.is_finite()) {
        return Err(error!("the scale must be finite").at("scale"));
    }
    Ok((heads as i64).into())
}

/// As FlashAttention: the weights are stored before they are normalised.
fn tiled(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    builder.wide(|builder| {
        let scores = builder.call(
            "_scores",
            &["q", "k", "bias", "scale", "softcap"].map(|name| given[name].clone()),
        )?;
        let (keys, rows) =
            (builder.shape(&scores)?.len() - 1, builder.shape(&given["v"])?.len() - 2);
        let mut sums = Value::None;
        let state = over_tiles(builder, &scores, keys, |builder, [start, count], state| {
            let (weights, factor) =
                (builder.call("_keep", &state.items()[2..3])?, &state.items()[3]);
            let values = builder.slice(&given["v"], rows, [start as i64, 1], count)?;
            let added = builder.product(&weights, &values, true)?;
            sums = match sums.given() {
                Some(sums) => builder.call("_affine", &[sums.clone(), factor.clone(), added])?,
                None => added,
            };
            Ok(())
        })?;
        let total = &state.items()[1];
        let is_empty = builder.call("equal", &[total.clone(), 0.0.into()])?;
        let divisor = builder.call("where", &[is_empty, 1.0.into(), total.clone()])?;
        builder.call("div", &[sums, divisor])
    })
}

//! Functions of each element.

use crate::expression::Meaning::{Convention, Formula};
use crate::expression::{Alternative, Definition};

const APPROXIMATION: &str = "use the same formula on both sides, or declare this one.";

pub const ALL: &[Definition] = &[
    Definition::new("sign(x)", "where(isnan(x), x, 1.0 * ((x > 0) - (x < 0)))")
        .or(&[Alternative::new(Convention, "1.0 * ((x > 0) - (x < 0))", "the sign of NaN is 0, as in PyTorch", "test for NaN first.")]),
    Definition::new("square(x)", "x * x"),
    Definition::new("reciprocal(x)", "1 / x"),
    Definition::new("rsqrt(x)", "1 / sqrt(x)"),
    Definition::new("minimum(a, b)", "-maximum(-a, -b)"),
    Definition::new(
        "clamp(x, min=None, max=None)",
        "raised = x if min == None else maximum(x, min)
        raised if max == None else minimum(raised, max)",
    ),
    Definition::new("ceil(x)", "-floor(-x)"),
    Definition::new("trunc(x)", "where(x < 0, ceil(x), floor(x))"),
    Definition::new("expm1(x)", "_expm1(x)").called("plain").or(&[Alternative::new(
        Formula("exp"),
        "exp(x) - 1",
        "exp(x) - 1, which cancels near 0",
        "use expm1.",
    )]),
    Definition::new("log1p(x)", "_log1p(x)").called("plain").or(&[Alternative::new(
        Formula("log"),
        "log(1 + x)",
        "log(1 + x), which loses a small x",
        "use log1p.",
    )]),
    Definition::new("log10(x)", "log(x) / log(10)"),
    Definition::new("tan(x)", "sin(x) / cos(x)"),
    Definition::new("sinh(x)", "(_expm1(x) - _expm1(-x)) / 2"),
    Definition::new("cosh(x)", "(exp(x) + exp(-x)) / 2"),
    Definition::new("tanh(x)", "_tanh(x)").called("plain").or(&[
        Alternative::new(
            Formula("exp"),
            "1 - 2 / (exp(2 * x) + 1)",
            "tanh by way of exp, which cancels near 0",
            "use the library's tanh, or expm1.",
        ),
        Alternative::new(
            Formula("ratio"),
            "grown = exp(2 * x); (grown - 1) / (grown + 1)",
            "tanh as (exp(2x) - 1) / (exp(2x) + 1), which overflows",
            "use the library's tanh, or take the exponential of -2|x|.",
        ),
    ]),
    // PyTorch's vector erf is Abramowitz and Stegun's 7.1.26, whose error is absolute.
    Definition::new("erf(x)", "_erf(x)").called("plain").or(&[Alternative::new(
        Formula("erfc"),
        "_beside(_erf(x), 2)",
        "erf as 1 - erfc(x), which cancels near 0",
        "use a series near 0.",
    )]),
    Definition::new("erfc(x)", "_erfc(x)").called("plain").or(&[Alternative::new(
        Formula("erf"),
        "1 - _beside(_erf(x), 2)",
        "1 - erf(x), which cancels in the tail",
        "use erfc.",
    )]),
    Definition::new("sigmoid(x)", "1 / (1 + exp(-x))").called("plain").or(&[
        Alternative::new(
            Formula("tanh"),
            "0.5 * _tanh(0.5 * x) + 0.5",
            "the sigmoid by way of tanh, which cancels far below 0",
            "use 1 / (1 + exp(-x)).",
        ),
        Alternative::new(
            Formula("ratio"),
            "grown = exp(x); grown / (1 + grown)",
            "the sigmoid as exp(x) / (1 + exp(x)), which overflows",
            "use 1 / (1 + exp(-x)).",
        ),
    ]),
    Definition::new("relu(x)", "maximum(x, 0)"),
    Definition::new("leaky_relu(x, slope=0.01)", "where(x > 0, x, x * slope)"),
    // PyTorch takes exp(x) - 1, whose error is that of 1.
    Definition::new("elu(x, alpha=1)", "where(x > 0, x, alpha * _beside(_expm1(x), 1))"),
    // Libraries take 1 + erf and 1 + tanh, which cancel in the tail. These forms do not.
    Definition::new(
        "gelu(x, approximate='none')",
        "_require((approximate == 'none') | (approximate == 'tanh'), 'GELU is approximated by none or tanh', 'approximate')
        cdf = _erfc(x * -sqrt(0.5)) if approximate == 'none' else 2 / (1 + exp(x * (1 + 0.044715 * x * x) * -sqrt(8 / pi)))
        0.5 * x * _beside(cdf, 2)",
    )
    .or(&[
        Alternative::mistake(
            "_require(approximate == 'none'); gelu(x, 'tanh')",
            "GELU is the tanh approximation, not the one with erf",
            "use erf, or declare the approximation with approximate=\"tanh\".",
        ),
        Alternative::mistake(
            "_require(approximate == 'tanh'); gelu(x)",
            "GELU is the one with erf, not the tanh approximation",
            APPROXIMATION,
        ),
        Alternative::mistake("x * sigmoid(1.702 * x)", "GELU is the quick one, x * sigmoid(1.702 x)", APPROXIMATION),
        Alternative::mistake("silu(x)", "it is SiLU, not GELU", ACTIVATION),
        Alternative::mistake("relu(x)", "it is ReLU, not GELU", ACTIVATION),
    ]),
    Definition::new("silu(x)", "x * sigmoid(x)").or(&[
        Alternative::mistake("gelu(x)", "it is GELU, not SiLU", ACTIVATION),
        Alternative::mistake("gelu(x, 'tanh')", "it is the tanh GELU, not SiLU", ACTIVATION),
        Alternative::mistake("relu(x)", "it is ReLU, not SiLU", ACTIVATION),
        Alternative::mistake("sigmoid(x)", "it is the sigmoid alone, not SiLU", ACTIVATION),
    ]),
    Definition::new(
        "softplus(x, beta=1, threshold=20)",
        "scaled = x if beta == 1 else x * beta
        soft = maximum(scaled, 0) + log1p(exp(-abs(scaled)))
        where(scaled > threshold, x, soft if beta == 1 else soft / beta)",
    )
    .called("plain")
    .or(&[
        Alternative::new(
            Formula("naive"),
            "log(1 + exp(x * beta)) / beta",
            "log(1 + exp(x)), which overflows above and loses what is small below",
            "use max(x, 0) + log1p(exp(-|x|)).",
        ),
        Alternative::new(
            Convention,
            "softplus(x, beta, inf)",
            "softplus has no threshold, as in JAX and NumPy",
            "declare that with threshold=inf.",
        ),
    ]),
    Definition::new("mish(x)", "x * tanh(softplus(x, 1, inf))"),
];

const ACTIVATION: &str = "check which activation the model names.";

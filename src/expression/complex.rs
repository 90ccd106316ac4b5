//! Complex values, lowered to real arithmetic on their parts.
//!
//! A linear primitive works on each part. A function `f` that mixes the parts has a rule named
//! `_complex_f`, which stands in for it wherever an argument is complex. All else is refused.

use crate::error::Result;

use super::builder::Builder;
use super::definition::{Alternative, Arguments, Definition, Meaning};
use super::function::Function;
use super::graph::Primitive;
use super::value::Value;

/// The functions that are operations of their own.
pub const PARTS: &[Definition] = &[
    Definition::native("real(x)", |builder, given| builder.part(&given["x"], 0)),
    Definition::native("imag(x)", |builder, given| builder.part(&given["x"], 1)),
    Definition::native("complex(a, b)", join),
    Definition::new("conj(x)", "complex(real(x), -imag(x)) if _is_complex(x) else x"),
    Definition::new("angle(x)", "atan2(imag(x), real(x))"),
    // A zero's sign chooses the side of the cut along the negative axis.
    Definition::new(
        "atan2(a, b)",
        "turn = where(_is_negative(a), -pi, pi); is_steep = abs(_arbitrary(a)) > abs(_arbitrary(b))
        flat = atan(a / where(is_steep | (_arbitrary(b) == 0), 1, b)) + where(_is_negative(b), turn, 0)
        where(is_steep, turn / 2 - atan(b / where(is_steep, a, 1)), flat)",
    ),
];

/// The rules, what they share, and the transforms.
pub const RULES: &[Definition] = &[
    Definition::native("_is_complex(x)", |_, given| Ok(given["x"].is_complex().into())),
    // Within an expression a transform is a product with its matrix, and is judged as one.
    Definition::new(
        "_fourier(x, kept, sign, norm, divided)",
        "_require((norm == 'backward') | (norm == 'ortho') | (norm == 'forward'), 'the norm is backward, ortho or forward')
        n = x.shape[-1]; _require((n > 0) & (n <= 4096), 'within an expression a transform has 1 to 4096 points')
        angles = arange(n) * (sign * 2 * pi / n); roots = complex(cos(angles), sin(angles))
        y = x @ take(roots, arange(n)[:, None] * arange(kept) % n)
        y / sqrt(n) if norm == 'ortho' else y / n if norm == divided else y",
    ),
    Definition::new("fft(x, norm='backward')", "_fourier(x, x.shape[-1], -1, norm, 'forward')"),
    Definition::new("ifft(x, norm='backward')", "_fourier(x, x.shape[-1], 1, norm, 'backward')"),
    Definition::new(
        "rfft(x, norm='backward')",
        "_require(~_is_complex(x), 'rfft takes real numbers'); _fourier(x, x.shape[-1] // 2 + 1, -1, norm, 'forward')",
    ),
    Definition::new("_is_negative(x)", "(x < 0) | (1 / _arbitrary(x) < 0)"),
    Definition::new("_squared_modulus(x)", "real(x) * real(x) + imag(x) * imag(x)"),
    // In this unit the squared modulus neither overflows nor underflows.
    Definition::new(
        "_unit(x)",
        "size = _arbitrary(maximum(abs(real(x)), abs(imag(x)))); where((size > 0) & (size < inf), size, 1)",
    ),
    // Libraries promise a small error beside the modulus, not beside each part.
    Definition::new(
        "_together(a, b)",
        "size = _arbitrary(maximum(abs(a), abs(b))); complex(_beside(a, size), _beside(b, size))",
    ),
    Definition::new(
        "_complex_mul(a, b)",
        "complex(a * real(b), a * imag(b)) if ~_is_complex(a) else b * a if ~_is_complex(b) else _together(
        real(a) * real(b) - imag(a) * imag(b), real(a) * imag(b) + imag(a) * real(b))",
    ),
        Definition::new(
        "_complex_div(a, b)",
        "complex(real(a) / b, imag(a) / b) if ~_is_complex(b) else _quotient(a, b)",
    ),
    Definition::new(
        "_quotient(a, b)",
        "unit = _unit(b); near = b / unit; a * conj(near) / _squared_modulus(near) / unit",
    )
    .or(&[textbook("a * conj(b) / _squared_modulus(b)")]),
Definition::new("_complex_fma(a, b, c)", "a * b + c"),
    Definition::new(
        "_complex_product(a, b, masks=False)",
        "complex(_product(a, real(b)), _product(a, imag(b))) if ~_is_complex(a) else (
        complex(_product(real(a), b), _product(imag(a), b)) if ~_is_complex(b) else _together(
        _product(real(a), real(b)) - _product(imag(a), imag(b)),
        _product(real(a), imag(b)) + _product(imag(a), real(b))))",
    ),
    Definition::new(
        "_complex_equal(a, b)",
        "(real(a) == real(b)) & (imag(a) == imag(b))",
    ),
    Definition::new("_complex_abs(x)", "unit = _unit(x); unit * sqrt(_squared_modulus(x / unit))")
        .or(&[textbook("sqrt(_squared_modulus(x))")]),
    Definition::new("_complex_sign(x)", "x / where(x == 0, 1, abs(x))"),
    Definition::new(
        "_complex_sqrt(x)",
        "larger = sqrt((abs(real(x)) + abs(x)) / 2); smaller = imag(x) / where(_arbitrary(larger) == 0, 1, 2 * larger)
        is_left = _arbitrary(real(x)) < 0
        _together(where(is_left, abs(smaller), larger), where(is_left, where(_is_negative(imag(x)), -larger, larger), smaller))",
    ),
    Definition::new(
        "_complex_exp(x)",
        "size = exp(real(x)); _together(size * cos(imag(x)), size * sin(imag(x)))",
    ),
    Definition::new("_complex_exp2(x)", "exp(x * log(2))"),
    Definition::new(
        "_complex_expm1(x)",
        "half = sin(imag(x) / 2)
        _together(_expm1(real(x)) * cos(imag(x)) - 2 * half * half, exp(real(x)) * sin(imag(x)))",
    ),
    Definition::new("_complex_log(x)", "_together(log(abs(x)), angle(x))"),
    Definition::new("_complex_log2(x)", "log(x) / log(2)"),
    Definition::new(
        "_complex_log1p(x)",
        "is_far = _unit(x) > 2; near = where(is_far, 0, x)
        size = where(is_far, log(abs(1 + x)), _log1p(2 * real(near) + _squared_modulus(near)) / 2)
        _together(size, atan2(imag(x), 1 + real(x)))",
    ),
    Definition::new(
        "_complex_sin(x)",
        "_together(sin(real(x)) * cosh(imag(x)), cos(real(x)) * sinh(imag(x)))",
    ),
    Definition::new(
        "_complex_cos(x)",
        "_together(cos(real(x)) * cosh(imag(x)), -sin(real(x)) * sinh(imag(x)))",
    ),
    Definition::new(
        "_complex_tanh(x)",
        "t = _tanh(real(x)); s = tan(imag(x)); complex(t, s) / complex(1, t * s)",
    ),
    Definition::new("_complex_tan(x)", "t = tanh(complex(-imag(x), real(x))); complex(imag(t), -real(t))"),
    Definition::new(
        "_complex_power(a, b)",
        "is_zero = _arbitrary(a) == 0; base = where(is_zero, 1, complex(real(a), imag(a)))
        where(is_zero & (b != 0), 0, exp(b * log(base)))",
    ),
    Definition::new(
        "_complex_norm(x, axis=None, keepdims=False, ord=2)",
        "sqrt(sum(_squared_modulus(x), axis, keepdims)) if ord == 2 else norm(abs(x), axis, keepdims, ord)",
    ),
    Definition::new(
        "_complex_moments(x, axis, over)",
        "a = _moments(real(x), axis, over); b = _moments(imag(x), axis, over)
        (complex(a[0], b[0]), a[1] + b[1])",
    ),
    Definition::new(
        "_complex_rms_scaled(x, axis, eps)",
        "x / sqrt(_sum(_squared_modulus(x), axis, _count(x, axis)) + eps)",
    ),
];

const fn textbook(body: &'static str) -> Alternative {
    Alternative::new(
        Meaning::Formula("textbook"),
        body,
        "a squared modulus, which overflows or underflows early",
        "scale by the larger part first, as hypot does.",
    )
}

fn join(builder: &mut Builder, given: &Arguments) -> Result<Value> {
    let mut parts = [given["a"].clone(), given["b"].clone()];
    if parts.iter().any(Value::is_complex) {
        crate::bail!("the parts of a complex number are real");
    }
    let shape =
        crate::tensor::broadcast_shapes(&builder.shape(&parts[0])?, &builder.shape(&parts[1])?)?;
    for part in &mut parts {
        *part = builder.broadcast(part, &shape)?;
    }
    Ok(Value::Complex(Box::new(parts)))
}

impl Primitive {
    /// If it works on each part of complex arguments, how many real ones come before those.
    pub(super) fn linear_after(&self) -> Option<usize> {
        use Function::{Add, Arbitrary, Cast, Keep, Neg, Sub, Where};
        match self {
            Self::Move(_) | Self::Sum(..) | Self::Scan(..) | Self::Scatter(..) => Some(0),
            Self::Map(Add | Sub | Neg | Cast(_) | Keep(_) | Arbitrary) => Some(0),
            Self::Map(Where) => Some(1),
            _ => None,
        }
    }
}

impl Builder<'_> {
    /// The real (0) or imaginary (1) part of a tensor or a number.
    pub(super) fn part(&mut self, x: &Value, which: usize) -> Result<Value> {
        match x {
            Value::Complex(parts) => Ok(parts[which].clone()),
            _ if which == 0 => Ok(x.clone()),
            _ => self.broadcast(&0.0.into(), &self.shape(x)?),
        }
    }

    /// What `build` makes of each part of the arguments of a primitive, one of which is complex.
    pub(super) fn on_parts(
        &mut self,
        primitive: &Primitive,
        arguments: &[&Value],
        mut build: impl FnMut(&mut Self, &[&Value]) -> Result<Value>,
    ) -> Result<Value> {
        let is_real = |count: &usize| !arguments[..*count].iter().any(|x| x.is_complex());
        let Some(real) = primitive.linear_after().filter(is_real) else {
            return Err(crate::error!("this is not defined for complex numbers")
                .help("take abs(z), real(z) or imag(z) first"));
        };
        let mut of_part = |which: usize| {
            let part = |(at, x): (usize, &&Value)| self.part(x, if at < real { 0 } else { which });
            let parts: Vec<Value> =
                arguments.iter().enumerate().map(part).collect::<Result<_>>()?;
            build(self, &parts.iter().collect::<Vec<_>>())
        };
        Ok(Value::Complex(Box::new([of_part(0)?, of_part(1)?])))
    }

    /// The rule that stands in for a definition with these arguments, if there is one.
    pub(super) fn complex_rule(
        &self,
        definition: &Definition,
        given: &Arguments,
    ) -> Option<&'static Definition> {
        let mut values = given.0.iter().map(|(_, value)| value);
        let is_number =
            |x: &Value| matches!(x, Value::Complex(_) | Value::Tensor(_) | Value::Number(..));
        // `c == None` asks of no part.
        let asks_kind = definition.name() == "equal" && !values.clone().all(is_number);
        if asks_kind || !values.any(Value::is_complex) {
            return None;
        }
        self.library
            .get(&*format!("_complex_{}", definition.name().trim_start_matches('_')))
            .copied()
    }
}

"""Elementwise functions that NumPy and PyTorch share, as templates over their operands."""

_NATIVE = (
    "abs sign square reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan atan "
    "tanh sinh cosh sigmoid erf erfc relu silu mish floor ceil trunc round isnan isinf isfinite"
)

FORMULAS = {name: name + "({0})" for name in _NATIVE.split()} | {
    "neg": "-({0})",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "pow": "pow({0}, {1})",
    "floor_divide": "{0} // {1}",
    "remainder": "{0} % {1}",
    "fmod": "sign({0}) * (abs({0}) % abs({1}))",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "fmax": "where(isnan({0}), {1}, where(isnan({1}), {0}, maximum({0}, {1})))",
    "fmin": "where(isnan({0}), {1}, where(isnan({1}), {0}, minimum({0}, {1})))",
    "copysign": "where(({1} < 0) | (1 / {1} < 0), -abs({0}), abs({0}))",
    "hypot": "sqrt(square({0}) + square({1}))",
    "asin": "atan({0} / sqrt((1 - {0}) * (1 + {0})))",
    "acos": "2 * atan(sqrt((1 - {0}) / (1 + {0})))",
    "atanh": "(log1p({0}) - log1p(-{0})) / 2",
    "asinh": "sign({0}) * log1p(abs({0}) + abs({0}) / (abs(1 / {0}) + sqrt(1 + square(1 / {0}))))",
    "acosh": "log1p({0} - 1 + sqrt({0} - 1) * sqrt({0} + 1))",
    "atan2": "where(({0} == 0) & ({1} == 0), 0.0, atan({0} / {1})) + where(({1} < 0) | "
    "(1 / {1} < 0), where(({0} < 0) | (1 / {0} < 0), -pi, pi), 0.0)",
    "logaddexp": "maximum({0}, {1}) + log1p(exp(where({0} == {1}, 0.0, -abs({0} - {1}))))",
    "where": "where({0}, {1}, {2})",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "gt": "{0} > {1}",
    "ge": "{0} >= {1}",
    "logical_not": "{0} == 0",
    "logical_and": "({0} != 0) & ({1} != 0)",
    "logical_or": "({0} != 0) | ({1} != 0)",
    "logical_xor": "({0} != 0) ^ ({1} != 0)",
    "bitwise_not": "-1 - {0}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "bitwise_left_shift": "{0} << {1}",
    "bitwise_right_shift": "{0} >> {1}",
}

# What these mean where the result is a truth value.
LOGICAL = {
    "add": "logical_or",
    "maximum": "logical_or",
    "mul": "logical_and",
    "minimum": "logical_and",
    "bitwise_not": "logical_not",
}
COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
# These give a floating-point result with no rounding.
EXACT = {"abs", "neg", "sign", "relu", "floor", "ceil", "trunc", "round", "where", "copysign"}
EXACT |= {"maximum", "minimum", "fmax", "fmin"}


def formula(name: str, dtype: str, *operands: object) -> str:
    """The text of one of them, for a result of type `dtype`."""
    return FORMULAS[LOGICAL.get(name, name) if dtype == "bool" else name].format(*operands)


def product(x: object, length: int, axis: int) -> str:
    """The product along an axis, which stays, as its factors in turn."""
    return " * ".join(sliced(x, axis, f"{at}:{at + 1}") for at in range(length))


def sliced(x: object, axis: int, index: object) -> str:
    return f"{x}[{':, ' * axis}{index}]"

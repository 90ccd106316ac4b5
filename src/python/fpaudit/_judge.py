"""`judge` and `check`, and the reading of a reference and its inputs."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import _native
from ._audit import Judgement, listeners, require
from ._native import Findings

Reference = str | Callable[..., Any]

_FORMATS = ("dtype", "output", "accumulate", "round_inputs")
_OPTIONS = (*_FORMATS, "rounding", "expect", "name")


class Output(NamedTuple):
    """How one output of a reference is computed."""

    text: str
    parameters: dict[str, Any]
    inputs: dict[Any, Any]
    name: str = "result"
    # The format that a traced function gives it.
    format: str | None = None


def split_options(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Parts fpaudit's own options from the keywords that belong to the reference."""
    options = {key: keywords[key] for key in _OPTIONS if keywords.get(key) is not None}
    for key in _FORMATS:
        if key in options:
            from ._arrays import dtype_name

            options[key] = dtype_name(options[key])
    return options, {key: value for key, value in keywords.items() if key not in _OPTIONS}


def outputs_of(
    reference: Reference, inputs: Sequence[Any], keywords: dict[str, Any]
) -> list[Output]:
    """A name or an expression with its inputs, or each floating-point output of a function."""
    if isinstance(reference, str):
        return [_written(reference, inputs, keywords)]
    if not callable(reference):
        found = type(reference).__name__
        raise TypeError(
            f"the reference is a name, an expression or a function, not {found}; "
            "to set two arrays side by side, use fpaudit.compare"
        )
    from ._trace import trace

    function = functools.partial(reference, **keywords) if keywords else reference
    traced = trace(function, inputs)
    return [Output(it.expression, {}, it.inputs, it.name, it.output) for it in traced]


@functools.lru_cache
def _input_names(text: str) -> list[str]:
    return _native.input_names(text)


def _written(text: str, inputs: Sequence[Any], keywords: dict[str, Any]) -> Output:
    is_named = (
        len(inputs) == 1 and isinstance(inputs[0], Mapping) and not hasattr(inputs[0], "shape")
    )
    given: dict[Any, Any] = dict(inputs[0] if is_named else enumerate(inputs))
    parameters = {}
    for key, value in keywords.items():
        if key in given:
            raise TypeError(f"the input {key} is given twice")
        is_scalar = text.isidentifier() and not getattr(value, "shape", ())
        if is_scalar and key not in _input_names(text):
            parameters[key] = value.item() if hasattr(value, "item") else value
        else:
            given[key] = value
    given = {key: value for key, value in given.items() if value is not None}
    if any(type(value) in (bool, int, float, complex) for value in given.values()):
        return _with_literals(text, parameters, given)
    return Output(text, parameters, given)


def _with_literals(text: str, parameters: dict[str, Any], given: dict[Any, Any]) -> Output:
    """Writes Python's numbers into the expression. As arrays they would declare the format f64."""
    names = _input_names(text)
    if any(isinstance(key, int) and (key >= len(names) or names[key] in given) for key in given):
        raise ValueError(f"there are too many inputs\n  help: the inputs are {' '.join(names)}")
    named = {names[key] if isinstance(key, int) else key: value for key, value in given.items()}
    numbers = {
        name: named.pop(name) for name in names if type(named.get(name)) in (bool, int, float, complex)
    }
    if text.isidentifier():
        arguments = [name if name in named or name in numbers else "None" for name in names]
        arguments += [f"{key}={value!r}" for key, value in parameters.items()]
        text = f"{text}({', '.join(arguments)})"
    return Output("".join(f"{name} = {it!r}\n" for name, it in numbers.items()) + text, {}, named)


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """What nested tuples, lists and dicts hold, in order and with dotted names."""
    if isinstance(value, (tuple, list, Mapping)) and not hasattr(value, "shape"):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(item, f"{path}.{key}" if path else str(key))
    elif value is not None:
        yield path, value


def _floating_outputs(result: Any, outputs: list[Output]) -> tuple[list[Any], str | None]:
    """The part of a result that goes with each output, and a note on those that go with none."""
    found = list(leaves(result, "result"))
    floating = {path: it for path, it in found if "float" in str(getattr(it, "dtype", type(it)))}
    if len(floating) != len(outputs):
        raise ValueError(
            f"the result has {len(floating)} floating-point outputs, "
            f"and the reference gives {len(outputs)}"
        )
    names = [output.name for output in outputs]
    results = [floating[name] for name in (names if floating.keys() == {*names} else floating)]
    others = ", ".join(path for path, _ in found if path not in floating)
    return results, f"Not judged, since they are not floating point: {others}." if others else None


def _has_format(array: Any, format: str) -> bool:
    from ._arrays import library_name

    return str(getattr(array, "dtype", "float64")).removeprefix("torch.") == library_name(format)


def prepare(
    result: Any, reference: Reference, inputs: Sequence[Any], keywords: Mapping[str, Any]
) -> Callable[[bool], Findings]:
    """A function that judges the result. Its argument says whether to explain a pass."""
    options, rest = split_options(keywords)
    outputs = outputs_of(reference, inputs, rest)
    results, note = [result], None
    if callable(reference):
        results, note = _floating_outputs(result, outputs)
        options.setdefault("name", getattr(reference, "__name__", type(reference).__name__))

    def audit(names_cause: bool) -> Findings:
        parts = []
        for output, value in zip(outputs, results):
            own = {**options, "names_cause": names_cause}
            # A reference that ends in a wider format than the result's only means to be accurate.
            if output.format and _has_format(value, output.format):
                own.setdefault("output", output.format)
            if len(outputs) > 1:
                own["name"] += f": {output.name}"
            parts.append(_native.judge(output.text, output.parameters, output.inputs, value, own))
        return Findings.merge(parts, note) if note or len(parts) > 1 else parts[0]

    return audit


def judge(result: Any, reference: Reference, /, *inputs: Any, **options: Any) -> Judgement:
    """Judges a result against the exact answer for its inputs.

    The reference is an operation's name, an expression, or a PyTorch or NumPy function. The inputs
    come in its order, or by name in one dict. The options `dtype`, `output`, `accumulate` and
    `round_inputs` declare formats, `rounding` says how the result was rounded, `expect` lists the
    verdicts that pass, and `name` names the case. Any other keyword goes to the reference.
    """
    return Judgement(prepare(result, reference, inputs, options)(True))


def check(result: Any, reference: Reference, /, *inputs: Any, **options: Any) -> Judgement:
    """Like `judge`, but raises `AuditFailure`, an AssertionError, unless the result passes."""
    __tracebackhide__ = True
    audit = prepare(result, reference, inputs, options)
    judgement = Judgement(audit(bool(listeners)))
    if judgement.passed and not listeners:
        judgement._explain = functools.partial(audit, True)
    return require(judgement, inputs)

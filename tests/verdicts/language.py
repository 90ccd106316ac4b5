"""fpaudit's expressions, evaluated by NumPy in the format of the arrays that they are given.

`Plain` on wide arrays is the truth. On f32 arrays it and its subclasses are three sound kernels.
"""

import ast
import math
from functools import partial

import mpmath
import numpy as np
import scipy.special
import summation
from formats import through
from numpy.lib.stride_tricks import sliding_window_view

AS_IN_NUMPY = """exp exp2 expm1 log log2 log1p sqrt abs sign sin cos tanh floor ceil maximum minimum
    where square reciprocal max min einsum concat stack transpose swapaxes reshape pad take
    take_along_axis inf""".split()  # noqa: SIM905


class MatmulAsCall(ast.NodeTransformer):
    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.MatMult):
            return ast.Call(ast.Name("product", ast.Load()), [node.left, node.right], [])
        return node


def special(name, x):
    """SciPy has no error function in long double."""
    if x.dtype != np.longdouble:
        return getattr(scipy.special, name)(x)
    with mpmath.workdps(25):
        values = [getattr(mpmath, name)(mpmath.mpf(str(value))) for value in x.flat]
        return np.array([str(v) if abs(v) > 1e-320 else "0" for v in values], x.dtype).reshape(
            x.shape
        )


def windows(x, taps, stride, padding, dilation=1, fill=0.0):
    """x as (batch, channels, *positions, *taps)."""
    rank = len(taps)
    x = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * rank, constant_values=fill)
    spans = [(n - 1) * dilation + 1 for n in taps]
    steps: list = [..., *[slice(None, None, stride)] * rank]
    steps += [slice(None, None, dilation)] * rank
    return sliding_window_view(x, spans, tuple(range(2, 2 + rank)))[tuple(steps)]


def per_channel(vector, x):
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def visible(queries, keys, causal=False, align="start", window=None):
    behind = np.arange(queries)[:, None] + (keys - queries) * (align == "end") - np.arange(keys)
    return ((behind >= 0) | (not causal)) & (behind < (window or math.inf))


def mask_scores(scores, mask):
    if mask is None:
        return scores
    return np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask


class Plain:
    """Every function as NumPy would have it. `narrow(x)` rounds to the declared format."""

    def __init__(self, format="f64"):
        self.format = format
        self.conv1d = self.conv2d = self.conv3d = self.conv
        self.conv_transpose1d = self.conv_transpose2d = self.conv_transpose
        self.erf, self.erfc = partial(special, "erf"), partial(special, "erfc")

    def __getattr__(self, name):
        if name not in AS_IN_NUMPY:
            raise AttributeError(name)
        return getattr(np, name)

    def evaluate(self, text, inputs, **options):
        """`text` is an expression, or the name of an operation whose parameters are `options`."""
        if text.isidentifier() and text not in inputs:
            return np.asarray(getattr(self, text)(*inputs.values(), **options))
        tree = ast.fix_missing_locations(MatmulAsCall().visit(ast.parse(text)))
        names = {name: getattr(self, name) for name in (*AS_IN_NUMPY, *dir(self))} | inputs
        last = ast.Expression(tree.body.pop().value)
        exec(compile(tree, text, "exec"), names)  # noqa: S102
        return np.asarray(eval(compile(last, text, "eval"), names))

    def narrow(self, x):
        return through(x, self.format)

    def cast(self, x, to):
        return through(x, to)

    def add_up(self, terms):
        return terms.sum(-1)

    def product(self, a, b):
        return a @ b

    def sum(self, x, axis=None, keepdims=False):
        axes = tuple(range(x.ndim) if axis is None else np.atleast_1d(axis))
        moved = np.ascontiguousarray(np.moveaxis(x, axes, range(-len(axes), 0)))
        total = np.asarray(self.add_up(moved.reshape(*moved.shape[: -len(axes)], -1)))
        return np.expand_dims(total, axes) if keepdims else total

    def mean(self, x, axis=None, keepdims=False):
        total = self.sum(x, axis, keepdims)
        return total / (x.size // total.size)

    def var(self, x, axis=None, keepdims=False, correction=1):
        total = self.sum((x - self.mean(x, axis, True)) ** 2, axis, keepdims)
        return total / (x.size // total.size - correction)

    def std(self, x, **options):
        return np.sqrt(self.var(x, **options))

    def norm(self, x, axis=None, keepdims=False):
        return np.sqrt(self.sum(x * x, axis, keepdims))

    def cumsum(self, x, axis=-1):
        return x.cumsum(axis)

    def scatter_add(self, x, index, src):
        x = x.copy()
        np.add.at(x, (index, np.arange(x.shape[1])), src)
        return x

    def matmul(self, a, b, c=None, alpha=1.0, beta=1.0, transpose_b=False):
        scaled = alpha * self.product(a, b.mT if transpose_b else b)
        return scaled if c is None else scaled + beta * c

    def dot(self, a, b):
        return self.sum(a * b)

    def rsqrt(self, x):
        return 1 / np.sqrt(x)

    def relu(self, x):
        return np.maximum(x, 0)

    def clamp(self, x, low, high):
        return np.clip(x, low, high)

    def sigmoid(self, x):
        small = self.exp(-abs(x))
        return np.where(x < 0, small, 1) / (1 + small)

    def silu(self, x):
        return x * self.sigmoid(x)

    def softplus(self, x):
        return np.maximum(x, 0) + np.log1p(self.exp(-abs(x)))

    def gelu(self, x, approximate="none"):
        one = x.dtype.type(1)
        if approximate == "tanh":
            return x * self.sigmoid(np.sqrt(2 / np.arctan(one)) * (x + 0.044715 * x**3))
        return x / 2 * self.erfc(-x / np.sqrt(2 * one))

    def logsumexp(self, x, axis=None, keepdims=False):
        top = x.max(axis, keepdims=True)
        result = top + np.log(self.sum(self.exp(x - top), axis, True))
        return result if keepdims else result.squeeze(axis)

    def softmax(self, x, axis=-1):
        weights = self.exp(x - x.max(axis, keepdims=True))
        return weights * self.reciprocal(self.sum(weights, axis, True))

    def log_softmax(self, x, axis=-1):
        gaps = x - x.max(axis, keepdims=True)
        return gaps - np.log(self.sum(self.exp(gaps), axis, True))

    def cross_entropy(self, x, target, reduction="mean", ignore_index=-100):
        counts = target != ignore_index
        picked = np.take_along_axis(self.log_softmax(x), (target * counts)[:, None], -1)[:, 0]
        losses = np.where(counts, -picked, 0)
        if reduction == "none":
            return losses
        return self.sum(losses) / (int(counts.sum()) if reduction == "mean" else 1)

    def rms_norm(self, x, weight, eps):
        return x * self.rsqrt(self.mean(x * x, -1, True) + eps) * weight

    def standardize(self, x, axis, eps):
        return (x - self.mean(x, axis, True)) * self.rsqrt(self.var(x, axis, True, 0) + eps)

    def layer_norm(self, x, weight, bias, eps=1e-5):
        return self.standardize(x, -1, eps) * weight + bias

    def group_norm(self, x, weight, bias, groups, eps=1e-5):
        scaled = self.standardize(x.reshape(len(x), groups, -1), -1, eps).reshape(x.shape)
        return scaled * per_channel(weight, x) + per_channel(bias, x)

    def batch_norm(self, x, weight, bias, mean=None, var=None, eps=1e-5):
        if mean is None:
            scaled = self.standardize(x, (0, *range(2, x.ndim)), eps)
        else:
            scaled = (x - per_channel(mean, x)) * self.rsqrt(per_channel(var, x) + eps)
        return scaled * per_channel(weight, x) + per_channel(bias, x)

    def rope(self, x, cos, sin, interleaved=False):
        a, b = (x[..., ::2], x[..., 1::2]) if interleaved else np.split(x, 2, -1)
        turned = [a * cos - b * sin, b * cos + a * sin]
        return np.stack(turned, -1 if interleaved else -2).reshape(x.shape)

    def scores(self, q, k, mask=None, scale=None, softcap=None, **reach):
        k = k.repeat(q.shape[1] // k.shape[1], 1)
        scores = self.product(q, k.mT) * (scale or 1 / np.sqrt(q.dtype.type(q.shape[-1])))
        if softcap:
            scores = softcap * np.tanh(scores / softcap)
        return mask_scores(mask_scores(scores, mask), visible(*scores.shape[-2:], **reach))

    def attention(self, q, k, v, mask=None, **options):
        scores = self.scores(q, k, mask, **options)
        weights = np.where(scores.max(-1, keepdims=True) == -np.inf, 0, self.softmax(scores))
        return self.product(weights, v.repeat(q.shape[1] // v.shape[1], 1))

    def conv(self, x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
        patches = windows(x, weight.shape[2:], stride, padding, dilation)
        positions, terms = patches.shape[2 : x.ndim], weight[0].size
        patches = np.moveaxis(patches, range(2, x.ndim), range(2 - x.ndim, 0))
        filters = weight.reshape(groups, -1, terms)
        result = self.product(filters, patches.reshape(len(x), groups, terms, -1))
        result = result.reshape(len(x), -1, *positions)
        return result if bias is None else result + per_channel(bias, x)

    def conv_transpose(self, x, weight, bias=None, stride=1, padding=0):
        spread = np.zeros((*x.shape[:2], *((n - 1) * stride + 1 for n in x.shape[2:])), x.dtype)
        spread[(slice(None),) * 2 + (slice(None, None, stride),) * (x.ndim - 2)] = x
        flipped = np.flip(weight, tuple(range(2, x.ndim))).swapaxes(0, 1)
        return self.conv(spread, flipped, bias, padding=weight.shape[-1] - 1 - padding)

    def max_pool2d(self, x, kernel, stride, padding):
        return windows(x, (kernel, kernel), stride, padding, fill=-np.inf).max((-1, -2))

    def avg_pool2d(self, x, kernel, stride, padding):
        return self.mean(windows(x, (kernel, kernel), stride, padding), (-2, -1))


class Loop(Plain):
    """What a loop in C gives: every sum is one running sum."""

    def add_up(self, terms):
        return summation.running(terms)

    def product(self, a, b):
        return summation.running(summation.products(a, b))


class Unlucky(Plain):
    """Every sum is a last place off. No kernel, but a floor on the error that a sound one may have."""

    def add_up(self, terms):
        total = terms.sum(-1)
        return total + np.spacing(total) * (total != 0)

    def product(self, a, b):
        return self.add_up((a @ b)[..., None])


def approximately(function, x, ulps):
    """A GPU's special-function unit in f32: off by up to `ulps` before it rounds, but repeatable."""
    x = np.asarray(x)
    if x.dtype != np.float32:
        return function(x)
    scrambled = x.view(np.uint32) * np.uint32(2654435761)
    wobble = np.where(x == np.rint(x), 0, scrambled / 2.0**31 - 1)
    return (function(x.astype(np.float64)) * (1 + wobble * ulps * 2.0**-24)).astype(np.float32)


class Gpu(Plain):
    """What a Triton or CUDA kernel gives. Its ex2 and rsqrt are within 2 ULPs, and its rcp 1."""

    def add_up(self, terms):
        return summation.lanes(terms, 32 if terms.shape[-1] < 2048 else 512)

    def product(self, a, b):
        if self.format in ("f16", "bf16"):
            return summation.tensor_core(self.narrow(a), self.narrow(b), "h100")
        return summation.split(summation.products(a, b), 4)

    def mean(self, x, axis=None, keepdims=False):
        total = self.sum(x, axis, keepdims)
        return total * (total.size / x.size)

    def cumsum(self, x, axis=-1):
        """Hillis and Steele's scan."""
        x, reach = np.moveaxis(x, axis, 0).copy(), 1
        while reach < len(x):
            x[reach:], reach = x[reach:] + x[:-reach], reach * 2
        return np.moveaxis(x, 0, axis)

    def exp2(self, x):
        return approximately(np.exp2, x, 1.5)

    def exp(self, x):
        return self.exp2(x * math.log2(math.e)) if x.dtype == np.float32 else np.exp(x)

    def rsqrt(self, x):
        return approximately(super().rsqrt, x, 1.5)

    def reciprocal(self, x):
        return approximately(np.reciprocal, x, 0.5)

    def sigmoid(self, x):
        return self.reciprocal(1 + self.exp(-x))

    def gelu(self, x, approximate="none"):
        if approximate == "tanh":
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))
        return 0.5 * x * (1 + self.erf(x * math.sqrt(0.5)))

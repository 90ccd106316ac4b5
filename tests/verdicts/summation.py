"""Orders in which kernels add. Each sums the last axis, in the format of the terms."""

import numpy as np
from formats import FORMATS, chop


def running(terms):
    return terms.cumsum(-1)[..., -1]


def in_blocks(terms, size):
    """The last axis as (blocks, size), filled out with zeros."""
    filler = np.zeros((*terms.shape[:-1], -terms.shape[-1] % size), terms.dtype)
    return np.concatenate([terms, filler], -1).reshape(*terms.shape[:-1], -1, size)


def tree(terms):
    """Adds the upper half to the lower until one is left, as a warp's shuffles do."""
    terms = in_blocks(terms, 1 << (terms.shape[-1] - 1).bit_length())[..., 0, :]
    while (half := terms.shape[-1] // 2) > 0:
        terms = terms[..., :half] + terms[..., half:]
    return terms[..., 0]


def lanes(terms, count):
    """Each of `count` threads strides through the terms, and a tree joins them."""
    return tree(running(in_blocks(terms, count).swapaxes(-1, -2)))


def split(terms, parts):
    return running(running(in_blocks(terms, -(-terms.shape[-1] // parts))))


def orders(terms, rng):
    """Few sums may all be lucky, so those are shuffled more often to show how far one can stray."""
    count, parts = terms.shape[-1], int(rng.choice([2, 3, 7, 16, 64]))
    sums = {
        "running": running(terms),
        "backwards": running(terms[..., ::-1]),
        "tree": tree(terms),
        f"split-{parts}": split(terms, parts),
        "atomic-blocks": running(rng.permutation(tree(in_blocks(terms, 32)), axis=-1)),
    }
    sums |= {f"lanes-{n}": lanes(terms, n) for n in (2, 4, 8, 32, 256) if n < count}
    for turn in range(1 if terms.size > 64 * count else 8):
        sums[f"shuffled-{turn}"] = running(terms[..., rng.permutation(count)])
    return sums


def products(a, b):
    """The terms of a @ b, with the summed axis last."""
    return a[..., :, None, :] * np.ascontiguousarray(b.mT)[..., None, :, :]


def accumulate(a, b, format, step):
    """Rounds to `format` once for each `step` products. One at a time in f32 is a chain of FMAs."""
    a, b, total = a.astype(np.float64), b.astype(np.float64), np.zeros(())
    for start in range(0, a.shape[-1], step):
        part = a[..., start : start + step] @ b[..., start : start + step, :]
        total = (total.astype(np.float64) + part).astype(FORMATS[format])
    return total


# The products in one step, and the bits that are kept below f32's last.
TENSOR_CORES = {"v100": (4, 0), "a100": (8, 1), "h100": (16, 2)}


def tensor_core(a, b, generation):
    """Each step lines its addends up with the largest, drops what falls off, and chops the sum."""
    step, guard_bits = TENSOR_CORES[generation]
    blocks = in_blocks(products(a.astype(np.float64), b.astype(np.float64)), step)
    total = np.zeros(blocks.shape[:-2])
    for block, largest in zip(np.moveaxis(blocks, -2, 0), np.moveaxis(abs(blocks).max(-1), -1, 0)):
        unit = np.ldexp(2.0 ** -(24 + guard_bits), np.frexp(np.maximum(largest, abs(total)))[1])
        units = np.trunc(block / unit[..., None]).sum(-1) + np.trunc(total / unit)
        total = chop(units * unit, "f32")
    return total.astype(np.float32)


def welford(x, threads):
    """The mean and the sum of squared deviations: each thread's own, merged by Chan's formula."""
    columns = in_blocks(x, threads)
    present = in_blocks(np.ones(x.shape[-1], x.dtype), threads)
    count, (mean, squares) = (
        np.zeros(threads, x.dtype),
        np.zeros((2, *x.shape[:-1], threads), x.dtype),
    )
    for column, is_there in zip(np.moveaxis(columns, -2, 0), present):
        count = count + is_there
        gap = (column - mean) * is_there
        mean = mean + gap / np.maximum(count, 1)
        squares = squares + gap * (column - mean)
    while (half := len(count) // 2) > 0:
        gap, both = mean[..., half:] - mean[..., :half], count[:half] + count[half:]
        share = count[half:] / np.maximum(both, 1)
        squares = squares[..., :half] + squares[..., half:] + gap * gap * count[:half] * share
        mean, count = mean[..., :half] + gap * share, both
    return mean, squares

"""Fused optimiser steps. Each gives its lists of tensors in the order that it takes them."""

from __future__ import annotations

from functools import partial
from typing import Any

from .elementwise import lerp
from .table import Context, Operand, rule


def _gradient(c: Context, grad: Operand, named: dict[str, Any]) -> tuple[Any, Any]:
    """The gradient as it is left, and as the step uses it."""
    scale = named["grad_scale"]
    left = c.let(f"{grad} / {scale}", grad.dtype) if scale else grad.term
    return left, f"(-{left})" if named["maximize"] else left


def _skips(c: Context, named: dict[str, Any]) -> bool:
    return bool(named["found_inf"] and c.values(named["found_inf"]) == 1)


def _adam(is_decoupled: bool, c: Context, /, **named: Any) -> list[Any]:
    state = [named[it] for it in ("self", "grads", "exp_avgs", "exp_avg_sqs", "max_exp_avg_sqs")]
    after: list[list[Any]] = [[x.term for x in tensors] for tensors in state]
    lr, beta1, beta2, decay = (named[it] for it in ("lr", "beta1", "beta2", "weight_decay"))
    for at, step in enumerate([] if _skips(c, named) else named["state_steps"]):
        x, grad, mean, square = (tensors[at] for tensors in state[:4])
        let, count = partial(c.let, dtype=x.dtype), c.values(step).item()
        after[1][at], grad = _gradient(c, grad, named)
        if decay and is_decoupled:
            x = let(f"{x} * (1 - {lr} * {decay})")
        elif decay:
            grad = let(f"{grad} + {decay} * {x}")
        mean = after[2][at] = let(lerp(c, mean, grad, 1 - beta1))
        square = after[3][at] = let(f"{beta2} * {square} + (1 - {beta2}) * {grad} * {grad}")
        if named["amsgrad"]:
            square = after[4][at] = let(f"maximum({state[4][at]}, {square})")
        spread = f"sqrt({square}) / sqrt(1 - pow({beta2}, {count})) + {named['eps']}"
        after[0][at] = let(f"{x} - {lr} / (1 - pow({beta1}, {count})) * {mean} / ({spread})")
    return after


rule("_fused_adam", by_name=True)(partial(_adam, False))
rule("_fused_adamw", by_name=True)(partial(_adam, True))


@rule("_fused_sgd", by_name=True)
def sgd(c: Context, /, **named: Any) -> list[Any]:
    state = [named[it] for it in ("self", "grads", "momentum_buffer_list")]
    after: list[list[Any]] = [[x.term for x in tensors] for tensors in state]
    momentum, decay = named["momentum"], named["weight_decay"]
    for at, x in enumerate([] if _skips(c, named) else state[0]):
        let = partial(c.let, dtype=x.dtype)
        after[1][at], grad = _gradient(c, state[1][at], named)
        grad = let(f"{grad} + {decay} * {x}") if decay else grad
        if momentum:
            blend = f"{momentum} * {state[2][at]} + (1 - {named['dampening']}) * {grad}"
            speed = after[2][at] = let(grad if named["is_first_step"] else blend)
            grad = let(f"{grad} + {momentum} * {speed}") if named["nesterov"] else speed
        after[0][at] = let(f"{x} - {named['lr']} * {grad}")
    return after


@rule("_amp_foreach_non_finite_check_and_unscale")
def unscale(c: Context, grads: list[Operand], found: Operand, inverse: Operand) -> list[str]:
    seen = f"{found}"
    for grad in grads:
        seen = str(c.let(f"where(all(isfinite({grad})), {seen}, 1.0)", found.dtype, rounds=False))
    return [*(f"{grad} * reshape({inverse}, ())" for grad in grads), seen]

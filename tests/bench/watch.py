"""Time `fpaudit.watch` beside the check that people do by hand, one thread each.

Usage: watch.py [--model NAME] [--dtype float32] [--prompt 64] [--tokens 4]
"""

import argparse
import os
from contextlib import nullcontext
from functools import partial
from typing import Any

os.environ["RAYON_NUM_THREADS"] = "1"

import fpaudit
import torch
from timing import time_call
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers import AutoModelForCausalLM


class ByHand(TorchDispatchMode):
    """Reruns each operator in f64, and takes the largest error."""

    largest = 0.0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(x: Any) -> Any:
            return x.double() if x.is_floating_point() else x

        if func.is_view or func is torch.ops.aten._unsafe_view.default:
            return func(*args, **kwargs or {})
        wide_args, wide_kwargs = tree_map_only(torch.Tensor, widened, (args, kwargs or {}))
        result = func(*args, **kwargs or {})
        for ours, wide in zip(tree_leaves(result), tree_leaves(func(*wide_args, **wide_kwargs))):
            if isinstance(ours, torch.Tensor) and ours.is_floating_point() and ours.numel():
                self.largest = max(self.largest, (ours - wide).abs().max().item())
        return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--prompt", type=int, default=64)
    parser.add_argument("--tokens", type=int, default=4)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    model: Any = AutoModelForCausalLM.from_pretrained(args.model, dtype=getattr(torch, args.dtype))
    ids = torch.randint(model.config.vocab_size, (1, args.prompt))
    cache = model(ids).past_key_values

    def decode() -> None:
        for token in ids[0, : args.tokens]:
            model(token.view(1, 1), past_key_values=cache)

    def under(context: Any, job: Any) -> None:
        with context() as audit:
            job()
        if isinstance(audit, fpaudit.Audit) and not audit.passed:
            raise RuntimeError(audit)

    for name, job in (("prompt", partial(model, ids)), ("decoding", decode)):
        contexts = (nullcontext, ByHand, partial(fpaudit.watch, model))
        bare, peer, ours = (time_call(partial(under, context, job)).cpu for context in contexts)
        print(
            f"{name:9} {ours:6.2f} s, by hand {peer:5.2f} s, bare {bare:5.2f} s: {ours / peer:4.1f}x"
        )


if __name__ == "__main__":
    main()

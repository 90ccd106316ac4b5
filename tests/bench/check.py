"""What one `fpaudit.check` costs beside `torch.testing.assert_close`, on results that pass.

pip install .
python tests/bench/check.py
"""

import timeit
from collections.abc import Callable
from functools import partial

import fpaudit
import torch
from torch.nn import functional


def microseconds(job: Callable[[], object]) -> float:
    timer = timeit.Timer(job)
    calls, _ = timer.autorange()
    return 1e6 * min(timer.repeat(5, calls)) / calls


def main() -> None:
    torch.manual_seed(0)
    references: dict[str, tuple[Callable[..., torch.Tensor], int]] = {
        "matmul": (torch.matmul, 2),
        "add": (torch.add, 2),
        "softmax": (partial(torch.softmax, dim=-1), 1),
        "layer_norm": (lambda x: functional.layer_norm(x, x.shape[-1:]), 1),
    }
    print("operation     size  assert_close      check  ratio      judge")
    for size in 8, 256:
        for name, (function, count) in references.items():
            inputs = [torch.randn(size, size) for _ in range(count)]
            result = function(*inputs)
            close = microseconds(partial(torch.testing.assert_close, result, result.clone()))
            check = microseconds(partial(fpaudit.check, result, name, *inputs))
            judge = microseconds(partial(fpaudit.judge, result, name, *inputs))
            times = f"{close:10.0f} us {check:7.0f} us {check / close:6.1f} {judge:7.0f} us"
            print(f"{name:12} {size:5} {times}")


if __name__ == "__main__":
    main()

"""The package and the interpreter that it lives in."""

import subprocess
import sys
import textwrap

import pytest


def python(program):
    program = "import fpaudit, numpy as np\n" + textwrap.dedent(program)
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_check_of_numpy_arrays_imports_no_other_library():
    program = """
        import sys
        fpaudit.check(np.float64(3), "sum", np.ones(3))
        print(*{"torch", "jax", "scipy", "pytest"} & set(sys.modules))
    """
    assert python(program) == []


def test_other_threads_run_and_ctrl_c_is_answered_during_a_call():
    program = """
        import os, signal, threading
        x = np.broadcast_to(np.ones(2**18), (2**18, 2**18))
        threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            fpaudit.compare(x, x)
        except KeyboardInterrupt:
            print("interrupted", fpaudit.exact("sum", np.ones(3)))
    """
    assert python(program) == ["interrupted", "3.0"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_a_lack_of_memory_raises_and_later_calls_work():
    program = """
        import resource
        a, b = np.ones((8000, 1)), np.ones((1, 8000))
        # The first large call settles the limit that work is refused by in advance.
        fpaudit.exact("matmul", a[:2000], b[:, :2000])
        fpaudit.check(np.ones((800, 800)), "matmul", a[:800], b[:, :800])
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 400_000_000, -1))
        try:
            fpaudit.exact("matmul", a, b)
        except MemoryError:
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
            print("refused", fpaudit.exact("sum", np.ones(3)))
    """
    assert python(program) == ["refused", "3.0"]


def test_a_forked_child_can_check():
    program = """
        import os
        fpaudit.exact("sum", np.ones(3))
        if os.fork() == 0:
            print(fpaudit.exact("sum", np.ones(4)), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(program) == ["4.0"]


def test_flushing_in_the_host_changes_no_answer_and_stays_on():
    program = """
        import torch
        x = np.array([1, 2, 4], np.uint32).view(np.float32)
        assert torch.set_flush_denormal(True)
        total = fpaudit.exact("sum", torch.from_numpy(x))
        print(total.view(torch.int32).item(), fpaudit.compare(x, x[::-1]).passed)
        print((x * 2).view(np.uint32).max())
    """
    assert python(program) == ["7", "False", "0"]


def test_the_command_reports_misuse_with_status_2():
    done = subprocess.run(
        [sys.executable, "-m", "fpaudit", "jugde"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 2 and "Usage: fpaudit" in done.stderr

"""Is it rounding or a bug? Assertions for numerical code that need no tolerance.

fpaudit.check(y, "matmul", a, b)
fpaudit.check(y, "silu(g) * u", {"g": g, "u": u})
fpaudit.check(y, reference_function, x, w)
"""

from ._audit import Audit, AuditFailure, Judgement
from ._commands import compare, exact, run
from ._fuzz import fuzz
from ._judge import check, judge
from ._models import ModelComparison, compare_models
from ._native import VERSION as __version__
from ._watch import Watch, watch

__all__ = [
    "Audit",
    "AuditFailure",
    "Judgement",
    "ModelComparison",
    "Watch",
    "__version__",
    "check",
    "compare",
    "compare_models",
    "exact",
    "fuzz",
    "judge",
    "run",
    "watch",
]

"""Each library's entries for the layers of a model. `library.Entry` gives their form.

No library is imported here, since any may be missing: an entry is handed its own.
"""

from .library import Table

NUMPY: Table = {}

# These take dense NumPy arrays.
SCIPY: Table = {}

TORCH: Table = {}

# These run under `jax.jit`, with the inputs traced and the parameters fixed.
JAX: Table = {}

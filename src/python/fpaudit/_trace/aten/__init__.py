"""ATen operators as expressions. Importing a family's file enters its rules in the table."""

from . import (
    attention,
    elementwise,
    indexing,
    moves,
    norms,
    optimisers,
    products,
    quantised,
    reductions,
    spatial,
)

__all__ = [
    "attention",
    "elementwise",
    "indexing",
    "moves",
    "norms",
    "optimisers",
    "products",
    "quantised",
    "reductions",
    "spatial",
]

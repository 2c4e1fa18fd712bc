"""Histogram trees. They know statistics, never families."""

from jaxdist.trees.bundles import Bundles
from jaxdist.trees.constraints import Constraints
from jaxdist.trees.effects import add_effects, fit_effects
from jaxdist.trees.grow import grow, grow_coarse
from jaxdist.trees.leaves import Newton, fit_leaves
from jaxdist.trees.linear import tilt
from jaxdist.trees.split import Search
from jaxdist.trees.tree import Features, Splits, Tree, evaluate, route

__all__ = [
    "Bundles", "Constraints", "Features", "Newton", "Search", "Splits", "Tree", "add_effects", "evaluate",
    "fit_effects", "fit_leaves", "grow", "grow_coarse", "route", "tilt",
]  # fmt: skip

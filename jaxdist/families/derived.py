"""CDF, quantiles, moments and CRPS of one row's density, for families that give no closed form."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdist.families.quadrature import FINE, NODES_PER_PANEL, Density, Rule, join, mass_either_side
from jaxdist.families.support import EXACT_COUNTS

_NEWTON_STEPS = 12


def _expectation(density: Density, rule: Rule, values: Array) -> Array:
    """Σ mass · values, or ±∞ (NaN if both) where an outermost panel shows that the integral diverges."""
    terms = rule.mass * jnp.where(rule.mass > 0, values, 0)
    if density.effort is not FINE:
        return terms.sum()  # the outermost of a few panels holds much more than the far tail
    n_panel_nodes = (len(density.edges) - 1) * NODES_PER_PANEL
    ends = jnp.stack([terms[-n_panel_nodes:][:NODES_PER_PANEL].sum(), terms[-NODES_PER_PANEL:].sum()])
    diverges = jnp.abs(ends) > 1e-3 * jnp.abs(terms).sum()
    return terms.sum() + jnp.where(diverges, lax.stop_gradient(ends) * jnp.inf, 0).sum()


def mean(density: Density) -> Array:
    rule = density.rule()
    return density.centre + density.spread * _expectation(density, rule, rule.y) / rule.mass.sum()


def variance(density: Density) -> Array:
    rule = density.rule()
    centre = _expectation(density, rule, rule.y) / rule.mass.sum()
    squares = _expectation(density, rule, (rule.y - centre) ** 2)
    return density.spread**2 * jnp.where(jnp.isinf(centre), jnp.inf, squares)


def _sum_minus_integral(density: Density, y: Array) -> Array:
    """What summing the counts below y adds to integrating up to y (Euler and Maclaurin's first term)."""
    if not density.support.discrete:
        return jnp.zeros_like(y)
    before, after = density.prob(jnp.stack([y - 0.5, y + 0.5]))
    return (before - after) / 24


def _tails(density: Density, y: Array) -> tuple[Array, Array]:
    """P(Y ≤ y) and P(Y > y), each summed from its own end to keep small values accurate."""
    atoms, masses = density.atoms(), density.panels().mass.sum(axis=1)
    cut = jnp.floor(y) + 0.5 if density.support.discrete else (y - density.centre) / density.spread
    position = density.position(cut)
    panel, index, edges = jnp.sum(position >= density.edges[1:-1]), jnp.arange(len(masses)), jnp.asarray(density.edges)
    left, right = density.panels(jnp.stack([edges[panel], position, edges[panel + 1]])).mass.sum(axis=1)
    if density.support.discrete:
        correction = jnp.where(cut > EXACT_COUNTS - 1, _sum_minus_integral(density, cut), 0)
    else:
        correction = density.prob(cut) * (cut - lax.stop_gradient(cut))  # 0, with the slope of the CDF in y
    atom_below = (atoms.y <= cut) | (cut > EXACT_COUNTS - 1)
    below = atoms.mass.sum(where=atom_below) + masses.sum(where=index < panel) + left + correction
    above = atoms.mass.sum(where=~atom_below) + masses.sum(where=index > panel) + right - correction
    return below / (below + above), above / (below + above)


def cdf(density: Density, y: Array) -> Array:
    return _tails(density, y)[0]


def sf(density: Density, y: Array) -> Array:
    return _tails(density, y)[1]


def quantile(density: Density, level: Array) -> Array:
    if density.support.discrete:
        return lax.stop_gradient(_invert(density, level))
    # The derivatives are those that keep cdf(quantile) at the level.
    return lax.custom_root(
        lambda y: jnp.where(density.support.atom & (y == 0), y, cdf(density, y) - level),
        lax.stop_gradient(_invert(density, level)),
        solve=lambda _, root: root,
        tangent_solve=lambda linear, change: change / linear(jnp.ones_like(change)),
    )


def _invert(density: Density, level: Array) -> Array:
    atoms, masses = density.atoms(), density.panels().mass.sum(axis=1)
    at_edges = atoms.mass.sum() + jnp.pad(jnp.cumsum(masses), (1, 0))
    target = level * at_edges[-1]
    panel = jnp.sum(at_edges[1:-1] < target)
    start, end = jnp.asarray(density.edges)[panel], jnp.asarray(density.edges)[panel + 1]

    def newton(_: int, bracket: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, position, high = bracket
        y, slope = density.at(position)
        inside = density.panels(jnp.stack([start, position])).mass.sum()
        excess = at_edges[panel] + inside + _sum_minus_integral(density, y) - target
        low, high = jnp.where(excess < 0, position, low), jnp.where(excess < 0, high, position)
        proposal = position - excess / slope
        return low, jnp.where((proposal >= low) & (proposal <= high), proposal, (low + high) / 2), high

    slack = (end - start) / 4  # the root may lie on an edge, or for counts just beyond it
    y, _ = density.at(lax.fori_loop(0, _NEWTON_STEPS, newton, (start - slack, (start + end) / 2, end + slack))[1])
    if not density.support.discrete:
        return density.centre + density.spread * jnp.where(target <= at_edges[0], 0, y)
    # The small allowances make the quantile of cdf(k) come back as k.
    exact = jnp.sum(jnp.cumsum(atoms.mass[: EXACT_COUNTS - 1]) < target * (1 - 1e-12))
    return jnp.where(exact < EXACT_COUNTS - 1, exact, jnp.ceil(y - 0.5 - 1e-6))


def crps(density: Density, y: Array) -> Array:
    """Twice the pinball loss averaged over levels, a form that is finite even where the mean is not."""
    y = (y - density.centre) / density.spread
    atoms = density.atoms()
    # The kink at y becomes an edge. This puts it in order faster than a sort.
    lower, upper = (jnp.asarray(each, y.dtype) for each in (np.append(-1, density.edges), np.append(density.edges, 1)))
    panels = density.panels(jnp.clip(density.position(y), lower, upper))
    rule = join(atoms, panels)
    below, above = mass_either_side(atoms, panels)
    return 2 * density.spread * _expectation(density, rule, jnp.abs(rule.y - y) * jnp.where(rule.y > y, above, below))

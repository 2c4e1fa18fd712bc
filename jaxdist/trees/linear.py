"""Linear leaves: a ridge regression in each leaf, on the features that its path splits on."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxdist.arrays import lookup
from jaxdist.trees.constraints import merge, slope_ties
from jaxdist.trees.leaves import Newton
from jaxdist.trees.solve import solve
from jaxdist.trees.sums import choose, sum_by_slot, total
from jaxdist.trees.tree import Tree, path_inputs


def tilt(tree: Tree, inputs: Array, leaf: Array, channels: list[Array], rule: Newton, count: int) -> Tree:
    """Make the leaves linear, for those of the first `count` margins that ask for it."""
    half = len(channels) // 2

    def fit(k: Array) -> tuple[Array, Array]:
        own, path = jax.tree.map(lambda array: array[k], rule), path_inputs(tree.splits, inputs, leaf, tree.depth)
        grad, curvature = (jnp.vstack(part)[k] for part in (channels[1 : 1 + half], channels[1 + half :]))

        def in_leaves(leaf: Array, path: Array, cover: Array) -> tuple[Array, Array]:
            slope, centre = fit_slopes(leaf, path, grad, curvature, cover, own.ridge, own.max_step)
            return jnp.where(cover[None] >= own.min_weight, slope, 0), centre

        if own.constraints is None:
            return in_leaves(leaf, path, tree.cover)
        tied = slope_ties(own.constraints.on_paths(tree.splits, tree.depth, own.depth), tree.oblivious)
        (cover,), place = merge(tree.cover[None], tied)
        slope, centre = in_leaves(choose(place, leaf), jnp.where(tied[:, leaf], 0, path), cover)
        return slope[:, place], centre[:, place]

    def fit_if_wanted(k: Array) -> tuple[Array, Array]:
        # In a shared tree, slopes by leaf would give a shallower margin more depth than it asked for.
        wanted = jnp.isfinite(rule.ridge[k]) & (rule.depth[k] == rule.depth.max())
        flat = jnp.zeros((tree.depth, len(tree.cover)), tree.cover.dtype)
        return lax.cond(wanted, fit, lambda _: (flat, flat), k)

    slope, centre = lax.map(fit_if_wanted, jnp.arange(count))
    at_centre = jnp.pad((slope * centre).sum(axis=1), ((0, len(tree.value) - count), (0, 0)))
    return tree._replace(value=tree.value - at_centre, slope=slope, centre=centre)


def fit_slopes(
    leaf: Array, inputs: Array, grad: Array, curvature: Array, cover: Array, ridge: Array, max_step: Array
) -> tuple[Array, Array]:
    """Slopes [depth, n_leaves] on `inputs` [depth, n_rows], and the centres about which they turn.

    `grad` and `curvature` [n_rows] are weighted. `ridge` counts rows whose Newton steps have a mean square of 1,
    so it fades with the noise. A centre is the leaf's mean input, so its mean step stays.
    """
    n_leaves, depth = len(cover), len(inputs)
    # Rows are interleaved once, so that each sum adds whole vectors. Their first lanes come again at the end.
    lanes = depth + -depth % 4
    wrapped = np.arange(lanes + lanes // 2) % lanes
    interleaved = jnp.pad(inputs, ((0, lanes - depth), (0, 0)))[wrapped].T.astype(cover.dtype)

    def sums(rows: Array) -> Array:
        return sum_by_slot(leaf, rows, n_leaves).T

    mass = sums(curvature[:, None])
    mass = jnp.where(mass > 0, mass, 1)
    centre = sums(curvature[:, None] * interleaved[:, :lanes]) / mass
    # Centring first keeps a narrow leaf's covariance from cancelling away in float32.
    centred = interleaved - lookup(centre[wrapped].T, leaf)
    pull, weighted = sums(grad[:, None] * centred[:, :lanes])[:depth] / mass, curvature[:, None] * centred[:, :lanes]
    # The matrix is symmetric, so half of its cyclic diagonals give it whole.
    diagonals = lax.map(
        lambda shift: sums(weighted * lax.dynamic_slice_in_dim(centred, shift, lanes, 1)), jnp.arange(lanes // 2 + 1)
    )
    row, column = np.indices((depth, depth))
    shift = (column - row) % lanes
    covariance = diagonals[np.minimum(shift, lanes - shift), np.where(2 * shift <= lanes, row, column)] / mass[None]

    # A path may split on one feature twice, which only the ridge keeps from being singular.
    noise = total(grad * (grad / jnp.where(curvature > 0, curvature, 1))) / total(curvature)
    damping = ridge * noise / jnp.where(cover > 0, cover, 1) + 2e-6 * jnp.trace(covariance) + 1e-9
    slope = -solve(covariance + jnp.eye(depth, dtype=cover.dtype)[:, :, None] * damping[None, None], pull)[0]
    size = jnp.sqrt(jnp.maximum(-(slope * pull).sum(axis=0), 1e-30))  # at least the root mean square step
    slope *= jnp.minimum(1, jnp.minimum(max_step, 1e15) / size)[None]
    return slope, centre[:depth]

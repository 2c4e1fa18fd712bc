"""The settings `monotone`, `features` and `interactions`: from what a user wrote to arrays for the trees."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxdist.config import CONSTRAINTS, OTHERS, Config
from jaxdist.data.tables import Schema
from jaxdist.families import Family
from jaxdist.families.params import SOFTMAX
from jaxdist.messages import unknown
from jaxdist.trees import Constraints


def spelt_out(config: Config, schema: Schema, family: Family) -> Config:
    """The Config with each constraint as a dict by parameter name, and its columns by name."""
    if not config.is_constrained:
        return config
    if config.learner != "trees":
        raise ValueError("monotone, features and interactions constrain trees, so they need learner='trees'.")

    def columns(setting: str, given: Any) -> tuple[str, ...]:
        return tuple(sorted(schema.name_of(each, f"column in {setting}") for each in given))

    spell = {
        "monotone": lambda given: {schema.name_of(c, "column in monotone"): sign for c, sign in given.items() if sign},
        "features": lambda given: columns("features", given),
        "interactions": lambda given: tuple(sorted(columns("interactions", group) for group in given)),
    }
    settings: dict[str, Any] = {
        setting: {name: spell[setting](given) for name, given in _by_param(config, setting, family).items()} or None
        for setting in CONSTRAINTS
    }
    for name, directions in (settings["monotone"] or {}).items():
        _require_order(name, directions, schema, family)
    return config.replace(**settings)


def _by_param(config: Config, setting: str, family: Family) -> dict[str, Any]:
    given = getattr(config, setting)
    if setting == "monotone" and given and not isinstance(next(iter(given.values())), Mapping):
        # A spread seldom moves with the mean. But a quantile is the sum of both its parameters.
        given = dict.fromkeys(family.param_names[: None if family.scoring_rule == "pinball" else 1], given)
    given = given if isinstance(given, Mapping) else {OTHERS: given}
    for name in given:
        if name not in (*family.param_names, OTHERS):
            raise ValueError(unknown(f"parameter in {setting}", name, family.param_names))
    own = {name: given.get(name, given.get(OTHERS)) for name in family.param_names}
    return {name: each for name, each in own.items() if each is not None}


def _require_order(name: str, directions: Mapping[str, int], schema: Schema, family: Family) -> None:
    if directions and family.margin_params[family.columns(name)[0]].link is SOFTMAX:
        raise ValueError(f"The entries of {name!r} add up to 1, so they cannot all be monotone.")
    for column in directions:
        if column in schema.categories:
            raise ValueError(
                f"Column {column!r} is categorical. To be monotone in its order, pass its codes as numbers."
            )


def as_arrays(config: Config, schema: Schema, family: Family) -> Constraints | None:
    """For each margin, from a Config that is `spelt_out`."""
    if not config.is_constrained:
        return None
    names, n_margins = schema.names, family.n_margins
    monotone, features, interactions = (
        [(getattr(config, setting) or {}).get(param.name, default) for param in family.margin_params]
        for setting, default in zip(CONSTRAINTS, ({}, names, [names]), strict=True)
    )
    groups = np.zeros((n_margins, max(1, *map(len, interactions)), len(names)), bool)
    for k, own in enumerate(interactions):
        for index, group in enumerate(own):
            groups[k, index] = np.isin(names, group)
    usable = np.array([np.isin(names, own) for own in features])
    direction = np.array([[own.get(name, 0) for name in names] for own in monotone], np.int8)
    return Constraints._make([direction, usable, groups, usable[:, np.isin(names, list(schema.categories))]])


def inherited(config: Config, earlier: Config, schema: Schema, family: Family) -> Config:
    """The Config for adding rounds to a model, whose constraints hold only if all its trees share them."""
    config, kept = spelt_out(config, schema, family), {setting: getattr(earlier, setting) for setting in CONSTRAINTS}
    for setting, value in kept.items():
        if getattr(config, setting) not in (None, value):
            raise ValueError(f"init_model was fitted with {setting}={value}, which further rounds cannot change.")
    return config.replace(**kept)

"""How a model shows itself in a notebook."""

from html import escape
from typing import TYPE_CHECKING

import numpy as np

from jaxdist.table import Table

if TYPE_CHECKING:
    from jaxdist.model import Model

_WIDTH, _HEIGHT = 320, 110
_COLOURS = ("#1f77b4", "#ff7f0e")


def model_card(model: "Model") -> str:
    """HTML that says what was fitted, with which settings, and how the loss fell."""
    config, family, n_members = model.config, model.family, model.stages[-1].n_members
    trees = config.learner == "trees"
    facts = [
        f"{len(model.feature_names)} feature{'s' * (len(model.feature_names) > 1)}",
        f"{model.n_rounds} of {model.history.n_rows} rounds kept",
        f"{config.mode} mode on the {config.scoring_rule.upper()}",
        f"{config.tree} trees" if trees else f"learner {config.learner}",
        f"{n_members} cross-fitted members" if n_members > 1 else "one member",
    ]
    names = ["learning_rate", "reg_lambda", *["max_depth", "leaves"] * trees]
    settings = Table.of_rows(
        [
            {"parameter": each} | {name: _shown(getattr(config, name)[each]) for name in names}
            for each in (param.name for param in family.params if param.is_boosted)
        ]
    )
    warning = "<p><b>Training diverged.</b> This is the best round before that.</p>" * model.diverged
    title = f"<p><b>jaxdist {escape(str(family))}</b><br>{escape(', '.join(facts))}</p>"
    ranking = model.ranking._repr_html_() if model.ranked else ""
    return f"<div>{title}{warning}{settings._repr_html_()}{_curves(model)}{ranking}</div>"


def _shown(setting: object) -> object:
    return "schedule" if callable(setting) else setting


def _curves(model: "Model") -> str:
    """The training and held-out loss as SVG, with a line at the last round in use."""
    names = (f"{rows}_{model.config.scoring_rule}" for rows in ("train", "eval", "oof"))
    curves = {name: model.history[name] for name in names if name in model.history}
    if not model.n_rounds or not curves:
        return ""
    kept = np.concatenate([column[: model.n_rounds] for column in curves.values()])
    low, high = np.nanmin(kept), np.nanmax(kept)
    x = np.linspace(1, _WIDTH - 1, model.history.n_rows)
    shapes, legend = [f'<path d="M{x[model.n_rounds - 1]:.0f} 0V{_HEIGHT}" stroke="gray" stroke-dasharray="3"/>'], []
    for (name, column), colour in zip(curves.items(), _COLOURS, strict=False):
        y = (_HEIGHT - 2) * (high - column.clip(low, high)) / (high - low or 1) + 1
        points = np.column_stack([x, y])[np.isfinite(y)][:: -(-len(x) // _WIDTH)]
        path = " ".join(f"{across:.0f},{down:.1f}" for across, down in points)
        shapes.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.5"/>')
        legend.append(f'<span style="color:{colour}">{escape(name)} {column[model.n_rounds - 1]:.4g}</span>')
    return f'<svg width="{_WIDTH}" height="{_HEIGHT}">{"".join(shapes)}</svg><p>{", ".join(legend)}</p>'

"""Telling the user things: wording that errors share, and progress."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# What other libraries call our settings and families. The nearest name would often be a wrong one.
_SYNONYMS = {
    "normal": "gaussian", "student_t": "studentt t", "negbinomial": "negativebinomial negative_binomial",
    "learning_rate": "eta", "n_estimators": "iterations num_boost_round num_iterations", "max_depth": "depth",
    "reg_lambda": "lambda l2_leaf_reg", "monotone": "monotone_constraints", "interactions": "interaction_constraints",
    "max_step": "max_delta_step", "colsample": "colsample_bytree col_sample feature_fraction", "random_state": "seed",
    "subsample": "minibatch_frac bagging_fraction", "min_samples_leaf": "min_child_weight min_data_in_leaf",
    "categorical": "cat_features categorical_feature", "offset": "base_margin baseline", "sample_weight": "weight",
}  # fmt: skip


class UndefinedError(ValueError):
    """A quantity means nothing for this kind of label."""


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is not one of `known`, and suggest the nearest."""
    choices = list(known)
    nearest = [ours for ours, others in _SYNONYMS.items() if str(name).lower() in others.split()]
    nearest = nearest * (what in ("setting", "family")) or get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown {what} {name!r}.{hint} Choose from: {', '.join(choices)}."


def accepts(function: Callable[..., object], *arguments: object, **keywords: object) -> bool:
    """Whether a user's function can be called like this, so that an error can say how it should be."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


@contextmanager
def progress_bar(total: int, unit: str, shown: bool) -> Iterator[Callable[[str], None]]:
    """A function that moves the bar on by one, with a note."""
    if not shown:
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    def advance(note: str) -> None:
        bar.set_postfix_str(note, refresh=False)
        bar.update()

    with tqdm(total=total, unit=unit) as bar:
        yield advance

"""Tables for people to read."""

import html
from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

_SHOWN_ROWS = 60


@jax.tree_util.register_pytree_node_class
class Table(dict[str, NDArray[Any]]):
    """Columns by name. It prints as a table, and `pandas.DataFrame(table)` takes it as it is."""

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.values()), ()))

    def tree_flatten(self) -> tuple[tuple[NDArray[Any], ...], tuple[str, ...]]:
        return tuple(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], columns: tuple[NDArray[Any], ...]) -> "Table":
        return cls(zip(names, columns, strict=True))

    @classmethod
    def of_rows(cls, rows: Sequence[Mapping[str, Any]]) -> "Table":
        """From a dict per row. What a row lacks is NaN."""

        def column(name: str) -> NDArray[Any]:
            values = [row.get(name, np.nan) for row in rows]
            numeric = all(isinstance(value, int | float | np.number | np.bool_) for value in values)
            return np.array(values) if numeric else np.fromiter(values, object, len(values))

        return cls((name, column(name)) for name in dict.fromkeys(name for row in rows for name in row))

    def where(self, **wanted: Any) -> "Table":
        """The rows whose columns have these values, as in `runs.where(arm="fisher", chosen=True)`."""
        keep = np.ones(self.n_rows, bool)
        for name, value in wanted.items():
            keep &= self[name] == value
        return Table((name, values[keep]) for name, values in self.items())

    def _cells(self) -> list[list[str]]:
        """Each column's name and values as text, without the middle of a long table."""
        half, cut = _SHOWN_ROWS // 2, self.n_rows > _SHOWN_ROWS
        shown = {name: [*values[:half], "…", *values[-half:]] if cut else values for name, values in self.items()}
        return [[name, *map(_cell, values)] for name, values in shown.items()]

    def __repr__(self) -> str:
        columns = [[cell.rjust(max(map(len, cells))) for cell in cells] for cells in self._cells()]
        lines = ["  ".join(row) for row in zip(*columns, strict=True)]
        return "\n".join(lines + [f"[{self.n_rows} rows]"] * (self.n_rows > _SHOWN_ROWS))

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for tag, row in zip(chain(["th"], repeat("td")), zip(*self._cells(), strict=True), strict=False)
        )
        count = f"<p>{self.n_rows} rows</p>" * (self.n_rows > _SHOWN_ROWS)
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>" + count

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(repr(self))  # IPython would print a dict


def _cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else f"{value:.6g}"
    return str(value)

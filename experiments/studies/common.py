"""What the studies share: their command line, their real data sets, and their output."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import jaxdist
from experiments.datasets import load

MODES = ("fisher", "natural", "hessian", "gradient")


def arguments(description: str | None, seeds: int, sets: Sequence[str] = ()) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    if sets:
        data = Path("results/data")
        parser.add_argument("folder", type=Path, nargs="?", default=data, help="what it lacks is downloaded")
        parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--out", type=Path, default=Path("results/studies"), help="a rerun resumes from its runs/")
    return parser.parse_args()


def real_task(folder: Path, name: str, family: str = "normal") -> jaxdist.Task:
    table = load(folder, f"{'real' if name in ('bike_hourly', 'california') else 'uci'}/{name}")
    return jaxdist.Task(table.drop(columns="y"), table["y"], family=family)


def over_seeds(rows: list[dict], *keys: str) -> pd.DataFrame:
    """The mean of each score over the seeds, and beside it its standard error."""
    table = pd.DataFrame(rows).groupby(list(keys), sort=False).agg(["mean", "sem"])
    table.columns = [name if statistic == "mean" else f"{name}_se" for name, statistic in table.columns]
    return table.reset_index()


def write(out: Path, name: str, table: pd.DataFrame, figure: Figure) -> None:
    out.mkdir(parents=True, exist_ok=True)
    table.to_csv(out / f"{name}.csv", index=False)
    figure.savefig(out / f"{name}.png", dpi=90)
    print(table.to_string(index=False, float_format="{:.4g}".format))
    print(f"Saved {out / name}.csv and .png")

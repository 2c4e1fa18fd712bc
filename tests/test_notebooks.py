"""The notebooks run, at a small size, and are stored with their figures."""

import json
from pathlib import Path

import pytest
from matplotlib import pyplot

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
SMALL = {"N_ROWS": 200, "N_SEEDS": 2, "N_ROUNDS": 10, "N_STEPS": 2}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, capsys, short_trials):
    cells = [cell for cell in json.loads(path.read_text("utf-8"))["cells"] if cell["cell_type"] == "code"]
    scope = {}
    for cell in cells:
        exec("".join(cell["source"]), scope)
        if "parameters" in cell["metadata"].get("tags", []):
            scope |= SMALL
    n_drawn = len(pyplot.get_fignums())
    assert n_drawn == sum("image/png" in output.get("data", {}) for cell in cells for output in cell["outputs"]) > 0
    assert "nan" not in capsys.readouterr().out

"""`compare`: arms on identical splits, with equal tuning."""

from jaxdist.bench.arms import Arm
from jaxdist.bench.comparison import Comparison
from jaxdist.bench.sweep import compare
from jaxdist.bench.tasks import Task

__all__ = ["Arm", "Comparison", "Task", "compare"]

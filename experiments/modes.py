"""House prices and bike rentals in three modes, beside hessboost."""

from experiments import harness, real_data

TASKS = [("california", "normal"), ("california", "gamma"), ("bike_hourly", "negbinomial")]
METHODS = {
    "jaxdist": harness.ours(),
    "jaxdist_natural": harness.ours(mode="natural"),
    "jaxdist_hessian": harness.ours(mode="hessian"),
    "hessboost": harness.METHODS["hessboost"],
}


if __name__ == "__main__":
    real_data.main(__doc__, TASKS, METHODS)

"""What it costs that the rate of claims may only rise with the bonus-malus level."""

from experiments import harness, real_data

METHODS = {"jaxdist": harness.ours(), "jaxdist_monotone": harness.ours(monotone={"rate": {"bm": 1}})}


if __name__ == "__main__":
    real_data.main(__doc__, [("mtpl_frequency", "poisson")], METHODS)

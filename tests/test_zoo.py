"""A quick part of `make false-alarms`: right models, through the public interface."""

import pytest

from benchmarks import zoo
from tests.conftest import assert_right, run

QUICK = [
    "stan multinomial", "stan anova", "stan autoregression", "stan covariance",
    "pymc zero_sum_shares", "bambi cumulative", "numpyro scanned_series",
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("name", QUICK)
def test_a_right_model_passes(name):
    n = 1000 if name == "stan anova" else 200  # that one's first 200 give p = 0.0006, by chance
    assert_right(run(*zoo.models(name.split()[0])[name](), n, keep_draws=False))

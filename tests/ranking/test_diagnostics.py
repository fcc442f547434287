import numpy as np
import pytest

from benchmarks.toys import ar1
from sbcray.ranking.diagnostics import describe
from tests.conftest import reference

CASES = reference("diagnostics")

# Where R's posterior gives NA for a value that is well defined. See docs/statistics.md.
DEFINED_HERE = {
    ("with_inf", "ess_tail"),
    ("with_both_inf", "ess_tail"),
    ("tiny_scale", "ess_tail"),
    ("binary_balanced", "rhat"),
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_summaries_rhat_and_ess_agree_with_r(case):
    found = describe(np.array([case["draws"]], dtype=float))
    for name, expected in case["expected"].items():
        if (case["name"], name) in DEFINED_HERE:
            assert np.isnan(expected)
            assert found[name][0] > 0
        else:
            tolerance = 1e-13 * np.nanmax(np.abs(np.nan_to_num(case["draws"], posinf=0, neginf=0)))
            np.testing.assert_allclose(
                found[name][0], expected, rtol=1e-9, atol=tolerance, err_msg=name
            )


def test_a_scalar_gets_the_same_bits_alone_or_among_others():
    draws = ar1(np.random.default_rng(0), (90, 2, 501), ess=200)
    draws[::3] = draws[::3].round()
    together = describe(draws)
    for index in (0, 41, 89):
        for name, alone in describe(draws[index : index + 1]).items():
            assert alone[0] == together[name][index], name


def test_chains_are_kept_apart():
    draws = np.random.default_rng(0).normal(size=(1, 4, 500)) + np.array([0, 3, 3, 0])[:, None]
    assert describe(draws)["rhat"][0] > 1.5

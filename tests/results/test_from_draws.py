"""Results from arrays."""

import jax.numpy as jnp
import numpy as np
import pytest
from tarp import get_tarp_coverage

import sbcray
from benchmarks import toys
from sbcray import SBCError, from_draws, plot


def arrays(n=300, draws=99, size=3, seed=0):
    """theta ~ N(0, 1) and x ~ N(theta, 1), so the posterior is N(x / 2, 1 / 2)."""
    rng = np.random.default_rng(seed)
    theta = rng.normal(size=(n, size))
    x = rng.normal(theta)
    return theta, rng.normal(x[:, None] / 2, 0.5**0.5, (n, draws, size)), x


def test_ranks_and_summaries_are_numpys():
    theta, draws, x = arrays(size=5)
    results = from_draws(theta, draws, x, seed=1)
    stats = results.stats
    assert stats["variable"][:2].tolist() == ["theta[0]", "theta[1]"]
    np.testing.assert_array_equal(stats["rank"], (draws < theta[:, None]).sum(axis=1).ravel())
    np.testing.assert_allclose(stats["sd"], draws.std(axis=1, ddof=1).ravel())
    np.testing.assert_allclose(stats["q95"], np.quantile(draws, 0.95, axis=1).ravel())
    assert results.verdict.p_value > 0.001
    assert results.verdict.doubts == []


@pytest.mark.parametrize("convert", [np.float32, jnp.asarray, np.ndarray.tolist])
def test_other_kinds_of_array_give_the_same_ranks(convert):
    given = arrays(50)
    expected = from_draws(*given, seed=1).stats["rank"]
    np.testing.assert_array_equal(from_draws(*map(convert, given), seed=1).stats["rank"], expected)


def test_a_bug_is_diagnosed_and_every_verb_works(tmp_path):
    theta, draws, x = arrays()
    draws[..., 1] = np.random.default_rng(1).normal(size=draws.shape[:2])
    truth, draws = ({"a": v[..., 0], "b": v[..., 1:]} for v in (theta, draws))
    results = from_draws(truth, draws, {"y": x}, seed=1)
    results.where(lambda y: y[0] > -1).derive(total=lambda a, b: a + b.sum()).save(tmp_path / "s")
    for each in (results, results.thin(2), sbcray.load(tmp_path / "s")):
        assert each.verdict.diagnosed[0].variables == ["b[0]"]
        assert "learns nothing" in each.verdict.diagnosed[0].message
    np.testing.assert_array_equal(results.fit(7).draws["b"][0], draws["b"][7])
    results.report(tmp_path / "report.html")
    assert "recovery of b[0]" in (tmp_path / "report.html").read_text()


def test_a_lost_correlation_names_the_pair():
    rng = np.random.default_rng(0)
    theta = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], 60)
    [diagnosis] = from_draws(theta, rng.normal(size=(60, 99, 2)), seed=1).verdict.diagnosed
    assert diagnosis.variables == ["theta[0]", "theta[1]"]


def test_weights_count():
    theta, _, x = arrays(size=1)
    draws = np.random.default_rng(1).normal(size=(300, 400, 1))
    weights = np.exp(-np.square(x[:, None] - draws)[..., 0] / 2)
    assert from_draws(theta, draws, x, weights=weights, seed=1).verdict.p_value > 0.001
    assert from_draws(theta, draws, x, seed=1).verdict.status == "fail"


def test_chains_are_thinned():
    rng = np.random.default_rng(0)
    results = from_draws(rng.normal(size=300), toys.ar1(rng, (300, 1, 1000), 60)[:, 0], seed=1)
    assert results.stats["max_rank"].median() < 40
    assert results.verdict.p_value > 0.001


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t, d, x: (t, d.swapaxes(0, 1), x), r"\(300, 3\).*\(99, 300, 3\).*Swap"),
        (lambda t, d, x: (t, d.swapaxes(1, 2), x), r"\(300, 3\).*\(300, 3, 99\)"),
        (lambda t, d, x: (t[:99], d[:99].swapaxes(0, 1), x[:99]), r"\(draw, sim, \*shape\)"),
        (lambda t, d, x: (t, d, x.T), r"\(3, 300\).*\(300, 3\)"),
        (lambda t, d, x: ({"a": t}, {"b": d}, x), 'truth has "a"'),
        (lambda t, d, x: (t * np.nan, d, x), "NaN"),
        (lambda t, d, x: (t, d[:, :0], x), "at least one"),
    ],
)
def test_arrays_that_do_not_line_up_are_refused(change, words):
    with pytest.raises(SBCError, match=words):
        from_draws(*change(*arrays()))


def test_draws_that_changed_afterwards_are_not_used():
    theta, draws, _ = arrays(5)
    results = from_draws(theta, draws)
    draws *= 2
    with pytest.raises(SBCError, match="changed after"):
        results.derive(total=lambda theta: theta.sum())


def test_tarp_agrees_with_the_tarp_package():
    theta, draws, _ = arrays(draws=97)  # so that no share of the draws is on a bin's edge
    draws, references = 0.7 * draws, np.random.default_rng(1).normal(size=theta.shape)
    expected, levels = get_tarp_coverage(
        draws.swapaxes(0, 1), theta, references, num_alpha_bins=100, norm=False
    )
    figure = plot.tarp(from_draws(theta, draws), references=references)
    np.testing.assert_allclose(figure.axes[0].lines[0].get_data(), [levels, expected], atol=1e-12)

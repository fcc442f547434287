import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.text import Text
from scipy.stats import binom

import sbcray
from benchmarks import toys
from sbcray import plot
from tests.conftest import run

matplotlib.use("agg")
SPECIAL = "pairs", "comparison", "tarp", "reliability"
PANELLED = [getattr(plot, name) for name in plot.__all__ if name not in SPECIAL]
AWKWARD = r"$\oops{$ <b>, [1]"


def texts(figure):
    figure.savefig(io.BytesIO(), format="raw", dpi=20)
    return " ".join(" ".join(text.get_text().split()) for text in figure.findobj(Text))


def thirty(rng):
    return {"z": rng.normal(size=30)}, {}


def one_biased(data, rng):
    return {"z": rng.normal(size=(99, 30)) + 2 * (np.arange(30) == 17)}


@pytest.fixture(scope="module")
def many():
    return run(thirty, one_biased, 50).where("sim > 1")


@pytest.fixture(scope="module")
def awkward():
    def generator(rng):
        return {AWKWARD: rng.normal(), "constant": 1.0, "wild": rng.choice([0, np.inf])}, {}

    def backend(data, rng):
        return {
            AWKWARD: rng.normal(size=50),
            "constant": np.ones(50),
            "wild": rng.choice([0, np.inf], 50),
        }

    return run(generator, {"_" + AWKWARD: backend, "other": backend}, 10)


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("draw", PANELLED)
def test_the_worst_come_first_marked_and_the_rest_are_counted(draw, many):
    settings, open_figures = dict(matplotlib.rcParams), pyplot.get_fignums()
    figure = draw(many, most=2)
    first, second = figure.axes
    assert first.get_title().startswith("z[17]\nrejected: location")
    assert "rejected" not in second.get_title()
    assert first.get_xlabel()
    assert first.get_ylabel()
    assert "28 quantities not shown" in texts(figure)
    assert "Dropped 2 simulations by the rule: sim > 1" in texts(figure)
    assert (dict(matplotlib.rcParams), pyplot.get_fignums()) == (settings, open_figures)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("draw", PANELLED)
def test_awkward_labels_and_values_and_a_single_simulation_plot(draw, awkward):
    assert texts(draw(awkward)).count(AWKWARD) == 2
    assert AWKWARD in texts(draw(awkward.where("sim == 0"), AWKWARD))


def test_an_arrays_elements_overlay_in_one_panel(many):
    [axes] = plot.ecdf_diff(many, overlay=True).axes
    assert axes.get_title().startswith("z (30 elements)")
    assert len(axes.lines) == 31


def test_the_curves_are_the_ranks():
    results = run(toys.normal, toys.distorted(scale=0.5), 200)
    ranks, grid = results.stats["rank"].to_numpy(), np.arange(101)
    expected = (ranks < grid[:, None]).mean(axis=1)
    np.testing.assert_allclose(plot.ecdf(results).axes[0].lines[-1].get_ydata(), expected)
    np.testing.assert_allclose(
        plot.ecdf_diff(results).axes[0].lines[-1].get_ydata(), expected - grid / 100, atol=1e-12
    )
    assert (
        plot.coverage(results).axes[0].lines[-1].get_ydata()[45]
        == ((ranks >= 5) & (ranks < 95)).mean()
    )
    band, *_, bars = plot.rank_hist(results).axes[0].patches
    assert bars.get_data().values.tolist() == np.bincount(ranks // 5).tolist()
    assert band.get_y() + band.get_height() == binom.ppf(1 - 0.025 / 20, 200, 0.05)


def test_the_dependence_plot_shows_the_item_that_was_named():
    results = run(toys.normal, toys.prior_only, 50)
    [axes] = plot.dependence(results).axes
    assert axes.get_xlabel() == 'mean of "y"'
    np.testing.assert_allclose(
        axes.lines[0].get_xdata(), [results.fit(s).data["y"].mean() for s in range(50)]
    )


def test_pairs_marks_the_truth_and_the_divergences(awkward):
    def diverging(data, rng):
        draws = rng.normal(size=(2, 100, 2))
        return sbcray.Fit({"mu": draws}, sample_stats={"diverging": draws[..., 0] > 1})

    results = run(toys.bivariate, diverging, 3)
    fit = results.fit(2)
    *_, crosses, truth = plot.pairs(results, 2).axes[1].lines
    assert (crosses.get_xydata() == fit.draws["mu"][fit.sample_stats["diverging"]]).all()
    assert (truth.get_xydata() == fit.truth["mu"]).all()
    assert "1 quantity not shown" in texts(
        plot.pairs(results.derive(d=lambda mu: mu.sum()), most=2)
    )
    assert AWKWARD in texts(plot.pairs(awkward, backend="other"))


def test_nothing_to_plot_is_an_error(many):
    with pytest.raises(sbcray.SBCError, match="no ranks to plot"):
        plot.rank_hist(many.where("sim < 0"))


def words(figure):
    found = figure.findobj(Text)
    return {text.get_text() for text in found if any(map(str.isalpha, text.get_text()))}


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("name", plot.__all__)
def test_every_word_of_a_plot_can_be_set_or_left_out(name):
    def generator(rng):
        return {"mu": rng.binomial(1, 0.9)}, {}

    def fit(data, rng):
        return {"mu": rng.binomial(1, 0.1, 99)}

    results, draw = run(generator, fit, 30), getattr(plot, name)
    axes = [] if name == "pairs" else ["xlabel", "ylabel"]
    assert not words(draw(results, **dict.fromkeys(["title", "caption", "labels", *axes])))
    own = {key: f"our {key}" for key in ["title", "caption", *axes]}
    figure = draw(results, labels={"mu": r"$\mu$", "fit": r"$\mu$"}, **own)
    named = [] if name == "tarp" else [r"$\mu$"]  # it names only backends, and only several
    assert words(figure) - {"draws"} == {*own.values(), *named}
    assert figure._repr_png_()


def test_pairs_puts_positive_quantities_on_a_log_scale():
    def generator(rng):
        return {"mu": rng.normal(), "tau": rng.lognormal()}, {}

    results = run(
        generator, lambda data, rng: {"mu": rng.normal(size=99), "tau": rng.lognormal(size=99)}, 2
    )
    for log in ("tau", True):
        scales = [(a.get_xscale(), a.get_yscale()) for a in plot.pairs(results, log=log).axes]
        assert scales == [("linear", "linear"), ("linear", "log"), ("log", "linear")]
    with pytest.raises(sbcray.SBCError, match='positive values, but "mu"'):
        plot.pairs(results, log="mu")


def test_recovery_shows_a_discrete_quantitys_posterior_means():
    results = run(toys.switch, toys.switch_exact, 40)
    [axes] = plot.recovery(results).axes
    x, y = axes.lines[0].get_data()
    np.testing.assert_array_equal(y, results.stats["mean"])
    np.testing.assert_array_equal(np.round(x), results.stats["truth"])
    assert len(set(x)) == 40

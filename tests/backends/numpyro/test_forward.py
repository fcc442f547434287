"""PriorPredictive draws from the very NumPyro model that is fitted, or says why it cannot."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import deterministic, handlers, plate, sample
from numpyro.contrib.control_flow import cond, scan
from numpyro.distributions.transforms import OrderedTransform
from numpyro.infer.reparam import LocScaleReparam
from scipy import stats

from benchmarks import toys
from sbcray import SBCError, Study
from sbcray.generators import PriorPredictive

pytestmark = pytest.mark.slow
Y = np.zeros(6)


def simulated(model, data, n=300):
    """The truths and the data, each stacked over the simulations."""
    simulations = Study(PriorPredictive(model, data), toys.exact, seed=1).simulations(n)
    return [
        {name: np.array([values[name] for values in part]) for name in part[0]}
        for part in zip(*simulations, strict=True)
    ]


def assert_white_noise(noise):
    """The sums show correlated columns. There are some thirty such checks, at 0.1% each."""
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.001
    assert stats.kstest(noise.sum(axis=1) / noise.shape[1] ** 0.5, "norm").pvalue > 0.001


def observed_in_scan(y):
    phi = sample("phi", dist.Uniform(0, 1))

    def step(last, observed):
        return sample("obs", dist.Normal(phi * last), obs=observed), None

    scan(step, y[0], y[1:])


def conditioned_around_scan(y):
    phi = sample("phi", dist.Uniform(0, 1))
    with handlers.condition(data={"y": y[1:]}):
        scan(lambda last, _: (sample("y", dist.Normal(phi * last)), None), y[0], None, len(y) - 1)


@pytest.mark.parametrize("model", [observed_in_scan, conditioned_around_scan])
def test_an_autoregression_in_scan_follows_its_own_past(model):
    truth, data = simulated(model, {"y": np.full(6, 5.0)})
    y = data.pop("y")
    assert not data
    assert (y[:, 0] == 5).all()
    assert_white_noise(y[:, 1:] - truth["phi"][:, None] * y[:, :-1])


def state_space(y):
    def step(last, observed):
        state = sample("state", dist.Normal(last))
        with plate("sensors", 2):
            deterministic("error", sample("y", dist.Normal(state), obs=observed) - state)
        return state, None

    scan(step, 0.0, y)


def test_latent_states_in_scan_are_the_truth_behind_the_data():
    truth, data = simulated(state_space, {"y": np.zeros((6, 2))})
    error = data["y"] - truth["state"].reshape(-1, 6, 1)
    assert truth["error"] == pytest.approx(error)
    assert_white_noise(np.hstack([np.diff(truth["state"], prepend=0), *error.transpose(2, 0, 1)]))


def mean():
    return sample("mu", dist.Normal(0, 5))


def columns(y):
    mu = mean()
    sample("left", dist.Normal(mu), obs=y.reshape(3, 2)[:, 0])
    sample("right", dist.Normal(mu), obs=jnp.asarray(y)[1::2])


def in_cond(y):
    mu = mean()

    def branch(y):
        return sample("obs", dist.Normal(mu), obs=y)

    cond(mu > 0, branch, branch, y)


def with_covariate(x, y):
    sample("obs", dist.Normal(mean() + x), obs=y)


def plain(y=None):
    mu = mean()
    with plate("rows", 6):
        sample("y", dist.Normal(mu), obs=y)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (columns, {"y": Y}),
        (in_cond, {"y": Y}),
        (with_covariate, {"x": Y, "y": Y}),
        (handlers.condition(lambda: plain(), {"y": Y}), {}),
        (handlers.reparam(plain, {"mu": LocScaleReparam(0)}), {"y": Y}),
        (handlers.substitute(plain, {"mu": 1.0}), {"y": Y}),  # NUTS overrides that value
    ],
    ids=["columns", "cond", "one placeholder twice", "condition", "reparam", "substitute"],
)
def test_the_response_is_drawn_however_the_model_observes_it(model, data):
    truth, data = simulated(model, data)
    assert_white_noise(np.column_stack([truth["mu"] / 5, data["y"] - truth["mu"][:, None]]))


def with_gaps(y):
    mu = mean()
    with handlers.mask(mask=~np.isnan(y)):
        sample("y", dist.Normal(mu), obs=y)


def test_masked_observations_keep_their_placeholders():
    truth, data = simulated(with_gaps, {"y": [np.nan, 0, 0]})
    assert np.isnan(data["y"][:, 0]).all()
    assert_white_noise(data["y"][:, 1:] - truth["mu"][:, None])


def near_bounds(y):
    sample("rate", dist.LogNormal(-750, 10))
    gaps = dist.TransformedDistribution(dist.Normal(jnp.array([1, -40])), OrderedTransform())
    sample("cutpoints", gaps)
    plain(y)


def test_draws_that_round_onto_a_bound_are_not_refused():
    truth, _ = simulated(near_bounds, {"y": Y})
    assert (truth["rate"] == 0).any()
    assert (np.diff(truth["cutpoints"]) == 0).any()


class Ordered(dist.Normal):
    support = dist.constraints.ordered_vector


def standardised(y):
    sample("y", dist.Normal(mean()), obs=(y - 100) / 15)


def residual(y):
    sample("error", dist.Normal(), obs=y - mean())


def lagged(y):
    sample("obs", dist.Normal(mean() * y[:-1]), obs=y[1:])


def lagged_in_scan(y):
    mu = mean()
    scan(lambda last, now: (now, sample("obs", dist.Normal(mu * last), obs=now)), 0.0, y)


def prior_from_data(y):
    sample("y", dist.Normal(sample("mu", dist.Normal(y.mean()))), obs=y)


def twice(y):
    plain(y)
    sample("again", dist.Normal(), obs=y)


def subsampled(y):
    mu = mean()
    with plate("rows", 6, subsample_size=3):
        sample("y", dist.Normal(mu), obs=numpyro.subsample(jnp.asarray(y), 0))


def imputed(y):
    mu = mean()
    with plate("rows", 6):
        sample("y", dist.Normal(mu), obs=y, obs_mask=np.arange(6) > 1)


def beside(distribution):
    def model(y):
        sample("odd", distribution)
        plain(y)

    return model


REFUSED = {
    standardised: 'site "y" observes values that are computed from "y"',
    residual: 'site "error" observes values that are computed from the model\'s parameters',
    lagged: 'distribution of "obs" changes',
    lagged_in_scan: 'distribution of "obs" changes',
    prior_from_data: 'distribution of "mu" changes',
    twice: 'distribution of "y" changes',
    subsampled: 'subsampling plate puts on "y"',
    handlers.scale(plain, 0.5): '`scale` or a subsampling plate puts on "mu"',
    imputed: 'prior of "y_unobserved" is masked',
    handlers.mask(plain, False): 'at "y", is masked',
    beside(dist.Normal().mask(False)): 'prior of "odd" is masked',
    beside(dist.Normal().mask(np.array([True, False])).to_event(1)): 'prior of "odd" is masked',
    beside(Ordered(np.zeros(2))): 'Draws of "odd" fall outside the support',
}


@pytest.mark.parametrize(("model", "message"), REFUSED.items(), ids=range(len(REFUSED)))
def test_a_model_whose_forward_draws_are_not_its_own_is_refused(model, message):
    with pytest.raises(SBCError, match=message):
        simulated(model, {"y": Y}, n=1)

import numpy as np
import pytest
from scipy import stats

from sbcray import SBCError
from sbcray.backends import NumPyro
from tests.backends.evidence import assert_evidence, exact
from tests.backends.evidence.exact import COUNTS, Y

pytestmark = pytest.mark.slow


def normalised(model, data):
    return NumPyro(model).as_model().normalised(data)


def test_stock_priors_need_no_sampling_and_give_the_exact_evidence():
    import numpyro.distributions as dist
    from numpyro import sample

    def model(y, k):
        sample("a", dist.Normal(0, sample("sigma", dist.HalfNormal(2))), obs=y)
        sample("b", dist.Normal(sample("mu", dist.TruncatedNormal(0, 2, low=0.5, high=3))), obs=y)
        sample("c", dist.Multinomial(15, sample("p", dist.Dirichlet(np.arange(1.0, 6)))), obs=k)

    data = {"y": Y, "k": COUNTS}
    bounded = exact.of_mean(stats.truncnorm(0.25, 1.5, 0, 2))
    assert normalised(model, data)[1:3] == ({"y", "k"}, None)
    assert_evidence(NumPyro(model), data, exact.HALF_NORMAL + bounded + exact.DIRICHLET)


def test_a_prior_that_is_stated_on_a_narrower_support_is_normalised():
    import numpyro.distributions as dist
    from numpyro import factor, sample

    def model(y, s):
        sigma = sample("sigma", dist.ImproperUniform(dist.constraints.positive, (), ()))
        sample("prior", dist.Normal(0, s), obs=sigma)
        factor("halved", np.log(2))
        pair = sample("pair", dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,)))
        factor("of_pair", -((pair - np.array([1, 0])) ** 2).sum() / 2)
        sample("a", dist.Normal(0, sigma), obs=y)
        sample("b", dist.Normal(pair), obs=y[:2])
        sample("c", dist.Normal(sample("mu", dist.Normal(0, 2))), obs=y)

    expected = exact.HALF_NORMAL + exact.of_ordered_pair([1, 0]) + exact.NORMAL
    assert_evidence(NumPyro(model), {"y": Y, "s": 2.0}, expected)


def test_a_model_with_no_parameters_has_its_likelihood_for_evidence():
    import numpyro.distributions as dist
    from numpyro import sample

    def model(k):
        sample("k", dist.Poisson(3), obs=k)

    assert_evidence(NumPyro(model), {"k": COUNTS}, stats.poisson.logpmf(COUNTS, 3).sum())


def test_what_cannot_be_normalised_is_refused_by_name():
    import numpyro.distributions as dist
    from numpyro import factor, sample

    def flat(y):
        mu = sample("mu", dist.ImproperUniform(dist.constraints.real, (), ()))
        sample("y", dist.Normal(mu), obs=y)

    def censored(y, beyond):
        mu = sample("mu", dist.Normal())
        sample("y", dist.Normal(mu), obs=y)
        factor("tail", beyond * dist.Normal(-mu).cdf(-2))

    with pytest.raises(SBCError, match='prior of "mu" is improper'):
        normalised(flat, {"y": Y})
    with pytest.raises(SBCError, match=r"tail.* could belong to the prior or to the likelihood"):
        normalised(censored, {"y": Y, "beyond": 3})


def test_a_transformed_response_is_not_the_response():
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from numpyro import sample

    def model(y):
        sample("log_y", dist.Normal(sample("mu", dist.Normal())), obs=jnp.log(y))

    def of_count(k, n):
        sample("successes", dist.Binomial(n, sample("p", dist.Uniform())), obs=k)

    assert normalised(model, {"y": np.exp(Y)}).responses == {"a function of y"}
    assert normalised(of_count, {"k": 2, "n": 10}).responses == {"k"}

"""Realistic bugs, each in a model of the kind that people fit, and what `check` says of them."""

import numpy as np
from scipy.integrate import odeint

import sbcray
from benchmarks import blind_spots
from benchmarks.zoo import stan_models as zoo
from sbcray.backends import Stan

EPIDEMIC = """functions {
  vector sir(real t, vector y, real beta, real gamma) {
    real infections = beta * y[1] * y[2] / 763;
    return [-infections, infections - gamma * y[2]]';
  }
}
data { int T; array[T] real days; array[T] int cases; }
parameters { real<lower=0> beta; real<lower=0> gamma; real<lower=0> phi_inv; }
transformed parameters {
  array[T] vector[2] y = ode_rk45(sir, [762, 1]', 0, days, beta, gamma);
}
model {
  beta ~ lognormal(0.5, 0.2);
  gamma ~ lognormal(-0.7, 0.2);
  phi_inv ~ gamma(3, 20);
  cases ~ neg_binomial_2(y[:, 2], 1 / phi_inv);
}"""


def epidemic(rng):
    beta, gamma = rng.lognormal([0.5, -0.7], 0.2)
    phi_inv, days = rng.gamma(3, 1 / 20), np.arange(1, 15)

    def change(y, _):
        infections = beta * y[0] * y[1] / 763
        return -infections, infections - gamma * y[1]

    infected = odeint(change, [762, 1], np.arange(15))[1:, 1]
    cases = rng.poisson(rng.gamma(1 / phi_inv, infected * phi_inv))
    return {"beta": beta, "gamma": gamma, "phi_inv": phi_inv}, {
        "T": 14,
        "days": days,
        "cases": cases,
    }


CENTRED_SCHOOLS = """data { vector[8] y; vector[8] se; }
parameters { real mu; real<lower=0> tau; vector[8] theta; }
model { mu ~ normal(0, 5); tau ~ normal(0, 5); theta ~ normal(mu, tau); y ~ normal(theta, se); }"""


def schools(rng):
    truth, data = zoo.schools(rng)
    return {name: truth[name] for name in ("mu", "tau", "theta")}, data


def forgets_the_centring(rng):
    truth, data = zoo.robust_regression(rng)
    shift = truth["level"] - truth.pop("intercept")
    return truth, data | {"y": data["y"] + shift}


def edited(generator, old, new, text=None):
    text = text or (zoo.PROGRAMS / f"{generator.__name__}.stan").read_text()
    assert old in text
    return generator, Stan(text.replace(old, new))


def marketing_mix():
    import pymc as pm

    spend = np.random.default_rng(0).gamma(2, 0.5, (30, 4))  # this week's, and three before

    def generator(rng):
        decay, effect, sigma = rng.beta(3, 3), rng.gamma(4, 0.5), rng.gamma(6, 0.1)
        weights = decay ** np.arange(4)
        sales = rng.normal(effect * spend @ weights / weights.sum(), sigma)
        return {"decay": decay, "effect": effect, "sigma": sigma}, {"sales": sales}

    with pm.Model() as model:
        weights = pm.Beta("decay", 3, 3) ** np.arange(4)
        mean = pm.Gamma("effect", 4, 2) * pm.math.dot(spend, weights)
        pm.Normal("sales", mean, pm.Gamma("sigma", 6, 10), observed=np.zeros(30))
    return generator, sbcray.backends.PyMC(model)


BUGS = {
    "item response": lambda: edited(
        zoo.item_response,
        ".* (ability[person] - difficulty[item])",
        ".* ability[person] - difficulty[item]",
    ),
    "mean as intercept": lambda: edited(zoo.autoregression, "(y[1:(T - 1)] - mu)", "y[1:(T - 1)]"),
    "inverse dispersion": lambda: edited(epidemic, "1 / phi_inv", "phi_inv", EPIDEMIC),
    "censored rows dropped": lambda: edited(
        zoo.survival, "target += weibull_lccdf(time[n] | shape, scale);", ""
    ),
    "lcdf for lccdf": lambda: edited(zoo.survival, "lccdf", "lcdf"),
    "opposite sign": lambda: edited(zoo.ordinal, "(slope * x", "(-slope * x"),
    "post for pre": lambda: edited(
        zoo.varying_slopes, "pre_multiply(tau, L)", "post_multiply(L, tau)"
    ),
    "centring forgotten": lambda: (
        forgets_the_centring,
        Stan(zoo.PROGRAMS / "robust_regression.stan"),
    ),
    "weights not normalised": marketing_mix,
    "centred schools": lambda: (schools, Stan(CENTRED_SCHOOLS)),
    "forgotten slope": lambda: (blind_spots.logistic, blind_spots.NO_SLOPE),
    "correlation dropped": lambda: (blind_spots.correlated, blind_spots.marginals_alone),
}


def checked(name):
    return sbcray.Study(*BUGS[name](), seed=1).check(workers=0, progress=False)


if __name__ == "__main__":
    for name in BUGS:
        print(f"\n=== {name}\n{checked(name)}", flush=True)

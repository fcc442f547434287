"""Build a mixture model in small steps, checking each. docs/workflow.md tells the story.

After Martin Modrák's case study for the Bayesian Workflow book. Run it with
`python -m examples.workflow`; the plots go to runs/workflow/.
"""

from pathlib import Path

import numpy as np

import sbcray
from examples import simulators as simulate
from sbcray import plot
from sbcray.backends import Stan
from sbcray.generators import Rejection

PLOTS = Path("runs/workflow")


def study(generator, model, seed=1, **settings):
    return sbcray.Study(generator, Stan(simulate.STAN / f"{model}.stan", **settings), seed=seed)


def show(step, results, *figures):
    print(f"\n=== {step} ===\n{results}", flush=True)
    PLOTS.mkdir(parents=True, exist_ok=True)
    for index, figure in enumerate(figures):
        figure.savefig(PLOTS / f"{step}-{index}.png")


@sbcray.vectorized
def log_lik(alpha, beta, X, y):
    logit = alpha[:, None] + beta @ X.T
    return (y * logit - np.logaddexp(0, logit)).sum(axis=1)


# 1. The mixture alone. One simulation is enough to see that something is badly wrong.
# Two chains would share a mode half of the time, so take four.
mixed_once = study(simulate.mixture, "mixture_mixed_once", chains=4).run(1)
show("1-mixed-once", mixed_once, plot.pairs(mixed_once, 0, "mu"))

# 2. Mix each observation. The same seed gives the same simulations, and now the labels swap.
unordered = study(simulate.mixture, "mixture_unordered", chains=4).run(10)
highest_rhat = unordered.fits["max_rhat"].idxmax()
show("2-unordered", unordered, plot.pairs(unordered, highest_rhat))

# 3. Order the rates. What divergences remain come where the two true rates are close.
first = study(simulate.ordered_mixture, "mixture").run(10)
more = study(simulate.ordered_mixture, "mixture", seed=2).run(100)
ordered = sbcray.combine(first, more)
divergent = ordered.fit(ordered.fits["divergences"].idxmax())
calm = ordered.where("divergences == 0")
show("3-ordered", calm, plot.pairs(ordered, divergent.sim), plot.coverage(calm))
print(divergent, calm.select("weight").coverage([0.5, 0.9, 0.95]), sep="\n")

# 4. The regression alone. A quantity that is added afterwards needs no new fit.
no_intercept = study(simulate.logistic_with_alpha, "logistic_no_intercept").run(20)
no_intercept = no_intercept.derive(log_lik=log_lik)
figures = plot.recovery(no_intercept, ["alpha", "beta"]), plot.ecdf_diff(no_intercept)
show("4-no-intercept", no_intercept, *figures)

# 5. Make the intercept a column of ones, and give it a second prior by mistake.
# A check names the line, with no fit. Fits then show what the bug does to the posterior.
doubled = study(simulate.logistic, "logistic_two_priors")
show("5-checked", doubled.check())
two_priors = doubled.run(200)
show("5-two-priors", two_priors, plot.rank_hist(two_priors), plot.dependence(two_priors, "beta"))

# 6. Fixed.
logistic = study(simulate.logistic, "logistic").check()
show("6-logistic", logistic, plot.recovery(logistic, "beta"))

# 7. Both parts together. Divergences come where the counts look like one group.
full = study(simulate.full, "full").run(200)
show("7-full", full)
show("7-full-overdispersed", full.where(simulate.overdispersed))

# 8. Real data would show two groups, so simulate only such data. Then extend the study.
realistic = study(Rejection(simulate.full, simulate.overdispersed), "full")
realistic.run(200)
final = realistic.run(500)
slope = final.select("beta[1]").stats
excludes_zero = ((slope["q5"] > 0) | (slope["q95"] < 0)).mean()
show("8-final", final, plot.ecdf_diff(final), plot.contraction(final, ["mu", "beta"]))
print(f"The first slope's 90% interval excludes zero in {excludes_zero:.0%} of fits.")

"""Find the bug in a Stan model, then clear the fixed one. Run it with `make demo`."""

from pathlib import Path

import sbcray
from examples.simulators import STAN, logistic
from sbcray.backends import Stan

PLOTS = Path("runs/demo")
STEPS = {
    "logistic_two_priors": "A logistic regression whose intercept was given a prior twice",
    "logistic": "The same model, with the second prior removed",
}

PLOTS.mkdir(parents=True, exist_ok=True)
for name, story in STEPS.items():
    print(f"\n{story}: examples/stan/{name}.stan\n", flush=True)
    results = sbcray.Study(logistic, Stan(STAN / f"{name}.stan"), seed=1).check()
    print(f"\n{results}", flush=True)
    for plot in (sbcray.plot.rank_hist, sbcray.plot.ecdf_diff, sbcray.plot.dependence):
        plot(results).savefig(PLOTS / f"{name}_{plot.__name__}.png")
print(f"\nThe plots are in {PLOTS}/")

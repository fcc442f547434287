"""Simulating from a Stan program's prior, once trial runs have shown that to be sound."""

from dataclasses import replace

import numpy as np

from sbcray.backends.mcmc import library_seed
from sbcray.backends.stan import syntax as stan
from sbcray.backends.stan.derived.code import NoPriorPredictive, NotForward, about
from sbcray.backends.stan.derived.flaws import by_mcmc, flaws_of, prior_reading, remarks_on
from sbcray.backends.stan.derived.reading import Reading
from sbcray.backends.stan.derived.running import Runner, blamed_in, tally_of
from sbcray.backends.stan.derived.simulator import GIVEN, Simulator
from sbcray.backends.stan.engine import Engine
from sbcray.backends.stan.program import StanProgram
from sbcray.model import Derived
from sbcray.values import Values, same_values

ITSELF = (
    "The simulator was derived from the program. That tests its sampling and its consistency, but "
    "not whether it is the model that you meant."
)

_FEWEST_TRIALS, _MOST_TRIALS, _TRIAL_NUMBERS = 20, 200, 100_000
_LEAST_KEPT, _MOST_ATTEMPTS = 0.1, 1000
_HUGE, _TINY = 1e10, 1e-30  # beyond these, rounding decides the ranks
_SATURATING = 36  # a log odds beyond which a probability is rounded to 1
_CHECKED = 8
_MOST_SWEPT = 500


class StanPredictive(Derived):
    """`engine` is that of the user's program, and `to_sample` the one whose MCMC gives truths."""

    to_sample: StanProgram | None = None

    def __init__(self, engine: Engine, data: Values, observed: list[str] | None) -> None:
        reading = prior_reading(engine.program, observed)
        simulator = Simulator(reading)
        self._blamed, self._responses = blamed_in(reading), reading.responses
        self._data, self._computed = data, engine.program.declared("transformed parameters")
        self._inputs = data | {k + GIVEN: data[k] for k in reading.responses if k in data}
        tally = tally_of(reading, data)
        flaws = list(flaws_of(reading, tally))
        self.remarks = [ITSELF, *map(str, flaws), *remarks_on(reading, tally)]
        self._prior: Runner | None = None
        count = _trial_count(reading, simulator, tally)
        truths: list[Values] | int = count
        try:
            _require_priors(reading, tally)
            self.program = simulator.forward
            if simulator.of_prior:
                self._try_prior(reading, simulator.of_prior, count)
        except NotForward as obstacle:
            self.remarks.append(by_mcmc(obstacle, flaws))
            self.to_sample, self.program = simulator.prior, simulator.conditional
            truths = self._sampled_truths(simulator.prior, count)
            _refuse_vague(reading, truths)
        self._runner = Runner(self.program, self._inputs, self._blamed)
        trials = self._tried(reading, truths)
        self.redraws = len(trials) < count
        self._require_order(reading, truths, trials)
        self._require_density(engine.without("generated quantities"), trials)
        computed = [k for k in simulator.ranked if not np.isnan(trials[0].get(k, 0)).any()]
        self._ranked = reading.parameters + computed

    def simulate(
        self, rng: np.random.Generator, parameters: Values | None = None
    ) -> tuple[Values, Values, int]:
        """What breaks its bounds or overflows is drawn again, truth and all.

        A truth that breaks a constraint is not from the prior at all, and so is no attempt.
        """
        attempts = 1
        for _ in range(1 if parameters else _MOST_ATTEMPTS):
            seed = library_seed(rng)
            outputs = self._runner.outputs(seed, parameters)
            if outputs is not None:
                return self._truth(outputs), self._data_of(outputs), attempts
            # Both programs draw the parameters first, so one seed gives them the same truth.
            attempts += self._prior is None or self._prior.outputs(seed) is not None
        raise NoPriorPredictive(self._blamed, "raises an error for some truths of the prior")

    def prior_truth(self, rng: np.random.Generator) -> Values:
        assert self._prior
        for _ in range(_MOST_ATTEMPTS):
            if outputs := self._prior.outputs(library_seed(rng)):
                return self._truth(outputs)
        raise NoPriorPredictive(self._blamed, "has a prior that cannot be drawn from")

    def fitted(self, program: StanProgram) -> StanProgram:
        """Without generated quantities, which have no truth."""
        return program.without("generated quantities")

    def _truth(self, outputs: Values) -> Values:
        return {name: outputs[name] for name in self._ranked if name in outputs}

    def _data_of(self, outputs: Values) -> Values:
        empty = {name: np.empty(0) for name in self._responses if name not in self._data}
        return self._data | empty | {k: outputs[k] for k in self._responses if k in outputs}

    def _try_prior(self, reading: Reading, program: StanProgram, count: int) -> None:
        prior = Runner(program, self._inputs, self._blamed)
        trials = prior.trials(count)
        _refuse_vague(reading, [trial for trial in trials if trial])
        is_rare = sum(map(bool, trials)) < _LEAST_KEPT * count
        if None in trials and (is_rare or self._fails(program, self._computed, count)):
            first = reading.declared[reading.parameters[0]]
            reason = "begins parameters whose forward draws break a constraint or come out of order"
            raise NotForward(first, reason)
        # The screen of the prior alone may not see a constraint that cuts it off.
        self._prior, self.draws_prior = prior, None not in trials

    def _sampled_truths(self, prior: StanProgram, count: int) -> list[Values]:
        """A short chain's draws, which serve for trials."""
        try:
            bound = Engine(prior).bound(self._data, 1)
            fit = bound.sample(chains=1, warmup=200, samples=count, seed=1, max_depth=8)
        except RuntimeError as error:
            reason = f"has a prior that cannot be sampled ({_first_line(error)})"
            raise NoPriorPredictive(self._blamed, reason) from None
        draws = {name: fit[name] for name in bound.parameters if name in fit}
        return [{name: values[at] for name, values in draws.items()} for at in range(count)]

    def _tried(self, reading: Reading, truths: list[Values] | int) -> list[Values]:
        """The outputs of those trials whose data keep their bounds."""
        every = self._runner.trials(truths)
        trials = [trial for trial in every if trial]
        _refuse_vague(reading, trials)
        if len(trials) == len(every) or not self._fails(self.program, self._computed, truths):
            return trials
        if self._fails(self.program, self._computed + self._responses, truths):
            reason = "overflows, or gets arguments out of range, for some truths of the prior"
            raise NoPriorPredictive(self._blamed, reason)
        reason = "draws data outside their declared bounds"
        if self.to_sample or len(trials) < _LEAST_KEPT * len(every):
            raise NoPriorPredictive(self._blamed, reason)
        self.remarks.append(
            f"{about(self._blamed, reason)} Those simulations were drawn again. If the data are "
            "truncated, the statement needs `T[lower, upper]`."
        )
        return trials

    def _fails(self, program: StanProgram, freed: list[str], truths: list[Values] | int) -> bool:
        """Whether some trial raises an error even with no bounds on these variables."""
        runner = Runner(_without_bounds(program, freed), self._inputs, self._blamed)
        return None in runner.trials(truths)

    def _require_order(
        self, reading: Reading, truths: list[Values] | int, trials: list[Values]
    ) -> None:
        """A draw that reads a response too soon gets the placeholder, so others would change it."""
        given = [name for name in self._responses if name + GIVEN in self.program.declared("data")]
        few = _CHECKED if isinstance(truths, int) else truths[:_CHECKED]
        usual = self._runner.trials(few) if given else []
        for trial in trials[-2:] if given else ():
            others = self._inputs | {name + GIVEN: trial[name] for name in given if name in trial}
            changed = Runner(self.program, others, self._blamed).trials(few)
            if not all(same_values(a or {}, b or {}) for a, b in zip(usual, changed, strict=True)):
                written = reading.terms_of(given[0])[0].written
                raise NoPriorPredictive(written, "reads responses that are not yet drawn")

    def _require_density(self, engine: Engine, trials: list[Values]) -> None:
        for trial in trials[:2]:
            try:
                engine.bound(self._data_of(trial), 1)
            except (RuntimeError, OverflowError) as error:
                reason = f"draws data that the program refuses ({_first_line(error)})"
                raise NoPriorPredictive(self._blamed, reason) from None


def _trial_count(reading: Reading, simulator: Simulator, tally: Values) -> int:
    cost = sum(np.size(counts) for counts in tally.values())
    for name in simulator.swept:
        draws = int(np.sum(tally.get(name, 0)))
        if draws > _MOST_SWEPT:
            reason = f"needs all that comes before it computed anew for each of {draws:,} draws"
            raise NoPriorPredictive(reading.terms_of(name)[0].written, reason)
        cost += draws**2
    return int(np.clip(_TRIAL_NUMBERS // max(cost, 1), _FEWEST_TRIALS, _MOST_TRIALS))


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _require_priors(reading: Reading, tally: Values) -> None:
    """For elements that the statements of their variable leave out."""
    for name in reading.parameters:
        variable = reading.declared[name]
        if not reading.terms_of(name) or np.all(tally.get(name, 1)):
            continue
        if variable.type.is_bounded() or any(name in term.reads for term in reading.factors):
            raise NotForward(variable, "has elements that no statement draws")
        raise NoPriorPredictive(variable, "has elements with no prior, and a flat one is improper")


def _refuse_vague(reading: Reading, trials: list[Values]) -> None:
    has_counts = any(reading.declared[name].type.name == "int" for name in reading.responses)
    for name in [*reading.parameters, *reading.responses]:
        variable = reading.declared[name]
        sizes = np.abs([trial[name] for trial in trials if name in trial])
        is_scale = name in reading.parameters and "lower" in dict(variable.type.bounds)
        is_effect = has_counts and name in reading.parameters and not variable.type.bounds
        saturates = is_effect and sizes.size and np.median(sizes) > _SATURATING
        if saturates or (sizes > _HUGE).any() or (is_scale and (sizes < _TINY).any()):
            [statement, *_] = [term.written for term in reading.terms_of(name)] or [variable]
            raise NoPriorPredictive(statement, f"is so vague that draws of {name} are extreme")


def _without_bounds(program: StanProgram, names: list[str]) -> StanProgram:
    def freed(node: stan.Statement) -> list[stan.Statement]:
        if isinstance(node, stan.Declaration) and node.name in names:
            return [replace(node, type=replace(node.type, bounds=()))]
        return [node]

    generated = stan.rewritten(program.blocks.get("generated quantities", ()), freed)
    return StanProgram.of(program.blocks | {"generated quantities": generated})

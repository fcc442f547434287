"""The tests of each quantity, pair and array. A new one is a `Test` in one of these lists."""

from sbcray.analysis.checks.coordinates import COORDINATES
from sbcray.analysis.checks.dependence import DATA, SHRINKAGE
from sbcray.analysis.checks.joint import JOINT, POOLED
from sbcray.analysis.checks.probabilities import CONFIDENCE, PROBABILITY
from sbcray.analysis.checks.support import SUPPORT
from sbcray.analysis.checks.uniformity import EXTREMES, LOCATION, SCALE, SHAPE

TESTS = LOCATION, SCALE, EXTREMES, SHAPE, SHRINKAGE, DATA, SUPPORT
OF_SCREENS = *TESTS, COORDINATES
OF_PROBABILITIES = PROBABILITY, CONFIDENCE, DATA, SHAPE
OF_PAIRS, OF_ARRAYS = (JOINT,), (POOLED,)

"""The tests of each quantity, pair and array. A new one is a `Test` in one of these lists."""

from sbcray.analysis.tests.coordinates import COORDINATES
from sbcray.analysis.tests.dependence import DATA, SHRINKAGE
from sbcray.analysis.tests.joint import JOINT, POOLED
from sbcray.analysis.tests.probabilities import CONFIDENCE, PROBABILITY
from sbcray.analysis.tests.support import SUPPORT
from sbcray.analysis.tests.uniformity import EXTREMES, LOCATION, SCALE, SHAPE

TESTS = LOCATION, SCALE, EXTREMES, SHAPE, SHRINKAGE, DATA, COORDINATES, SUPPORT
OF_PROBABILITIES = PROBABILITY, CONFIDENCE, DATA, SHAPE
OF_PAIRS, OF_ARRAYS = (JOINT,), (POOLED,)

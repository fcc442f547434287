"""The tests that every quantity gets. A new one is a `Test` in this list."""

from sbcray.analysis.tests.coordinates import COORDINATES
from sbcray.analysis.tests.dependence import DATA, SHRINKAGE
from sbcray.analysis.tests.support import SUPPORT
from sbcray.analysis.tests.uniformity import EXTREMES, LOCATION, SCALE, SHAPE

TESTS = LOCATION, SCALE, EXTREMES, SHAPE, SHRINKAGE, DATA, COORDINATES, SUPPORT

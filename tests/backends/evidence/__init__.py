import numpy as np

from sbcray.backends.evidence.estimator import Estimator
from sbcray.interfaces import prepared


def estimator_of(backend):
    backend = prepared(backend)
    backend.setup()
    return Estimator(backend)


def assert_evidence(backend, data, exact, most_error=0.05):
    """Within four of its own errors, which are small enough to show a lost factor of 2."""
    log, error = estimator_of(backend)(data, np.random.default_rng(1)).estimate
    assert error < most_error
    assert abs(log - exact) <= 4 * error + 1e-9, (log, exact, error)

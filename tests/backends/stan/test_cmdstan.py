"""What only CmdStan does. One program serves all of it, since each costs half a minute."""

import numpy as np
import pytest

import sbcray
from sbcray import SBCError
from sbcray.backends import CmdStan
from sbcray.backends.stan.cmdstan import build
from sbcray.generators import Datasets
from sbcray.interfaces import prepared
from tests.conftest import assert_right, run

PROGRAM = """
functions { real centre(); }
data { array[2] tuple(real, vector[3]) means; real floor_; }
parameters {
  array[2] tuple(real, vector[3]) t;
  complex_matrix[2, 3] Z;
  real mu;
}
model {
  for (n in 1:2) {
    t[n].1 ~ normal(means[n].1, 1);
    t[n].2 ~ normal(means[n].2, 1);
    get_real(Z[n]) ~ normal(means[n].2, 1);
    get_imag(Z[n]) ~ normal(-means[n].2, 1);
  }
  mu ~ normal(centre(), 1) T[floor_, ];
  if (mu > 99) reject("a solver would give up here");
}
generated quantities {
  tuple(complex, tuple(int, real)) nested = (Z[2, 1], (1, mu));
}
"""
HEADER = """
#include <ostream>
namespace model_model_namespace { inline double centre(std::ostream*) { return 7; } }
"""
MEANS = 10.0 * np.arange(6).reshape(2, 3)
DATA = {"means.1": [-5, 5], "means.2": MEANS, "floor_": -50}


def generator(rng):
    truth = {
        "t.1": rng.normal(DATA["means.1"]),
        "t.2": rng.normal(MEANS),
        "Z.real": rng.normal(MEANS),
        "Z.imag": rng.normal(-MEANS),
        "mu": rng.normal(7),
    }
    return truth | {"nested.1.imag": truth["Z.imag"][1, 0], "nested.2.2": truth["mu"]}, DATA


TRUTH = generator(np.random.default_rng(0))[0]


def with_header(header, **settings):
    options = {"stanc_options": {"allow-undefined": True}, "cpp_options": {"USER_HEADER": header}}
    return CmdStan(PROGRAM, **options | settings)


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    path = tmp_path_factory.mktemp("header") / "centre.hpp"
    path.write_text(HEADER)
    return path


@pytest.mark.slow
def test_tuples_and_complex_numbers_are_ranked_by_their_parts(header, tmp_path):
    assert_right(run(generator, with_header(header), 200, store=tmp_path))
    results = sbcray.load(tmp_path)
    first = results.stats.query("sim == 0").set_index("variable")
    expected = {"t.1[1]": 5, "t.2[0,2]": 20, "Z.imag[1,0]": -30, "nested.1.imag": -30, "mu": 7}
    assert first.loc[list(expected), "mean"].tolist() == pytest.approx(
        [*expected.values()], abs=0.4
    )
    truth = results.fit(0).truth
    means = {"t.1": DATA["means.1"], "t.2": MEANS, "Z.real": MEANS, "Z.imag": -MEANS, "mu": 7}
    squares = sum(np.square(truth[name] - mean).sum() for name, mean in means.items())
    assert first.loc["log_density", "truth"] == pytest.approx(-squares / 2)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sample", "pathfinder", "laplace"])
def test_parts_that_the_truth_does_not_name_stop_nothing(header, method):
    results = run(Datasets([({"mu": 7}, DATA)]), with_header(header, method=method), 1)
    assert results.stats["mean"].tolist() == [pytest.approx(7, abs=0.5)]


@pytest.mark.slow
def test_chains_with_tuples_are_continued(header):
    backend = prepared(with_header(header))
    backend.setup()
    rng = np.random.default_rng(0)
    first = backend.fit(DATA, rng).draws["t.2"]
    longer = next(backend.refits(DATA, rng))
    start, rest = np.split(longer.draws["t.2"], [first.shape[1]], axis=1)
    assert np.array_equal(start, first)
    assert rest.size
    assert abs(longer.draws["Z.imag"] + MEANS).max() < 6


@pytest.mark.slow
def test_a_failure_of_cmdstan_is_no_proof(header):
    backend = prepared(with_header(header))
    backend.setup()
    fit = backend.fit(DATA, np.random.default_rng(0))
    assert backend.log_density(DATA, TRUTH | {"mu": -60}, fit)[0] == -np.inf
    assert backend.log_density(DATA, TRUTH | {"mu": 100}, fit) is None
    assert backend.log_density(DATA | {"floor_": [1, 2]}, TRUTH, fit) is None


def test_whatever_changes_the_executable_changes_both_keys(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "library").mkdir()
    (tmp_path / "centre.hpp").write_text('#include "near.hpp"\n#include <far.hpp>\n')
    cpp_options = {"USER_HEADER": "centre.hpp", "CXXFLAGS": f"-I {tmp_path}/library"}

    def keys():
        backend = prepared(with_header(None, cpp_options=cpp_options))
        return [backend.fingerprint(), build._cached(PROGRAM, backend.compiling)]

    seen = keys()
    assert keys() == seen
    for name in ("near.hpp", "library/far.hpp", "centre.hpp"):
        (tmp_path / name).write_text("// edited")
        seen += keys()
    monkeypatch.setenv("STANCFLAGS", "--O1")
    seen += keys()
    assert len(set(seen)) == 10


def test_a_header_that_is_missing_or_changes_under_a_run_is_named(tmp_path):
    with pytest.raises(SBCError, match=r"USER_HEADER.*none at .*absent\.hpp"):
        prepared(with_header(tmp_path / "absent.hpp"))
    (tmp_path / "centre.hpp").write_text(HEADER)
    backend = prepared(with_header(tmp_path / "centre.hpp"))
    (tmp_path / "centre.hpp").write_text(HEADER.replace("7", "8"))
    with pytest.raises(SBCError, match="USER_HEADER, are not on this node as they were"):
        backend.setup()

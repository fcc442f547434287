"""What one stage learns holds in the next, and in whatever is made of its results."""

import numpy as np
import pytest

import sbcray
from benchmarks import toys
from benchmarks.zoo.hard_to_screen import NORMAL, normal
from sbcray import Study
from sbcray.analysis.stopping import SequentialTest
from sbcray.backends import Stan
from sbcray.generators import Posterior
from sbcray.interfaces import FunctionGenerator
from sbcray.store.bucket import Bucket
from sbcray.study import stages
from sbcray.usercode.fingerprint import reach
from tests.conftest import run

QUIET = {"workers": 0, "progress": False}


class Diverging(Stan):
    """Exact, but for the divergences that it reports."""

    def sample(self, data, budget, seed):
        fit = super().sample(data, budget, seed)
        fit.diagnostics["divergences"] = 500 + seed % 100
        return fit


def test_combined_studies_keep_the_doubts_about_their_truths(tmp_path):
    generator = Posterior(Diverging(NORMAL), {"N": 5, "y": np.zeros(5)})
    first, second = (
        Study(generator, Stan(NORMAL), seed=seed).run(20, alpha=0.001, **QUIET) for seed in (1, 2)
    )
    [one], [other] = first.verdict.doubts, second.verdict.doubts
    assert one != other
    sbcray.combine(first, second).save(tmp_path / "both")
    for both in (sbcray.combine(first, second), sbcray.load(tmp_path / "both")):
        assert (both.verdict.status, both.verdict.doubts) == ("inconclusive", [one, other])


def test_what_a_generator_describes_does_not_change_the_verdict():
    class Describing(FunctionGenerator):
        def describe(self):
            return {"doubts": ["Only a setting."]}

    assert run(Describing(toys.normal), toys.exact, 30).verdict.doubts == []


def test_a_screen_stops_where_its_verdict_first_fails():
    """An array of six counts for six in a screen, and for three in fits."""

    def generator(rng):
        a, z = rng.normal(), rng.normal(size=6)
        return {"a": a, "z": z}, {"y": rng.normal(a + z)}

    program = """data { vector[6] y; } parameters { real a; vector[6] z; }
        model { a ~ std_normal(); z ~ std_normal(); y ~ normal(1.6 * a + z, 1); }"""
    study = Study(generator, Stan(program), seed=1)
    whole = study.screen(100, **QUIET).view.tables["stan"]
    for alpha in (0.05, 0.03, 0.02):
        judged = SequentialTest(alpha / 2)
        judged.feed(whole)
        assert len(study.screen(100, alpha=alpha, stop_early=True, **QUIET).fits) == judged.stop + 1


@pytest.mark.parametrize("verbs", [("check", "check"), ("run", "screen", "run")])
def test_new_fits_are_announced_although_a_screen_came_between(
    verbs, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr("sbcray.study.study.SCREENED", 20)
    *earlier, last = verbs
    for verb in earlier:
        getattr(Study(normal, Stan(NORMAL), seed=1, store=tmp_path), verb)(2, alpha=0.001, **QUIET)
    assert "new set of fits" not in caplog.text
    changed = Study(normal, Stan(NORMAL, target_accept=0.95), store=tmp_path)
    getattr(changed, last)(2, alpha=0.001, **QUIET)
    assert 'The backend changed, so "stan" starts a new set of fits' in caplog.text


@pytest.mark.parametrize("verb", ["run", "screen"])
def test_a_job_does_not_reach_the_store(verb, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "unused")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    bucket = Bucket("bucket", "study")
    assert bucket._client  # which a bucket in use holds, and which makes no request here
    reached, fill = [], stages.fill

    def fill_beside_a_bucket(jobs, n, writer, *rest):
        with monkeypatch.context() as patch:
            patch.setattr(writer, "folder", bucket)
            reached.extend(reach(each).libraries for each in (writer, *jobs))
        return fill(jobs, n, writer, *rest)

    monkeypatch.setattr(stages, "fill", fill_beside_a_bucket)
    getattr(Study(normal, Stan(NORMAL), seed=1), verb)(2, **QUIET)
    assert ["boto3" in libraries for libraries in reached] == [True, False]

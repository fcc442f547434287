"""Screens and doubts mean the same in every format. The fixtures' README gives the values."""

import json
import shutil

import pytest

import sbcray
from tests.conftest import ROOT

STORES = ROOT / "tests/stores"


@pytest.mark.parametrize("name", ["format-2-screen", "format-3-screen"])
def test_a_stored_screen_opens_whole_and_can_be_saved_again(name, tmp_path):
    stored = sbcray.load(STORES / name)
    stored.save(tmp_path / "saved")
    for results in (stored, sbcray.load(tmp_path / "saved")):
        verdict = results.verdict
        assert (verdict.status, len(results.fits)) == ("fail", 20)
        assert verdict.diagnoses[["part", "line"]].values.tolist() == [["prior", 4]]
        assert "mu ~ normal(4, 1)" in str(results)
        # Datasets may have discarded some simulations, so the prior alone cannot fail them.
        alone = results.select("mu (prior)").verdict
        assert (alone.status, alone.causes) == ("inconclusive", {"discarded_data"})
        assert any("the prior is too high" in finding.message for finding in alone.details)
        assert "single elements of z" in str(results.select("z"))
        full = set(results.where("sim >= 0").verdict.ranking)
        assert full == {"mu", "z[any]", "z[mean]", "z[sd]"}


def test_an_old_doubt_about_the_truths_still_holds(tmp_path):
    doubt = (
        "The sampler fails on your own data: it had 9 divergences in 100 draws. So the truths are "
        "in doubt too. Check that the posterior is proper, then reparameterise or raise "
        "target_accept."
    )
    path = shutil.copytree(STORES / "format-1", tmp_path / "store") / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["generator"]["settings"]["doubts"] = [doubt]
    path.write_text(json.dumps(manifest))
    verdict = sbcray.load(path.parent).verdict
    assert (verdict.doubts[-1], verdict.causes) == (doubt, {"failed_truths"})

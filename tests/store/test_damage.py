"""Whatever happens to a file, the results are unchanged or the damage is named, and then mended."""

import json
import shutil

import numpy as np
import pytest

import sbcray
from benchmarks import toys
from sbcray import SBCError
from sbcray.generators import Posterior
from sbcray.streams import sim_of
from tests.conftest import ROOT, run
from tests.store.kills import assert_same

N = 4
TABLES = ["arrays", "simulations", "draws", "stats", "fits"]


def more(draw, observed, rng):
    return {"y": rng.normal(draw["mu"], 1, 40), "x": np.arange(40.0)}


def fails_once(data, rng):
    return 1 / 0 if sim_of(rng) == 1 else toys.exact(data, rng)


def study(store, n=N, seed=1):
    """It has a cache, an array that repeats, two backends and a failed fit."""
    generator = Posterior(toys.exact, {"y": [0.0, 1.0], "x": [0.0, 1.0]}, more)
    return run(generator, {"a": toys.exact, "b": fails_once}, n, store=store, seed=seed)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    store = tmp_path_factory.mktemp("whole")
    study(store, N // 2)
    return store, study(store)


@pytest.fixture
def store(whole, tmp_path):
    return shutil.copytree(whole[0], tmp_path / "store")


def zeroed(content, start, stop):
    return content[:start] + bytes(len(content[start:stop])) + content[stop:]


def cut(content, start, stop):
    return content[:start]


def removed(content, start, stop):
    return content[:start] + content[stop:]


def harm(file, how, block=1, blocks=3):
    content = file.read_bytes()
    if how is None:
        return file.unlink()
    start, stop = (len(content) * edge // blocks for edge in (block, block + 1))
    file.write_bytes(how(content, start, stop))


def contents(store):
    return {path: path.read_bytes() for path in store.rglob("*") if path.is_file()}


def read_all(store, expected):
    """The error's text, or None if the results are the same."""
    try:
        assert_same(sbcray.load(store), expected)
    except SBCError as error:
        return str(error)


@pytest.mark.parametrize("blocks", [2, pytest.param(12, marks=pytest.mark.slow)])
def test_any_block_of_any_file_leaves_the_results_unchanged_or_is_named(whole, store, blocks):
    files = contents(store)
    assert {file.parent.name for file in files} == {"store", "cache", *TABLES}
    for file, content in files.items():
        for how in (zeroed, cut, removed):
            for block in range(blocks):
                harm(file, how, block, blocks)
                error = read_all(store, whole[1])
                if file.parent.name in TABLES and file.read_bytes() != content:
                    assert f"{file.parent.name}/{file.name} is damaged" in error
                else:
                    assert error is None
                file.write_bytes(content)


@pytest.mark.parametrize("how", [zeroed, pytest.param(None, marks=pytest.mark.slow, id="gone")])
@pytest.mark.parametrize("pattern", [*(f"{table}/*" for table in TABLES), "cache/*", "manifest*"])
def test_the_same_call_names_the_damage_and_makes_the_lost_fits_again(
    whole, store, pattern, how, caplog
):
    before = contents(store)
    for file in sorted(store.glob(pattern)):
        caplog.clear()
        harm(file, how)
        assert_same(study(store), whole[1])
        unmissed = file.name == "manifest.spare.json" or (pattern == "cache/*" and how is None)
        assert (file.name in caplog.text) != unmissed
        caplog.clear()
        assert_same(study(store), whole[1])
        assert not caplog.text
        shutil.rmtree(store)
        shutil.copytree(whole[0], store)
    assert contents(store) == before


def test_only_the_lost_fits_are_made_again(whole, store):
    first = next(iter(json.loads((store / "manifest.json").read_text())["files"]["draws"]))
    harm(store / "draws" / first, zeroed)
    old = sbcray.load(store)
    fits = study(store).fits
    again = fits[fits["seconds"] != whole[1].fits["seconds"]]
    assert set(again["backend"]) == {"a"}
    assert again["sim"].tolist() in ([0], [0, 1])  # a slow machine may commit between the two
    with pytest.raises(SBCError, match=r"mended\. Load it again"):
        old.fit(0, "a").draws["mu"]


def test_the_fits_of_a_lost_simulation_cannot_pass_for_another_generators(tmp_path):
    def shifted(rng):
        truth, data = toys.normal(rng)
        return {"mu": truth["mu"] + 1}, data

    run(toys.normal, toys.exact, 3, store=tmp_path)
    shutil.rmtree(tmp_path / "simulations")
    assert_same(run(shifted, toys.exact, 3, store=tmp_path), run(shifted, toys.exact, 3))


@pytest.mark.parametrize(
    "edit",
    [
        lambda manifest: manifest["files"]["stats"].popitem(),
        lambda manifest: manifest.update(alpha=0.5),
        lambda manifest: manifest.update(sbcray_format=1),
        lambda manifest: manifest.pop("checksum"),
    ],
)
def test_an_edited_manifest_is_named_and_its_spare_is_read(whole, store, edit, caplog):
    manifest = json.loads((store / "manifest.json").read_text())
    edit(manifest)
    (store / "manifest.json").write_text(json.dumps(manifest))
    loaded = sbcray.load(store)
    assert "manifest.json is damaged" in caplog.text
    assert str(loaded) == str(whole[1])
    assert_same(loaded, whole[1])


def test_a_store_that_cannot_be_mended_by_this_call_is_left_as_it_is(whole, store, tmp_path):
    whole[1].save(saved := tmp_path / "saved")
    for folder, seed, message in [(saved, 1, "cannot be extended"), (store, 2, "with seed 1")]:
        harm(next((folder / "draws").iterdir()), cut)
        before = contents(folder)
        with pytest.raises(SBCError, match=message):
            study(folder, seed=seed)
        assert contents(folder) == before
    for file in store.glob("manifest*"):
        harm(file, zeroed)
    before = contents(store)
    with pytest.raises(SBCError, match=r"manifest.json is damaged.*spare.json is damaged"):
        study(store)
    assert contents(store) == before


def test_a_file_that_is_cut_under_open_results_is_named(store):
    results = sbcray.load(store)
    assert results.fit(0, "a").draws
    for file in (store / "draws").iterdir():
        harm(file, cut, block=0)
    assert results.fit(0, "a").draws["mu"].shape == (1, toys.DRAWS)
    with pytest.raises(SBCError, match="is damaged: it has 0 bytes"):
        results.fit(3, "b").draws["mu"]


def test_format_1_has_no_checksums_but_a_broken_offset_is_named(tmp_path):
    store = shutil.copytree(ROOT / "tests/stores/format-1", tmp_path / "store")
    file = store / "stats/1525476ed68b3465.arrow"
    offsets = np.int32([16, 32, 48]).tobytes()  # of the sets' names, each of 16 letters
    assert offsets in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(offsets, np.int32([16, 2**30, 48]).tobytes()))
    with pytest.raises(SBCError, match=f"{file.name} is damaged"):
        sbcray.load(store)

"""Whatever happens to a file, the results are unchanged or the damage is named, and then mended."""

import json
import shutil

import numpy as np
import pytest

import sbcray
from benchmarks import toys
from sbcray import SBCError
from sbcray.generators import Datasets, Posterior
from sbcray.interfaces import as_generator
from sbcray.store.manifest import Manifest
from sbcray.store.writer import writing
from sbcray.streams import sim_of
from sbcray.study.replay import made_again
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


@pytest.mark.slow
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
        damaged = how and file.parent != store and file.read_bytes()
        assert_same(study(store), whole[1])
        assert not damaged or damaged in contents(store / "set-aside").values()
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


def designed(rng):
    truth, data = toys.normal(rng)
    return truth, data | {"design": np.arange(50.0), "flag": np.int8([1]), "who": ["ann", "bo"]}


def labelled(data, rng):
    """Its labels are a shared array that no generator can give."""
    draws = toys.exact(data, rng) | {"z": rng.normal(size=(toys.DRAWS, 2))}
    return sbcray.Fit.of_independent(draws, coords={"z": [["a" * 40, "b" * 40]]})


def assert_kept(results, before):
    """A fit that was made again would have taken another time."""
    assert_same(results, before)
    assert results.fits.equals(before.fits)


@pytest.mark.parametrize("lost", [["arrays"], ["simulations"], ["arrays", "simulations"]], ids=str)
def test_lost_simulations_and_arrays_are_made_again_and_every_fit_is_kept(whole, store, lost):
    for table in lost:
        shutil.rmtree(store / table)
    generator = Posterior(toys.exact, {"y": [0.0, 1.0], "x": [0.0, 1.0]}, more)
    run(generator, {"a": toys.exact}, 1, store=store)
    assert_kept(study(store), whole[1])


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("runs_after", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_file_that_is_away_during_another_backends_run_costs_no_fit(tmp_path, table, runs_after):
    def generator(rng):
        truth, data = designed(rng)
        return truth | {"z": rng.normal(size=2)}, data

    def other(n):
        return run(generator, {"b": labelled}, n, store=store, variables="mu")

    store = tmp_path / "store"
    run(generator, labelled, 6, store=store).save(tmp_path / "before")
    files = contents(store / table)
    shutil.rmtree(store / table)
    other(2)
    for file, content in files.items():
        file.write_bytes(content)
    for _ in range(runs_after):
        other(3)
    assert_kept(run(generator, labelled, 6, store=store), sbcray.load(tmp_path / "before"))


def test_a_file_that_comes_back_after_its_fits_were_made_again_doubles_none(whole, store):
    files = contents(store / "stats")
    shutil.rmtree(store / "stats")
    again = study(store)
    for file, content in files.items():
        file.write_bytes(content)
    assert_kept(study(store), again)


def test_what_an_older_manifest_does_not_list_is_set_aside(tmp_path):
    run(designed, toys.exact, 2, store=tmp_path)
    older = (tmp_path / "manifest.json").read_bytes()
    run(designed, toys.exact, 4, store=tmp_path)
    draws = set(contents(tmp_path / "draws").values())
    (tmp_path / "manifest.json").write_bytes(older)
    run(designed, toys.exact, 2, store=tmp_path)
    assert draws <= set(contents(tmp_path).values())


def test_simulations_that_workers_finished_out_of_order_are_made_again(tmp_path):
    generator = as_generator(designed)
    with writing(tmp_path, Manifest(1, generator={"fingerprint": ""})) as writer:
        for commit in ([[5, 6], [0], [3]], [[4], [1, 2], [8]]):
            for sims in commit:
                writer.add(*made_again(generator, 1, sims))
            writer.commit()
    shutil.rmtree(tmp_path / "simulations")
    assert_same(run(designed, toys.exact, 9, store=tmp_path), run(designed, toys.exact, 9))


@pytest.mark.parametrize(("table", "length"), [("simulations", 1), ("arrays", 50)])
def test_the_fits_of_lost_data_cannot_pass_for_those_of_other_data(tmp_path, table, length):
    """Neither the generator's code nor its truths show the change."""
    setting, store = tmp_path / "x", tmp_path / "store"

    def generator(rng):
        truth, data = toys.normal(rng)
        return truth, data | {"x": np.full(length, float(setting.read_text()))}

    setting.write_text("1")
    fits = run(generator, toys.exact, 3, store=store).fits
    for file in (store / table).iterdir():
        harm(file, zeroed)
    before = contents(store)
    setting.write_text("2")
    with pytest.raises(SBCError, match=r"has lost .* does not give exactly that again"):
        run(generator, toys.exact, 3, store=store)
    assert contents(store) == before
    setting.write_text("1")
    assert run(generator, toys.exact, 3, store=store).fits.equals(fits)


def test_a_shorter_list_cannot_stand_in_for_lost_simulations(tmp_path):
    simulations = sbcray.Study(toys.normal, toys.exact, seed=1).simulations(3)
    run(Datasets(simulations), toys.exact, 3, store=tmp_path)
    shutil.rmtree(tmp_path / "simulations")
    with pytest.raises(SBCError, match="has lost the file simulations/"):
        run(Datasets(simulations[:2]), toys.exact, 2, store=tmp_path)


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

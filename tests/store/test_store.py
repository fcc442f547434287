import json
import shutil
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xxhash
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import sbcray
from benchmarks import toys
from sbcray import SBCError
from sbcray.generators import Datasets
from sbcray.results import saving
from sbcray.store import writer
from sbcray.store.manifest import Manifest
from tests.conftest import ROOT, isolated, run
from tests.store.kills import survives_kills

names = st.text(min_size=1, max_size=8)
shapes = hnp.array_shapes(min_dims=0, min_side=0, max_side=3)
numbers = st.sampled_from(
    ["?", "i1", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", ">f8", ">f4", ">i2"]
).map(np.dtype)
anything = numbers | st.sampled_from(["U4", "M8[s]", "m8[ns]"]).map(np.dtype)


def manifest_of(store):
    return json.loads((store / "manifest.json").read_text())


def as_format_1(store):
    manifest = manifest_of(store) | {"sbcray_format": 1}
    for key in ("alpha", "share", "screens", "saving", "last_fitted", "commit", "checksum"):
        del manifest[key]
    for made in manifest["sets"].values():
        del made["stage"]
    assert not manifest["files"].pop("arrays")
    for files in manifest["files"].values():
        files |= {name: entry["size"] for name, entry in files.items()}
    (store / "manifest.json").write_text(json.dumps(manifest))
    (store / "manifest.spare.json").unlink()
    return manifest


@pytest.mark.slow
@pytest.mark.ci
@given(
    data=st.dictionaries(names, hnp.arrays(anything, shapes | st.just((3, 100))), max_size=4),
    name=names,
    draws=hnp.arrays(numbers, shapes.map(lambda shape: (2, 3, *shape))),
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_names_shapes_dtypes_and_values_come_back_exactly(data, name, draws):
    simulation = sbcray.Simulation({name: np.zeros(draws.shape[2:]), "an anchor": 0.0}, data)
    fit = sbcray.Fit({name: draws, "an anchor": np.zeros((2, 3))})
    stored = run(Datasets([simulation]), lambda data, rng: fit, 1).fit(0)
    assert list(stored.data) == list(data)
    for key, value in data.items():
        np.testing.assert_array_equal(stored.data[key], value, strict=value.ndim > 0)
        assert type(stored.data[key]) is type(simulation.data[key])
    if draws.size:
        assert (stored.draws[name].dtype, stored.draws[name].shape) == (draws.dtype, draws.shape)
        assert stored.draws[name].tobytes() == draws.tobytes() or np.isnan(draws).any()
        np.testing.assert_array_equal(stored.draws[name], draws)


def test_weights_and_exact_probabilities_come_back_and_survive_saving(tmp_path):
    weights, chances = [1.0, 2.0, 0.5], [[0.25, 0.75], [0.5, 0.5]]
    backends = {
        "weighted": lambda data, rng: sbcray.Fit.of_independent(
            {"z": np.eye(3, 2)}, weights=weights
        ),
        "exact": lambda data, rng: sbcray.Fit.of_probabilities({"z": chances}),
    }
    results = run(lambda rng: ({"z": [0, 1]}, {}), backends, 2)
    results.save(tmp_path)
    for found in (results, sbcray.load(tmp_path)):
        assert found.fit(1, "weighted").weights.tolist() == [weights]
        exact = found.fit(1, "exact")
        assert exact.weights is None
        assert exact._fit.probabilities["z"].tolist() == chances
        assert found.stats.equals(results.stats)


def test_pandas_columns_and_python_scalars_arrive_as_plain_values():
    frame = pd.DataFrame(
        {"n": pd.array([1, 2], "Int64"), "s": ["a", "é"], "c": pd.Categorical(["x", "y"])}
    )
    results = run(lambda rng: ({"mu": 0}, dict(frame.items(), N=2)), toys.prior_only, 1)
    data = results.fit(0).data
    assert {key: np.asarray(value).tolist() for key, value in data.items()} == {
        "n": [1, 2], "s": ["a", "é"], "c": ["x", "y"], "N": 2
    }  # fmt: skip
    assert type(data["N"]) is int


def test_the_documented_recipe_reads_a_store_with_pyarrow_alone(tmp_path):
    results = run(toys.bivariate, toys.right_marginals, 5, store=tmp_path)
    manifest = manifest_of(tmp_path)

    def table(name):
        files = [
            pa.ipc.open_file(tmp_path / name / file).read_all() for file in manifest["files"][name]
        ]
        return pa.concat_tables(files).to_pandas()

    assert manifest["sbcray_format"] == 3
    assert set(table("fits")["set"]) == {manifest["backends"]["right_marginals"]}
    assert table("stats")["rank"].tolist() == results.stats["rank"].tolist()
    assert [list(index) for index in table("stats")["index"][:2]] == [[0], [1]]
    row = table("draws").query("sim == 3 and name == 'mu'").iloc[0]
    assert (row["floats"].reshape(row["shape"]) == results.fit(3).draws["mu"]).all()


def test_small_files_are_merged_under_results_that_still_read(tmp_path):
    early = run(toys.normal, toys.exact, 1, store=tmp_path)
    for n in range(2, 40):
        late = run(toys.normal, toys.exact, n, store=tmp_path)
    assert len(list((tmp_path / "draws").iterdir())) <= writer.MOST_SMALL_FILES
    assert (early.fit(0).draws["mu"] == late.fit(0).draws["mu"]).all()
    assert late.stats.equals(run(toys.normal, toys.exact, 39).stats)


@pytest.mark.parametrize(
    "files",
    [{"thesis.tex": "mine"}, {"manifest.json": '{"name": "an app"}'}, {"manifest.json": "[1"}],
)
def test_someone_elses_folder_is_refused_and_left_alone(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    for call in (
        lambda: run(toys.normal, toys.exact, 1, store=tmp_path),
        lambda: sbcray.load(tmp_path),
    ):
        with pytest.raises(SBCError, match="not an sbcray store"):
            call()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_a_path_that_is_no_store_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SBCError, match="is a file"):
        sbcray.Study(toys.normal, toys.exact, store=tmp_path / "file")
    with pytest.raises(SBCError, match=r"no store at .*absent"):
        sbcray.load(tmp_path / "absent")


def test_a_second_writer_is_refused_and_a_reader_is_not(tmp_path):
    run(toys.normal, toys.exact, 3, store=tmp_path)
    with writer.writing(tmp_path, Manifest(1)):
        with pytest.raises(SBCError, match="Another run is writing"):
            run(toys.normal, toys.exact, 5, store=tmp_path)
        assert len(sbcray.load(tmp_path).fits) == 3


def test_a_study_extends_the_fits_of_format_1(tmp_path):
    before = run(toys.normal, toys.exact, 5, store=tmp_path)
    as_format_1(tmp_path)
    assert run(toys.normal, toys.exact, 8, store=tmp_path).fits[:5].equals(before.fits)


def test_a_study_adds_to_the_store_of_format_1_and_gives_its_files_checksums(tmp_path, monkeypatch):
    def simulation(i):
        truth = {"mu": i + 0.5, "z": [1.5, -1.5]}
        new = {"mask": np.arange(300) < i, "small": np.int8([i])} if i > 2 else {}
        return truth, {"N": i, "y": [0.25, i], "who": ["ann", "bo"]} | new

    def narrow(data, rng):
        return {"mu": np.arange(8, dtype="f4"), "z": np.zeros((8, 2))}

    store = shutil.copytree(ROOT / "tests/stores/format-1", tmp_path / "store")
    old = sbcray.load(store)
    monkeypatch.setattr(writer, "MOST_SMALL_FILES", 2)  # so that old rows and new share files
    for n in (4, 5):
        new = run(Datasets([simulation(i) for i in range(5)]), narrow, n, store=store)
    assert new.select("mu").stats["rank"].tolist() == [1, 2, 3, 4, 5]
    assert new.fit(1).data["who"].tolist() == ["ann", "bo"]
    assert new.fit(4).data["mask"].sum() == 4
    assert old.fit(2, "chains").draws["mu"].tolist() == [list(range(8))] * 2
    for table, files in manifest_of(store)["files"].items():
        for name, entry in files.items():
            assert entry["checksum"] == xxhash.xxh3_64_hexdigest(
                (store / table / name).read_bytes()
            )


def test_a_newer_format_is_refused_with_the_reason(tmp_path):
    (tmp_path / "manifest.json").write_text('{"sbcray_format": 4}')
    with pytest.raises(SBCError, match=r"format version 4.*Upgrade sbcray"):
        sbcray.load(tmp_path)


def test_a_manifest_cannot_point_outside_its_store(tmp_path):
    run(toys.normal, toys.exact, 1, store=tmp_path)
    manifest = as_format_1(tmp_path)
    manifest["files"]["fits"]["../../notes.txt"] = 1
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(SBCError, match="did not name"):
        sbcray.load(tmp_path)


def test_results_notice_a_store_that_was_replaced(tmp_path):
    old = run(toys.normal, toys.exact, 2, store=tmp_path / "s")
    shutil.rmtree(tmp_path / "s")
    run(toys.normal, toys.exact, 2, store=tmp_path / "s", seed=2)
    with pytest.raises(SBCError, match="was replaced"):
        old.fit(0)


@pytest.mark.slow
@pytest.mark.ci
def test_a_full_disk_stops_the_run_and_a_read_only_store_opens_and_a_moved_one_resumes(scripts):
    (scripts.folder / "disk").mkdir()
    scripts.write(
        "script.py",
        """
        import shutil, subprocess, sbcray
        from benchmarks.toys import exact, normal

        def run(n, store):
            return sbcray.Study(normal, exact, store=store, seed=1).run(n, workers=0)

        subprocess.run("mount -t tmpfs -o size=600k none disk".split(), check=True)
        run(20, "disk/store")
        try:
            run(1000, "disk/store")
        except sbcray.SBCError as error:
            print(error)
        subprocess.run("mount -o remount,ro disk".split(), check=True)
        print(sbcray.load("disk/store").fit(19).draws["mu"].shape)
        shutil.copytree("disk/store", "moved")
        print(run(50, "moved").stats.equals(run(50, None).stats))
        """,
    )
    error, shape, same = scripts.output(*isolated(sys.executable, "script.py")).splitlines()
    assert "No space left on device" in error
    assert (shape, same) == ("(1, 200)", "True")


def test_a_store_of_the_first_format_opens_whole():
    """The fixture is never regenerated. The expected values follow from its README."""
    results = sbcray.load(ROOT / "tests/stores/format-1")
    assert results.fits["status"].tolist() == ["ok", "error", "ok"] * 2
    assert results.fits["backend"].tolist() == ["chains"] * 3 + ["independent"] * 3
    assert results.stats["variable"].unique().tolist() == ["mu", "z[ann]", "z[bo]", "twice"]
    independent = results.select("mu", backend="independent")
    assert independent.stats[["rank", "max_rank"]].to_numpy().tolist() == [[1, 8], [3, 8]]
    fit = results.fit(2, "chains")
    assert fit.draws["mu"].tolist() == [list(range(8)), list(range(8))]
    assert fit.data["who"].tolist() == ["ann", "bo"]
    assert (fit.diagnostics["divergences"], fit.log) == (1, "sampled")
    assert "RuntimeError: planted" in results.fit(1, "chains").log
    assert independent.derive(again=lambda mu: 2 * mu).stats["rank"].tolist() == [1, 1, 3, 3]


def test_a_store_of_the_second_format_opens_whole():
    """The expected values follow from the fixture's README."""
    results = sbcray.load(ROOT / "tests/stores/format-2")
    assert results.fits["status"].tolist() == ["ok", "error", "ok"]
    assert results.stats.query("variable == 'mu'")[
        ["rank", "max_rank", "mean"]
    ].values.tolist() == [[1, 4, 1.5], [3, 4, 1.5]]
    assert results.view.settings.alpha == 0.01
    assert results.view.tables["weighted"].joint.variables == [
        "mu & z[0]",
        "mu & z[1]",
        "z[0] & z[1]",
    ]
    fit = results.fit(2)
    assert (fit.draws["mu"].dtype, fit.data["small"].dtype) == (np.float32, np.int8)
    assert fit.data["design"].tolist() == list(range(100))
    assert fit.weights.tolist() == [[1] * 4 + [0] * 4]
    assert fit.probabilities["on"].tolist() == [0.75, 0.25]
    assert fit.diagnostics["log_evidence"] == -2
    assert "RuntimeError: planted" in results.fit(1).log


@pytest.mark.slow
def test_kill_9_at_any_moment_loses_nothing_that_a_reader_saw(scripts):
    survives_kills(scripts, scripts.folder / "store", kills=25)


def test_a_save_that_was_stopped_is_not_read_and_can_be_repeated(tmp_path, monkeypatch):
    results = run(toys.normal, {"a": toys.exact, "b": toys.prior_only}, 5)
    write_backend = saving._write_backend

    def only_the_first(view, name, *rest):
        if name == "b":
            raise KeyboardInterrupt
        write_backend(view, name, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(saving, "_write_backend", only_the_first)
        with pytest.raises(KeyboardInterrupt):
            results.save(tmp_path)
    with pytest.raises(SBCError, match="save them again"):
        sbcray.load(tmp_path)
    results.save(tmp_path)
    assert sbcray.load(tmp_path).stats.equals(results.stats)
    assert len(list((tmp_path / "stats").iterdir())) == 1


def test_results_with_no_store_keep_their_draws_in_other_processes(scripts):
    output = scripts.run("""
        import gc, multiprocessing, os, pickle, tempfile
        import sbcray
        from benchmarks.toys import exact, normal

        def run(seed):
            return sbcray.Study(normal, exact, seed=seed).run(3, workers=0, progress=False)

        def forget(_):
            held.clear()
            gc.collect()

        os.mkdir("temporary")
        tempfile.tempdir = os.path.abspath("temporary")
        held = [run(1)]
        with multiprocessing.get_context("fork").Pool(1) as pool:
            returned = pool.map(run, [1, 2])[0]
            pool.map(forget, [None])
            pool.close()
            pool.join()
        draws = held[0].fit(2).draws["mu"]
        pickled = pickle.dumps(held.pop())
        print((returned.fit(2).draws["mu"] == draws).all())
        print((pickle.loads(pickled).fit(2).draws["mu"] == draws).all())
        del returned
        gc.collect()
        print(os.listdir("temporary"))
    """)
    assert output.split() == ["True", "True", "[]"]


@pytest.mark.parametrize(
    ("store", "message"),
    [
        ("gs://bucket/study", "starts gs://"),
        ("https://name:hush@127.0.0.1/study", "starts https://"),
        ("s3://name:hush@bucket/study", "with no keys"),
        ("s3://name:hu/sh@bucket/study", "with no keys"),
        ("s3://bucket/study?key=hush", "with no keys"),
        ("s3://", "s3://bucket/prefix"),
    ],
)
def test_a_url_that_is_no_bucket_is_refused_without_being_repeated(store, message):
    with pytest.raises(SBCError, match=message) as raised:
        sbcray.Study(toys.normal, toys.exact, store=store)
    assert "name:" not in str(raised.value)
    assert "hush" not in str(raised.value)

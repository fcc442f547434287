import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import sbcray
from benchmarks import toys
from sbcray import SBCError
from sbcray.generators import Datasets
from sbcray.store import writer
from sbcray.store.manifest import Manifest
from tests.conftest import ROOT, isolated, run

names = st.text(min_size=1, max_size=8)
shapes = hnp.array_shapes(min_dims=0, min_side=0, max_side=3)
numbers = st.sampled_from(["?", "i1", "i4", "i8", "u1", "u8", "f2", "f4", "f8", ">f8", ">i2"]).map(
    np.dtype
)
anything = numbers | st.sampled_from(["U4", "M8[s]", "m8[ns]"]).map(np.dtype)


@given(
    data=st.dictionaries(names, hnp.arrays(anything, shapes), max_size=4),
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
    manifest = json.loads((tmp_path / "manifest.json").read_text())

    def table(name):
        files = [
            pa.ipc.open_file(tmp_path / name / file).read_all() for file in manifest["files"][name]
        ]
        return pa.concat_tables(files).to_pandas()

    assert manifest["sbcray_format"] == 2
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


@pytest.mark.parametrize("table", ["fits", "stats", "draws", "simulations"])
def test_a_truncated_or_missing_file_is_named(tmp_path, table):
    run(toys.normal, toys.exact, 3, store=tmp_path)
    [file] = (tmp_path / table).iterdir()
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(SBCError, match=f"{file} is damaged"):
        sbcray.load(tmp_path)
    file.unlink()
    with pytest.raises(SBCError, match=f"{file} is missing"):
        run(toys.normal, toys.exact, 5, store=tmp_path)


def test_a_study_extends_a_store_of_format_1(tmp_path):
    before = run(toys.normal, toys.exact, 5, store=tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    for key in ("alpha", "share", "screens"):
        del manifest[key]
    for made in manifest["sets"].values():
        del made["screened"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | {"sbcray_format": 1}))
    assert run(toys.normal, toys.exact, 8, store=tmp_path).fits[:5].equals(before.fits)


def test_a_newer_format_is_refused_with_the_reason(tmp_path):
    (tmp_path / "manifest.json").write_text('{"sbcray_format": 3}')
    with pytest.raises(SBCError, match=r"format version 3.*Upgrade sbcray"):
        sbcray.load(tmp_path)


def test_a_manifest_cannot_point_outside_its_store(tmp_path):
    run(toys.normal, toys.exact, 1, store=tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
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


KILLED = """
    import os, sys, time
    import sbcray
    from benchmarks.toys import exact, normal
    from sbcray.store import writer

    # So that most of the time goes on commits and merges.
    writer.FLUSH_SECONDS, writer.MOST_SMALL_FILES = 0, 2
    sbcray.Study
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            study = sbcray.Study(normal, exact, store="store", seed=1)
            study.run(start := int(line) + 2, workers=0, progress=False)
            print(os.getpid(), flush=True)  # warmed up, so the kill lands among commits
            for n in range(start, 10**6, 2):
                study.run(n, workers=0, progress=False)
        os.waitpid(child, 0)
        print("dead", flush=True)
"""


def test_kill_9_at_any_moment_loses_nothing_that_a_reader_saw(scripts):
    moments, store = random.Random(0), scripts.folder / "store"
    run(toys.normal, toys.exact, 2, store=store)
    seen = 2
    with scripts.start(
        sys.executable, scripts.write("script.py", KILLED), stdin=subprocess.PIPE
    ) as parent:
        for _ in range(25):
            print(seen, file=parent.stdin, flush=True)
            child = int(parent.stdout.readline())
            until = time.monotonic() + moments.uniform(0.01, 0.2)
            while time.monotonic() < until:
                sims = sbcray.load(store).fits["sim"].tolist()
                assert sims == list(range(len(sims)))
                assert len(sims) >= seen
                seen = len(sims)
            os.kill(child, signal.SIGKILL)
            assert parent.stdout.readline() == "dead\n"
        parent.stdin.close()
    assert len(sbcray.load(store).fits) >= seen > 25
    final = run(toys.normal, toys.exact, seen + 20, store=store)
    assert final.stats.equals(run(toys.normal, toys.exact, seen + 20).stats)
    listed = json.loads((store / "manifest.json").read_text())["files"]
    assert {table: set(files) for table, files in listed.items()} == {
        table: {path.name for path in (store / table).iterdir()} for table in listed
    }

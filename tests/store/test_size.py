import numpy as np
import pyarrow as pa
import pytest

import sbcray
from benchmarks import toys
from sbcray.store import reader, writer
from tests.conftest import run


def size(store):
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())


def test_a_fixed_design_is_stored_once_across_runs_and_backends_and_when_saved(tmp_path):
    design = np.random.default_rng(0).normal(size=(5000, 25))

    def generator(rng):
        truth, data = toys.normal(rng)
        return truth, data | {"X": design, "again": design.reshape(-1, 5)}

    for n in (10, 20):
        results = run(generator, {"a": toys.exact, "b": toys.prior_only}, n, store=tmp_path / "s")
    results.save(tmp_path / "saved")
    for store in (tmp_path / "s", tmp_path / "saved"):
        assert size(store) < 1.2 * (design.nbytes + 40 * 8 * toys.DRAWS)
        data = sbcray.load(store).fit(19, "b").data
        np.testing.assert_array_equal(data["X"], design, strict=True)
        assert data["again"].shape == (25_000, 5)


def test_arrays_with_the_same_bytes_keep_their_own_types_and_a_reused_buffer_its_own_values():
    buffer = np.zeros(100)

    def generator(rng):
        buffer[:] = rng.normal()
        return {"mu": buffer[0]}, {"f": buffer, "i": buffer.view("i8"), "big": buffer.view(">f8")}

    results = run(generator, toys.prior_only, 5)
    for sim in range(5):
        fit = results.fit(sim)
        assert (fit.data["f"] == fit.truth["mu"]).all()
        assert [item.dtype.str for item in fit.data.values()] == ["<f8", "<i8", ">f8"]
        assert len({item.tobytes() for item in fit.data.values()}) == 1


def test_labels_that_repeat_are_stored_once(tmp_path):
    labels = [f"{index:0>500}" for index in range(20)]

    def backend(data, rng):
        return sbcray.Fit({"mu": rng.normal(size=(1, 5, 20))}, coords={"mu": [labels]})

    results = run(lambda rng: ({"mu": np.zeros(20)}, {}), backend, 30, store=tmp_path)
    assert results.fit(29).coords["mu"] == [labels]
    assert size(tmp_path / "draws") + size(tmp_path / "arrays") < 30 * 20 * 500 / 4


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "float16", "float32"])
def test_data_and_draws_are_stored_at_their_own_width(tmp_path, dtype):
    def values(rng, *shape):
        return rng.integers(2, size=shape).astype(dtype)

    def generator(rng):
        return {"z": values(rng, 2)}, {"y": values(rng, 20_000)}

    run(generator, lambda data, rng: {"z": values(rng, 10_000, 2)}, 10, store=tmp_path)
    for table in ("arrays", "draws"):
        assert size(tmp_path / table) < 1.1 * 10 * 20_000 * np.dtype(dtype).itemsize
        file = next((tmp_path / table).iterdir())
        assert pa.ipc.open_file(file).read_all()[dtype].type == pa.large_list(
            pa.from_numpy_dtype(dtype)
        )


def test_one_fit_is_read_from_its_own_files_and_load_reads_no_array(tmp_path, monkeypatch):
    def generator(rng):
        truth, data = toys.normal(rng)
        return truth, data | {"fixed": np.ones(100), "own": rng.normal(size=100)}

    monkeypatch.setattr(writer, "SMALL_BYTES", 0)  # no merges, and a commit for each batch
    for n in range(1, 7):
        run(generator, toys.exact, n, store=tmp_path)
    paths, read_rows = [], reader.read_rows

    def recorded(folder, path, entry):
        paths.append(path.partition("/")[0])
        return read_rows(folder, path, entry)

    monkeypatch.setattr(reader, "read_rows", recorded)
    results = sbcray.load(tmp_path)
    assert set(paths) == {"fits", "stats", "simulations"}
    paths.clear()
    assert results.fit(4).draws
    assert sorted(paths) == ["arrays", "arrays", "draws", "simulations"]

"""Objects that read lazily, or answer for any attribute, count by content and reach a worker."""

import zipfile

import numpy as np
import pytest

from sbcray import SBCError
from sbcray.usercode.fingerprint import fingerprint
from sbcray.usercode.shipping import pack, unpack
from tests.conftest import run


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Slotted:
    __slots__ = ("items",)

    def __init__(self, **items):
        self.items = items

    def __getattr__(self, name):
        return self.items[name]

    def __call__(self):
        return self.k


class Dotted(dict):
    __getattr__ = dict.__getitem__


def npz(k, folder, save=np.savez):
    save(folder / "x.npz", k=k, needs_pickle=np.array([None]))
    archive = np.load(folder / "x.npz")
    return lambda: archive["k"] + 0 * archive.f.k


def compressed_npz(k, folder):
    return npz(k, folder, np.savez_compressed)


def closed_npz(k, folder):
    np.savez(folder / "x.npz", k=k)
    with np.load(folder / "x.npz") as archive:
        value = archive["k"]
    return lambda: value * len(archive)


def memory_map(k, folder):
    np.save(folder / "x.npy", [0, k])
    mapped = np.load(folder / "x.npy", mmap_mode="r")[1:]
    return lambda: mapped[0]


def wrapper(k, folder):
    wrapped = Wrapper(complex(k))
    return lambda: wrapped.real


def slotted(k, folder):
    return Slotted(k=k)


def dotted(k, folder):
    settings = Dotted(k=k)
    settings.scale = 1
    return lambda: settings.k * settings.scale


HOLDERS = [npz, compressed_npz, closed_npz, memory_map, wrapper, slotted, dotted]


@pytest.mark.parametrize("holder", HOLDERS)
def test_the_content_counts_and_reading_it_changes_nothing(tmp_path, holder):
    before = fingerprint(holder(1, tmp_path))
    used = holder(1, tmp_path)
    assert used() == 1
    assert fingerprint(used) == before
    del used  # Windows cannot overwrite a mapped file
    assert fingerprint(holder(2, tmp_path)) != before


@pytest.mark.parametrize("holder", HOLDERS)
def test_the_content_travels_without_its_file(tmp_path, holder):
    payload = pack(holder(3, tmp_path))
    for file in tmp_path.iterdir():
        file.unlink()
    assert unpack(payload)() == 3


@pytest.mark.parametrize("allow_pickle", [False, True])
def test_an_archive_unpickles_objects_only_if_the_user_allowed_it(tmp_path, allow_pickle):
    np.savez(tmp_path / "x.npz", objects=np.array([None]))
    copy = unpack(pack(np.load(tmp_path / "x.npz", allow_pickle=allow_pickle)))
    if allow_pickle:
        assert copy["objects"].tolist() == [None]
    else:
        with pytest.raises(ValueError, match="allow_pickle"):
            copy["objects"]


def test_the_attribute_view_of_an_archive_counts_by_the_archive(tmp_path):
    def of_view(k):
        np.savez(tmp_path / "x.npz", k=k)
        with np.load(tmp_path / "x.npz") as archive:
            return fingerprint(archive.f)

    assert of_view(1) == of_view(1) != of_view(2)


def test_any_other_open_file_is_refused_with_advice(tmp_path):
    np.savez(tmp_path / "x.npz", k=1)
    with zipfile.ZipFile(tmp_path / "x.npz") as archive, pytest.raises(SBCError, match="setup"):
        pack(archive)


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_a_generator_reads_from_an_archive(tmp_path, workers):
    np.savez(tmp_path / "x.npz", x=[4.0, 5.0])
    archive = np.load(tmp_path / "x.npz")

    def generator(rng):
        return {"mu": rng.normal()}, {"x": archive["x"]}

    def backend(data, rng):
        return {"mu": rng.normal(size=100)}

    results = run(generator, backend, 4, workers=workers, store=tmp_path / "store")
    assert results.fits["status"].tolist() == ["ok"] * 4
    assert results.fit(3).data["x"].tolist() == [4, 5]

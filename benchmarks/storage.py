"""The store's size, what its checksums cost, and a bucket beside a disk.

`python -m benchmarks.storage size checksums bucket` runs those sections, and by default all.
"""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import xxhash

import sbcray
from benchmarks import minio, toys

INLINE = {"workers": 0, "progress": False}


def bytes_in(store):
    return sum(path.stat().st_size for path in Path(store).rglob("*") if path.is_file())


def size(folder):
    design, n = np.random.default_rng(0).normal(size=(12_500, 100)), 1000

    def with_design(rows):
        def generator(rng):
            mu = rng.normal()
            return {"mu": mu}, {"y": rng.normal(mu, 1, rows), "X": design}

        return generator

    def counts(rng):
        return {"mu": rng.normal()}, {"y": rng.integers(100, size=100_000, dtype="int8")}

    each = 8 * (1 + toys.DRAWS)
    for label, generator, payload in [
        (
            "one 10 MB design, 12,500 responses",
            with_design(12_500),
            design.nbytes + n * (each + 8 * 12_500),
        ),
        ("one 10 MB design, 10 responses", with_design(10), design.nbytes + n * (each + 8 * 10)),
        ("100,000 int8 responses", counts, n * (each + 100_000)),
    ]:
        sbcray.Study(generator, toys.prior_only, store=folder / label, seed=1).run(n, **INLINE)
        stored = bytes_in(folder / label)
        yield f"{label}: {stored / 1e6:.1f} MB, {stored / payload:.2f} times what is distinct"


def checksum_share(task):
    """The CPU time in checksums, over the rest of the task's."""
    spent, new = [], xxhash.xxh3_64

    def timed():
        checksum = new()

        def update(part):
            started = time.thread_time()
            checksum.update(part)
            spent.append(time.thread_time() - started)

        return SimpleNamespace(update=update, hexdigest=checksum.hexdigest)

    with mock.patch("xxhash.xxh3_64", timed):
        started = time.process_time()
        task()
        return sum(spent) / (time.process_time() - started - sum(spent))


def checksums(folder):
    """On instant fits, where they weigh most."""
    for quantities, draws, n in [(1, 200, 5000), (3, 4000, 2000), (100, 200, 2000)]:

        def generator(rng, quantities=quantities):
            return {"mu": rng.normal(size=quantities)}, {"y": rng.normal(size=100)}

        def backend(data, rng, shape=(draws, quantities)):
            return {"mu": rng.normal(size=shape)}

        store = folder / f"{quantities}"
        study = sbcray.Study(generator, backend, store=store, seed=1)
        run = checksum_share(lambda study=study, n=n: study.run(n, **INLINE))
        resume = checksum_share(lambda study=study, n=n: study.run(n, **INLINE))
        load = np.median([checksum_share(lambda store=store: sbcray.load(store)) for _ in range(5)])
        yield (
            f"{n:,} fits of {quantities} x {draws} draws, {bytes_in(store) / 1e6:.0f} MB: "
            f"checksums add {run:.1%} to the run, {resume:.1%} to a resume, {load:.1%} to load"
        )


def sleeping(data, rng):
    time.sleep(0.05)
    return toys.exact(data, rng)


def bucket(folder):
    if not minio.PROGRAM:
        yield "a bucket: not measured, as there is no MinIO. `make minio` installs it"
        return
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(minio.MinIO(folder / "minio"))
        stack.enter_context(mock.patch.dict(os.environ, server.applied_to(os.environ), clear=True))
        sbcray.Study(toys.normal, sleeping).run(4, workers=2, progress=False)  # starts Ray
        for workers, n in [(0, 400), (2, 800)]:
            seconds = []
            for store in (folder / f"disk-{workers}", f"s3://bucket/{workers}"):
                started = time.perf_counter()
                study = sbcray.Study(toys.normal, sleeping, store=store, seed=1)
                study.run(n, workers=workers, progress=False)
                seconds.append(time.perf_counter() - started)
            yield (
                f"{n} fits of 50 ms, workers={workers}: {seconds[1]:.1f} s on MinIO, "
                f"{seconds[1] / seconds[0]:.2f} times as long as on disk"
            )


SECTIONS = {"size": size, "checksums": checksums, "bucket": bucket}


def main(sections=()):
    for section in sections or SECTIONS:
        with tempfile.TemporaryDirectory() as folder:
            for line in SECTIONS[section](Path(folder)):
                print(line, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Killing a run at random moments, wherever its store is."""

import os
import random
import signal
import subprocess
import sys
import time

import numpy as np

import sbcray
from benchmarks import toys
from sbcray.store.location import folder_at
from sbcray.store.manifest import read_manifest
from tests.conftest import run

KILLED = """
    import os, sys
    import sbcray
    from benchmarks.toys import exact
    from sbcray.store import bucket, folder, writer
    from tests.store.kills import generator

    # So that most of the time goes on commits and merges, and none on waiting for the dead.
    folder.Disk.commit_seconds = bucket.Bucket.commit_seconds = bucket.CLAIM_SECONDS = 0
    writer.MOST_SMALL_FILES = 2
    sbcray.Study
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            study = sbcray.Study(generator, exact, store=sys.argv[1], seed=1)
            study.run(start := int(line) + 2, workers=0, progress=False)
            print(os.getpid(), flush=True)  # warmed up, so the kill lands among commits
            for n in range(start, 10**6, 2):
                study.run(n, workers=0, progress=False)
        os.waitpid(child, 0)
        print("dead", flush=True)
"""


def generator(rng):
    """It fills every table: one of its large arrays repeats, and one does not."""
    truth, data = toys.normal(rng)
    return truth, data | {"fixed": np.arange(50.0), "own": rng.normal(size=50)}


def survives_kills(scripts, store, kills, longest=0.2):
    """No reader loses a fit that it saw, and the resumed study equals an undisturbed one."""
    moments, folder = random.Random(0), folder_at(store)
    run(generator, toys.exact, seen := 2, store=folder)
    script = scripts.write("script.py", KILLED)
    with scripts.start(sys.executable, script, store, stdin=subprocess.PIPE, stderr=None) as parent:
        for _ in range(kills):
            print(seen, file=parent.stdin, flush=True)
            child = int(parent.stdout.readline())
            until = time.monotonic() + moments.uniform(0.01, longest)
            try:
                while True:
                    sims = sbcray.load(folder).fits["sim"].tolist()
                    assert sims == list(range(len(sims)))
                    assert len(sims) >= seen
                    seen = len(sims)
                    if time.monotonic() > until:
                        break
            finally:
                os.kill(child, signal.SIGKILL)
            assert parent.stdout.readline() == "dead\n"
    assert len(sbcray.load(store).fits) >= seen > kills
    resumed = run(generator, toys.exact, seen + 20, store=store)
    assert_same(resumed, run(generator, toys.exact, seen + 20))
    for table, files in read_manifest(folder).files.items():
        assert folder.sizes(table) == {name: entry.size for name, entry in files.items()}


def assert_same(results, expected):
    """In every number but the time that a fit took."""
    assert results.stats.equals(expected.stats)
    assert results.fits.drop(columns="seconds").equals(expected.fits.drop(columns="seconds"))
    for backend, sim in expected.fits[["backend", "sim"]].itertuples(index=False):
        found, wanted = results.fit(sim, backend), expected.fit(sim, backend)
        for part in ("truth", "data", "draws"):
            np.testing.assert_equal(getattr(found, part), getattr(wanted, part))

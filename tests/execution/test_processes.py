"""Workers on this machine are new processes, which share nothing with the driver."""

import os
import threading
import time

import numpy as np
import pytest

import sbcray
from benchmarks import toys
from tests.conftest import run


def test_a_file_that_the_driver_holds_open_is_not_shared(scripts):
    np.arange(4096.0).tofile(scripts.folder / "table")
    output = scripts.run("""
        import functools, sys, time, numpy as np, sbcray

        @functools.cache
        def table():
            return open("table", "rb", buffering=0)

        def generator(rng):
            row = rng.integers(4096)
            table().seek(8 * row)
            time.sleep(0.001)  # in which a worker that shared the file would move its offset
            return {"mu": rng.normal()}, {"row": row, "read": np.frombuffer(table().read(8))[0]}

        def backend(data, rng):
            time.sleep(0.005)
            return {"mu": rng.normal(size=20)}

        results = sbcray.Study(generator, backend, seed=1).run(200, workers=2)
        data = [results.fit(sim).data for sim in range(200)]
        print(sum(each["row"] != each["read"] for each in data), "ray" in sys.modules)
    """)
    assert output.split() == ["0", "False"]


def test_a_file_that_a_thread_of_the_driver_is_logging_to_blocks_no_fit(scripts):
    output = scripts.run("""
        import logging, threading, sbcray
        from benchmarks.toys import exact, normal

        logging.basicConfig(filename="log", level=logging.INFO)

        def chatter():
            while not over.wait(0.0001):
                logging.info("still here")

        def backend(data, rng):
            logging.info("fitting")
            return exact(data, rng)

        over = threading.Event()
        threading.Thread(target=chatter).start()
        print(*set(sbcray.Study(normal, backend).run(40, workers=2).fits["status"]))
        over.set()
    """)
    assert output.split() == ["ok"]


def test_a_worker_has_none_of_the_drivers_state(monkeypatch):
    monkeypatch.setattr(np, "mark_of_the_driver", True, raising=False)

    def backend(data, rng):
        about = {"inherited": hasattr(np, "mark_of_the_driver")}
        return sbcray.Fit.of_independent(toys.exact(data, rng), diagnostics=about)

    monkeypatch.setenv("A_NEW_VARIABLE", "1")  # so that the worker starts after the mark is made
    assert not run(toys.normal, backend, 2, workers=1).fits["inherited"].any()


def test_a_file_in_the_working_folder_hides_no_module_from_a_worker(tmp_path, monkeypatch):
    (tmp_path / "random.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    assert set(run(toys.normal, toys.exact, 2, workers=1).fits["status"]) == {"ok"}


def test_new_workers_loop_over_a_set_in_the_same_order(monkeypatch):
    def backend(data, rng):
        return {"mu": [float("".join(set("123456789")))]}

    means = set()
    for mark in "ab":
        monkeypatch.setenv("A_NEW_VARIABLE", mark)
        means.update(run(toys.normal, backend, 1, workers=1).stats["mean"])
    assert len(means) == 1


def test_precompile_runs_once_in_the_driver_before_any_setup(tmp_path):
    class Cached(sbcray.Backend):
        def precompile(self):
            with (tmp_path / "cache").open("x") as file:
                file.write(str(os.getpid()))

        def setup(self):
            self.compiled_by = int((tmp_path / "cache").read_text())

        def fit(self, data, rng):
            about = {"compiled_by": self.compiled_by, "pid": os.getpid()}
            return sbcray.Fit.of_independent(toys.exact(data, rng), diagnostics=about)

    fits = run(toys.normal, Cached(), 10, workers=2).fits
    assert set(fits["compiled_by"]) == {os.getpid()}
    assert os.getpid() not in set(fits["pid"])


def test_workers_start_before_the_driver_prepares_the_study(scripts):
    output = scripts.run("""
        import multiprocessing, sbcray
        from benchmarks.toys import exact, normal

        class Watching(sbcray.Backend):
            fit = staticmethod(exact)

            def prepare(self):
                print(*sorted(child.pid for child in multiprocessing.active_children()))

        sbcray.Study(normal, Watching()).run(2, workers=2)
        Watching().prepare()
    """)
    before, after = output.splitlines()
    assert len(before.split()) == 2
    assert set(after.split()) <= set(before.split())


@pytest.mark.slow
def test_an_early_stop_amid_large_batches_gives_a_verdict():
    """Their size cuts batches short, so that workers hand fits back after the stop."""

    def backend(data, rng):
        time.sleep(0.002)
        centre = data["y"].sum() / 11 + 0.15
        return {"mu": rng.normal(centre, 11**-0.5, 100), "big": np.zeros((100, 5000))}

    def generator(rng):
        truth, data = toys.normal(rng)
        return truth | {"big": np.zeros(5000)}, data

    options = {"stop_early": True}
    shared, alone = (
        run(generator, backend, 1000, workers=workers, options=options, variables=["mu", "big[0]"])
        for workers in (4, 0)
    )
    assert shared.verdict.status == "fail"
    assert len(shared.fits) == len(alone.fits) < 1000


class Dense(sbcray.Backend):
    """It can be screened, and holds what cannot be pickled."""

    def __init__(self):
        self.lock = threading.Lock()

    def fingerprint(self):
        return "dense"

    def fit(self, data, rng):
        return toys.exact(data, rng)

    def log_density(self, data, truth, fit):
        def at(mu):
            return -(mu**2 + ((data["y"] - np.asarray(mu)[..., None]) ** 2).sum(axis=-1)) / 2

        return at(truth["mu"]), at(fit.draws["mu"])


def test_a_check_that_cannot_be_sent_to_workers_stays_here_unless_they_were_asked_for():
    study = sbcray.Study(toys.normal, Dense(), seed=1)
    assert len(study.check(20, progress=False).fits) == 20
    with pytest.raises(sbcray.SBCError, match="cannot be sent to the workers"):
        study.check(30, workers=1, progress=False)

"""Workers that are forks of the driver. Each study runs in a script, where no Ray is up."""

import json
import os
import signal
import sys

import psutil
import pytest

import sbcray
from benchmarks import toys
from tests.conftest import gone, run, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

START = """
    import ctypes, json, os, subprocess, sys, time
    import sbcray, threadpoolctl
    from benchmarks.toys import exact, normal

    def show(results, **more):
        means = results.stats["mean"].tolist()
        print(json.dumps({"means": means, "ray": "ray" in sys.modules} | more))
"""


def inline_means(n):
    return run(toys.normal, toys.exact, n).stats["mean"].tolist()


def test_forks_give_the_numbers_of_one_process_each_set_up_by_itself_and_silent(scripts):
    script = """
    class Noting(sbcray.Backend):
        def setup(self):
            self.set_up_in = os.getpid()

        def fit(self, data, rng):
            print("noise"), os.write(1, b"noise"), time.sleep(0.005)
            facts = {"pid": os.getpid(), "set_up_in": self.set_up_in}
            return sbcray.Fit.of_independent(exact(data, rng), diagnostics=facts)

    results = sbcray.Study(normal, Noting(), seed=1).run(60, workers=3, progress=False)
    pids = results.fits[["pid", "set_up_in"]].drop_duplicates().to_numpy().tolist()
    show(results, pids=pids, driver=os.getpid(), log=results.fit(0).log)
    """
    seen = json.loads(scripts.run(START + script))
    assert (seen["means"], seen["ray"], seen["log"]) == (inline_means(60), False, "noise\n")
    assert len(seen["pids"]) == 3
    assert all(pid == set_up_in != seen["driver"] for pid, set_up_in in seen["pids"])


def test_a_screen_sets_up_the_users_backend_in_each_fork(scripts):
    script = """
    class Own(sbcray.Backend):
        fit = exact

        def setup(self):
            self.pid = os.getpid()

        def log_density(self, data, truth, fit):
            assert self.pid == os.getpid()
            return -(truth["mu"] ** 2 + ((data["y"] - truth["mu"]) ** 2).sum()) / 2, None

    fits = sbcray.Study(normal, Own(), seed=1).screen(40, progress=False).fits
    print(set(fits["status"]), "ray" in sys.modules)
    """
    assert scripts.run(START + script).split() == ["{'ok'}", "False"]


def test_an_error_in_setting_up_stops_the_run_with_its_traceback(scripts):
    script = """
    class Broken(sbcray.Backend):
        fit = exact

        def setup(self):
            raise KeyError("licence")

    try:
        sbcray.Study(normal, Broken(), seed=1).run(5, progress=False)
    except sbcray.SBCError as error:
        print(error, *error.__notes__, "ray" in sys.modules)
    """
    output = scripts.run(START + script)
    assert "Setting up the backend \"broken\" raised KeyError: 'licence'" in output
    assert "in setup" in output
    assert output.split()[-1] == "False"


@pytest.mark.slow
def test_ray_takes_over_from_a_fork_that_dies_and_blames_the_right_fit(scripts):
    script = """
    marker = sbcray.Study(normal, exact, seed=1).simulations(31)[30].data["y"][0]

    def crashing(data, rng):
        return ctypes.string_at(0) if data["y"][0] == marker else exact(data, rng)

    results = sbcray.Study(normal, crashing, seed=1).run(60, progress=False)
    show(results, failed=results.fits.query("status != 'ok'")[["sim", "status"]].values.tolist())
    """
    [line] = [line for line in scripts.run(START + script).splitlines() if line.startswith("{")]
    seen, expected = json.loads(line), inline_means(60)
    assert (seen["failed"], seen["ray"]) == ([[30, "crashed"]], True)
    assert seen["means"] == expected[:30] + expected[31:]


@pytest.mark.slow
def test_a_library_that_may_keep_threads_is_left_to_ray(scripts):
    script = """
    def backend(data, rng):
        return threadpoolctl.threadpool_info() and exact(data, rng)

    show(sbcray.Study(normal, backend, seed=1).run(4, workers=1, progress=False))
    """
    assert json.loads(scripts.run(START + script)) == {"means": inline_means(4), "ray": True}


@pytest.mark.parametrize(
    "sent", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)]
)
def test_no_fork_or_program_of_a_fit_outlives_the_driver(scripts, sent):
    script = """
    def backend(data, rng):
        if os.path.exists("hang"):
            subprocess.run(["sleep", "600"])
        time.sleep(0.02)
        return exact(data, rng)

    sbcray.Study(normal, backend, store="store", seed=1).run(10_000, workers=2)
    """
    store = scripts.folder / "store"
    driver = scripts.start(
        sys.executable, scripts.write("script.py", START + script),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )  # fmt: skip
    wait_until(lambda: (store / "manifest.json").exists() and len(sbcray.load(store).fits))
    (scripts.folder / "hang").touch()
    wait_until(lambda: len(psutil.Process(driver.pid).children(recursive=True)) == 4)
    children = psutil.Process(driver.pid).children(recursive=True)
    os.kill(driver.pid, sent)
    driver.communicate(timeout=30)
    wait_until(lambda: gone(children), 10)
    # The forks held the store's lock too.
    assert run(toys.normal, toys.exact, 3, store=store).stats["mean"].tolist() == inline_means(3)

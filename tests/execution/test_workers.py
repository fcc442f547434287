"""What holds for both kinds of worker, through signals, crashes and hangs."""

import contextlib
import ctypes
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import psutil
import pytest

import sbcray
from benchmarks import toys
from sbcray.execution.machine import allowed_cores
from tests.conftest import ON_RAY, gone, run, wait_until

pytestmark = pytest.mark.usefixtures("engine")


KILL = getattr(signal, "SIGKILL", None)  # Windows has none, and runs only some of these


def stored_fits(store):
    return len(sbcray.load(store).fits) if (store / "manifest.json").exists() else 0


SLOW = """
    import ctypes, os, subprocess, sys, time, sbcray
    from benchmarks.toys import exact, normal

    def slow(data, rng):
        if os.path.exists("hang"):
            subprocess.Popen(["sleep", "600"])
            ctypes.PyDLL(None).sleep(600)  # holds the interpreter's lock
        time.sleep(0.02)
        return exact(data, rng)

    n, workers = map(int, sys.argv[1:])
    sbcray.Study(normal, slow, store="store", seed=1).run(n, workers=workers)
"""


@pytest.mark.parametrize(
    ("sent", "workers"),
    [
        (signal.SIGINT, 2),
        pytest.param(signal.SIGTERM, 2, marks=pytest.mark.slow),
        (KILL, 2),
        pytest.param(signal.SIGTERM, 0, marks=pytest.mark.slow),
        pytest.param(None, 2, marks=pytest.mark.slow),
    ],
    ids=["ctrl-c", "sigterm", "kill-9", "sigterm-inline", "normal-exit"],
)
def test_however_a_run_ends_it_keeps_its_fits_and_leaves_no_process(scripts, engine, sent, workers):
    store, script = scripts.folder / "store", scripts.write("script.py", SLOW)
    # A shell's background jobs ignore SIGINT, and so would this one.
    driver = scripts.start(
        sys.executable, script, 10_000 if sent else 200, workers,
        process_group=0, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )  # fmt: skip
    wait_until(lambda: stored_fits(store) > 10)
    family = partial(psutil.Process(driver.pid).children, recursive=True)
    if sent and workers:
        (scripts.folder / "hang").touch()
        wait_until(lambda: [child.name() for child in family()].count("sleep") == workers)
    children, seen = family(), stored_fits(store)
    assert any("raylet" in child.name() for child in children) == (engine == "ray" and workers > 0)
    folders = {
        m[0]
        for child in children
        for m in re.finditer(r"/tmp/sbcray-\w+", " ".join(child.cmdline()))
    }
    # After kill -9, Ray's two idle agents spend a minute trying to report it, and then exit.
    agents = {child for child in children if sent == KILL and "Agent" in child.name()}
    if sent:  # a terminal sends Ctrl-C to the whole group
        (os.killpg if sent == signal.SIGINT else os.kill)(driver.pid, sent)
    errors = driver.communicate(timeout=60)[1]
    wait_until(lambda: gone(set(children) - agents), 30)
    for agent in agents:
        with contextlib.suppress(psutil.NoSuchProcess):
            agent.kill()

    results = sbcray.load(store)
    assert len(results.fits) >= seen
    expected = run(toys.normal, toys.exact, results.fits["sim"].max() + 1).stats.set_index("sim")
    assert results.stats["mean"].tolist() == expected["mean"][results.fits["sim"]].tolist()
    assert (driver.returncode == 0) == (sent is None)
    assert (driver.returncode == 143) == (sent == signal.SIGTERM)
    assert ("the same call resumes" in errors) == (sent in (signal.SIGINT, signal.SIGTERM))
    assert folders or not workers
    for folder in folders:
        assert os.path.exists(folder) == (sent == KILL and engine == "ray")
        shutil.rmtree(folder, ignore_errors=True)


def faulty(sim, fault):
    marker = sbcray.Study(toys.normal, toys.exact, seed=1).simulations(sim + 1)[sim].data["y"][0]

    def backend(data, rng):
        if data["y"][0] == marker:
            fault()
        return toys.exact(data, rng)

    return backend


def assert_only_failure(results, sim, status):
    assert results.fits.query("status != 'ok'")[["sim", "status"]].to_numpy().tolist() == [
        [sim, status]
    ]
    expected = run(toys.normal, toys.exact, len(results.fits))
    assert results.stats["mean"].tolist() == expected.stats["mean"].drop(sim).tolist()
    assert (results.fit(sim).data["y"] == expected.fit(sim).data["y"]).all()


def exit_with_a_living_pool():
    pool = ProcessPoolExecutor(1)
    pool.submit(os.getpid).result()
    os._exit(3)


@pytest.mark.parametrize(
    "fault",
    [
        lambda: ctypes.string_at(0),
        exit_with_a_living_pool,
        pytest.param(lambda: os.kill(os.getpid(), KILL), marks=pytest.mark.slow),
    ],
    ids=["segfault", "exit", "killed-for-memory"],
)
def test_a_crash_is_isolated_from_its_batch_and_stored(fault):
    assert_only_failure(run(toys.normal, faulty(40, fault), 100, workers=1), 40, "crashed")


def test_a_fit_that_crashes_once_is_retried(tmp_path):
    def once():
        if not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)

    assert (run(toys.normal, faulty(0, once), 10, workers=1).fits["status"] == "ok").all()
    assert (tmp_path / "crashed").exists()


def test_a_block_that_crashes_once_gives_the_numbers_of_an_undisturbed_run(tmp_path):
    def network(data, rng):
        if not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return {"mu": rng.normal(data["y"].mean(), 1, (4, 20))}  # each row depends on the others

    backend = sbcray.batched(network, size=4)
    disturbed = run(toys.normal, backend, 8, workers=1)
    assert (tmp_path / "crashed").exists()
    assert disturbed.stats["mean"].equals(run(toys.normal, backend, 8).stats["mean"])


@pytest.mark.slow  # a timeout always takes Ray
def test_a_native_hang_is_killed_with_its_children(tmp_path):
    def hang():
        with (tmp_path / "children").open("a") as file:
            print(subprocess.Popen(["sleep", "300"]).pid, file=file)
        ctypes.PyDLL(None).sleep(300)  # holds the interpreter's lock

    assert_only_failure(
        run(toys.normal, faulty(20, hang), 40, workers=1, options={"timeout": 1}), 20, "timeout"
    )
    pids = map(int, (tmp_path / "children").read_text().split())
    children = [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]
    wait_until(lambda: gone(children), 20)


def test_retry_failed_refits_the_failed_rows_only(tmp_path):
    def flaky():
        (tmp_path / "mended").stat()

    backend, store = faulty(9, flaky), tmp_path / "store"
    first = run(toys.normal, backend, 20, store=store)
    (tmp_path / "mended").touch()
    assert_only_failure(run(toys.normal, backend, 20, store=store), 9, "error")
    run(toys.normal, backend, 20, store=store, options={"retry_failed": True})
    retried = sbcray.load(store)
    assert retried.fits["status"].tolist() == ["ok"] * 20
    assert retried.fits.drop(9)["seconds"].equals(first.fits.drop(9)["seconds"])
    assert retried.stats["mean"].equals(run(toys.normal, toys.exact, 20).stats["mean"])


class Reporting(sbcray.Backend):
    def __init__(self, cpus=1, gpus=0):
        self.cpus, self.gpus = cpus, gpus

    def fit(self, data, rng):
        time.sleep(0.05)
        about = {"pid": os.getpid(), "threads": int(os.environ["MKL_NUM_THREADS"])}
        return sbcray.Fit.of_independent(toys.exact(data, rng), diagnostics=about)


def test_a_backend_that_reserves_every_cpu_gets_one_worker_with_as_many_threads():
    cpus = allowed_cores()
    fits = run(toys.normal, Reporting(cpus), 20, workers=None).fits
    assert fits["pid"].nunique() == 1
    assert set(fits["threads"]) == {cpus}


@pytest.mark.parametrize(("cpus", "gpus"), [(999, 0), pytest.param(1, 99, marks=pytest.mark.slow)])
def test_a_backend_that_cannot_be_scheduled_says_so(cpus, gpus):
    with pytest.raises(sbcray.SBCError, match=f"needs {cpus} CPUs and {gpus} GPUs"):
        run(toys.normal, Reporting(cpus, gpus), 5, workers=None)


def test_each_worker_is_set_up_by_itself_and_silent(scripts):
    output = scripts.run("""
        import json, os, time, sbcray
        from benchmarks.toys import exact, normal

        class Noting(sbcray.Backend):
            def setup(self):
                self.set_up_in = os.getpid()
                open(f"{os.getpid()}.worker", "w").close()

            def fit(self, data, rng):
                print("noise"), os.write(1, b"noise")
                while sum(name.endswith(".worker") for name in os.listdir()) < 2:
                    time.sleep(0.01)
                facts = {"pid": os.getpid(), "set_up_in": self.set_up_in}
                return sbcray.Fit.of_independent(exact(data, rng), diagnostics=facts)

        results = sbcray.Study(normal, Noting(), seed=1).run(60, workers=2, progress=False)
        pids = results.fits[["pid", "set_up_in"]].drop_duplicates().to_numpy().tolist()
        print(json.dumps([results.stats["mean"].tolist(), results.fit(0).log, pids, os.getpid()]))
    """)
    means, log, pids, driver = json.loads(output)
    assert (means, log) == (run(toys.normal, toys.exact, 60).stats["mean"].tolist(), "noise\n")
    assert len(list(scripts.folder.glob("*.worker"))) == 2
    assert all(pid == set_up_in != driver for pid, set_up_in in pids)


def test_workers_see_what_a_script_looks_up_by_name(scripts):
    output = scripts.run("""
        import pickle, sys, sbcray, __main__
        from benchmarks.toys import normal

        A, B, C = 1, 20, 300

        class Net:
            weight = 4000

        def fit(data, rng):
            net: Net = pickle.loads(SAVED)
            assert isinstance(net, Net)
            total = globals().get("A", 0) + getattr(__main__, "B", 0) + __main__.C + net.weight
            return {"mu": [total + int(sys.argv[-1])]}

        SAVED = pickle.dumps(Net())
        for argument in ("50000", "60000"):
            sys.argv.append(argument)
            print(*sbcray.Study(normal, fit).run(1).stats["mean"])
    """)
    assert output.split() == ["54321.0", "64321.0"]


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_fit_may_send_the_users_functions_to_a_pool_of_its_own(scripts, method):
    scripts.write("chains.py", "SHIFT = 1\ndef shifted(x): return x + SHIFT")
    output = scripts.run(f"""
        import multiprocessing, sbcray, chains
        from chains import shifted
        from benchmarks.toys import normal

        def doubled(x):
            return 2 * x

        def fit(data, rng):
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                return {{"mu": pool.map(doubled, pool.map(shifted, [1]))}}

        chains.SHIFT = 10
        print(*sbcray.Study(normal, fit).run(1).stats["mean"])
    """)
    assert output.split() == ["22.0"]


def test_an_error_in_setting_up_stops_the_run_with_its_traceback():
    class Broken(sbcray.Backend):
        fit = toys.exact

        def setup(self):
            raise KeyError("licence")

    with pytest.raises(sbcray.SBCError, match="\"broken\" raised KeyError: 'licence'") as caught:
        run(toys.normal, Broken(), 5, workers=1)
    assert "in setup" in "".join(caught.value.__notes__)


@pytest.mark.slow
def test_workers_that_die_while_they_are_set_up_stop_the_run():
    class Dying(sbcray.Backend):
        fit = toys.exact

        def setup(self):
            os._exit(7)

    with pytest.raises(sbcray.SBCError, match="Workers die while they are being set up"):
        run(toys.normal, Dying(), 5, workers=1)


def test_what_cannot_be_sent_to_workers_is_named():
    lock = threading.Lock()
    with pytest.raises(sbcray.SBCError, match=r"cannot be sent to the workers.*lock"):
        run(toys.normal, lambda data, rng: lock and toys.exact(data, rng), 5, workers=1)


@pytest.mark.slow
def test_workers_run_the_code_that_is_loaded_in_the_folder_of_the_moment(scripts):
    scripts.write(
        "helper.py",
        "SHIFT = 1\ndef fit(data, rng):\n    import inner\n    return "
        "{'mu': [inner.value() + SHIFT]}",
    )
    scripts.write("inner.py", "def value(): return float(open('value').read())")
    output = scripts.run("""
        import os, pathlib, sbcray, helper, inner
        from benchmarks.toys import normal

        for name in ("helper.py", "inner.py"):
            os.remove(name)
        for value in ("10", "20"):
            os.mkdir(value), os.chdir(value), pathlib.Path("value").write_text(value)
            print(*sbcray.Study(normal, helper.fit).run(1).stats["mean"])
    """)
    assert output.split() == ["11.0", "21.0"]


def test_the_next_run_gets_the_same_workers_unless_they_have_died():
    def workers():
        return set(run(toys.normal, Reporting(), 4, workers=1).fits["pid"])

    [first] = workers()
    assert workers() == {first}
    psutil.Process(first).kill()
    assert first not in workers()


@pytest.mark.slow
def test_resting_workers_leave_every_cpu_to_the_user():
    run(toys.normal, Reporting(), 20, workers=None, options=ON_RAY)
    ray = sys.modules["ray"]
    task = ray.remote(num_cpus=ray.cluster_resources()["CPU"])(lambda: "ran")
    assert ray.get(task.remote(), timeout=60) == "ran"


@pytest.mark.slow
def test_a_worker_that_has_read_the_users_files_serves_no_later_run(scripts):
    output = scripts.run("""
        import importlib, pathlib, sbcray
        from benchmarks.toys import normal

        def fit(data, rng):
            return {"mu": [importlib.import_module("settings").VALUE]}

        for value in (1, 22):
            pathlib.Path("settings.py").write_text(f"VALUE = {value}")
            print(*sbcray.Study(normal, fit).run(1).stats["mean"])
    """)
    assert output.split() == ["1.0", "22.0"]


@pytest.mark.slow
def test_a_ufunc_that_the_script_imports_reaches_the_workers(scripts):
    output = scripts.run("""
        import multiprocessing  # lists the script as a module, ahead of SciPy's
        from scipy.special import expit
        import sbcray
        from benchmarks.toys import normal

        print(*sbcray.Study(normal, lambda data, rng: {"mu": [expit(0)]}).run(1).stats["mean"])
    """)
    assert output.split() == ["0.5"]

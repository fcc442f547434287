"""A node that runs short of memory. The shortage is staged, and Ray's own monitor answers it."""

import json
import sys

import pytest

from tests.conftest import isolated

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_ray")]

SCENARIO = '''
    import json, os, signal, subprocess, threading, time
    from pathlib import Path
    import psutil, sbcray
    from benchmarks.toys import exact, normal
    from sbcray.execution import machine
    from sbcray.streams import sim_of

    LIMIT, HUGE = 8 * 2**30, 19

    def replace(name, text):
        (cgroup / "new").write_text(f"{text}\\n")
        (cgroup / "new").replace(cgroup / name)

    # In this mount namespace alone, the files that tell of a container's memory are ours.
    cgroup = Path("/sys/fs/cgroup")
    subprocess.run(["mount", "-t", "tmpfs", "none", cgroup], check=True)
    replace("memory.max", LIMIT)
    replace("memory.current", LIMIT // 8)
    replace("memory.stat", "anon 0\\nshmem 0\\ninactive_file 0\\nactive_file 0")
    replace("vmstat", "oom_kill 7")
    machine._MEMORY_COUNTERS = cgroup / "vmstat"

    def running():
        """The process of each simulation that is being fitted."""
        named = [map(int, path.name.split()) for path in Path("running").iterdir()]
        return {sim: pid for sim, pid in named if psutil.pid_exists(pid)}

    def too_much(sims):
        return len(sims) > 1 or HUGE in sims

    def hungry(data, rng):
        mark = Path("running", f"{sim_of(rng)} {os.getpid()}")
        mark.touch()
        time.sleep(0.2)
        while not Path("was short").exists() or too_much(running()):
            time.sleep(0.05)
        mark.unlink()
        return exact(data, rng)

    def tell_ray(fits):
        replace("memory.current", LIMIT if too_much(fits) else LIMIT // 8)

    def kill_as_linux_does(fits):
        if too_much(fits) and not Path("was short").exists():
            replace("vmstat", "oom_kill 8")
            os.kill(fits[max(fits)], signal.SIGKILL)

    def study(react, n):
        def watch():
            while not over.wait(0.05):
                fits = running()
                react(fits)
                if too_much(fits):
                    shortages.add(tuple(sorted(fits)))
                    Path("was short").touch()

        over, shortages = threading.Event(), set()
        Path("was short").unlink(missing_ok=True)
        threading.Thread(target=watch, daemon=True).start()
        fits = sbcray.Study(normal, hungry, seed=1).run(n, workers=2).fits
        over.set()
        failed = fits.query("status != 'ok'")[["sim", "status", "error"]]
        print(json.dumps([len(fits), sorted(shortages), failed.to_numpy().tolist()]))

    os.mkdir("running")
    study(kill_as_linux_does, HUGE)
    study(tell_ray, HUGE + 1)
'''


def test_fits_are_tried_again_with_fewer_workers_and_only_one_too_large_alone_fails(scripts):
    output = scripts.output(*isolated(sys.executable, scripts.write("scenario.py", SCENARIO)))
    by_linux, by_ray = (json.loads(line) for line in output.splitlines() if line.startswith("["))
    assert by_linux == [19, [[0, 1]], []]
    count, shortages, [[sim, status, error]] = by_ray
    assert (count, shortages, sim, status) == (20, [[0, 1], [19]], 19, "crashed")
    assert "out of memory" in error

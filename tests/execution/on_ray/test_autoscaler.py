"""Ray's own autoscaler, with nodes that are processes, on a cluster that another job shares."""

import json
import sys

import pytest

from tests.conftest import isolated

pytestmark = pytest.mark.slow

STUDY = """
    import time
    from pathlib import Path
    import sbcray
    from benchmarks.toys import exact, normal
    from sbcray.execution.backlog import Backlog
    from sbcray.streams import sim_of

    HERE = Path.cwd()

    def held(data, rng):
        while not (HERE / ("end" if sim_of(rng) == 0 else "hurry")).exists():
            time.sleep(0.1)
        return exact(data, rng)

    # Forty fits of five seconds are work for three workers. A measured time would vary with load.
    Backlog.seconds_per_fit = 5
    print(*sbcray.Study(normal, held, seed=1).run(43).fits["status"].unique())
"""
OTHER_JOB = """
    import json, os, subprocess, sys, time
    from pathlib import Path
    import ray, sbcray
    from benchmarks.toys import exact, normal
    from tests.cluster import autoscaling_head
    from tests.conftest import wait_until

    def nodes():
        return sum(node["Alive"] for node in ray.nodes()) - 1

    def workers():
        actors = ray._private.state.actors().values()
        states = [one["State"] for one in actors if one["ActorClassName"] == "RayWorker"]
        return [state for state in states if state != "DEAD"]

    class Seeing(sbcray.Backend):
        def __init__(self, gpus):
            self.gpus = gpus

        def fit(self, data, rng):
            print("sees", repr(os.environ.get("CUDA_VISIBLE_DEVICES")))
            return sbcray.Fit.of_independent(exact(data, rng))

    seen = {}
    with autoscaling_head(most_nodes=8) as address:
        ray.init(address, log_to_driver=False)
        study = sbcray.Study(normal, {"none": Seeing(0), "one": Seeing(1)})
        results = study.run(1, address=address.replace("127.0.0.1", "localhost"), workers=1)
        seen["gpus"] = [results.fit(0, name).log.strip() for name in study.backends]

        holder = ray.remote(num_cpus=1, num_gpus=1)(type("Holder", (), {})).remote()
        ray.get(holder.__ray_ready__.remote())
        environment = os.environ | {"RAY_ADDRESS": address}
        command = [sys.executable, "study.py"]
        run = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
        try:
            wait_until(lambda: nodes() >= 3 and set(workers()) == {"ALIVE"}, 300)
            time.sleep(5)  # several rounds of the autoscaler, in which nothing more should happen
            seen["grown"] = {"workers": len(workers()), "nodes": nodes()}
            Path("hurry").touch()
            wait_until(lambda: (len(workers()), nodes()) == (1, 1), 300)
            seen["gave back during the run"] = run.poll() is None
            Path("end").touch()
            seen["statuses"] = run.communicate(timeout=300)[0].decode().splitlines()[-1]
        finally:
            run.kill()
        wait_until(lambda: nodes() == 0, 300)
        ray.shutdown()
    Path("seen.json").write_text(json.dumps(seen))
"""


def test_the_pool_grows_with_the_work_stops_growing_and_gives_nodes_back(scripts):
    scripts.write("study.py", STUDY)
    scripts.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # loopback only
    scripts.output(*isolated(sys.executable, scripts.write("other_job.py", OTHER_JOB)))
    seen = json.loads((scripts.folder / "seen.json").read_text())
    assert seen["gpus"] == ["sees ''", "sees '0'"]
    # The autoscaler may start a node twice for one request, and the pool then uses that too.
    assert 3 <= seen["grown"]["workers"] <= 6
    assert 3 <= seen["grown"]["nodes"] <= 6
    assert seen["gave back during the run"]
    assert seen["statuses"] == "ok"

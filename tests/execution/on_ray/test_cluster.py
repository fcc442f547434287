"""Real clusters. Each scenario is one program, since a cluster is slow to start."""

import json
import sys

import pytest

from tests.cluster import unreported
from tests.conftest import ROOT, isolated, need

pytestmark = pytest.mark.slow

OWN_MODULE = """
    import time

    def simulate(rng):
        from prior import SD

        time.sleep(0.1)  # long enough for nodes to come and go
        mu = rng.normal(0, SD)
        return {"mu": mu}, {"N": 10, "y": rng.normal(mu, 1, 10)}
"""
JOB = """
    import ray, sbcray, own
    results = sbcray.Study(own.simulate, sbcray.backends.Stan("model.stan"), seed=1).run(3)
    print("MEANS", results.select("mu").stats["mean"].tolist())
"""
SCENARIO = """
    import json, os, subprocess, sys, threading, time
    import numpy as np, pymc as pm, ray
    import own, sbcray
    from sbcray.backends import PyMC, Stan
    from tests.cluster import ADDRESS, HEAD, RAY, Cluster

    class Located(Stan):
        def fit(self, data, rng):
            fit = super().fit(data, rng)
            fit.diagnostics["node"] = int(ray.util.get_node_ip_address().rpartition(".")[2])
            fit.diagnostics["sees_files"] = os.path.exists(self.as_model().source.file)
            return fit

    def nodes_used():
        fits = sbcray.load("stan").fits if os.path.exists("stan/manifest.json") else {}
        return set(fits["node"].dropna()) if "node" in fits else set()  # a refit has none

    def upset(cluster, nodes):
        while len(nodes_used()) < 2:
            time.sleep(0.2)
        nodes[0].kill()
        cluster.add_node()
        over.wait()  # a process ends with the thread that started it

    def error_of(backend):
        try:
            sbcray.Study(own.simulate, backend).run(1)
        except sbcray.SBCError as error:
            return str(error)

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=np.zeros(10))
    seen, over = {}, threading.Event()
    with Cluster() as cluster:
        nodes = [cluster.add_node(), cluster.add_node()]
        threading.Thread(target=upset, args=(cluster, nodes), daemon=True).start()
        stan = sbcray.Study(own.simulate, Located("model.stan"), seed=1, store="stan")
        n = 300
        while len(nodes_used()) < 3 and n < 1000:
            results = stan.run(n := n + 100, address=ADDRESS)
        seen["nodes"] = len(nodes_used())
        seen["sees_files"] = int(results.fits["sees_files"].sum())
        seen["statuses"] = sorted(set(results.fits["status"]))

        ray.init(ADDRESS)
        pymc = sbcray.Study(own.simulate, PyMC(model), seed=1).run(10, workers=1)
        seen["borrowed_ray_lives"] = ray.is_initialized()

        os.makedirs("site-packages/private-1.0.dist-info")
        with open("site-packages/private-1.0.dist-info/METADATA", "w") as file:
            print("Name: private", "Version: 1.0", sep="\\n", file=file)
        open("site-packages/private.py", "w").write("def fit(data, rng): ...")
        sys.path.append(os.path.abspath("site-packages"))
        import private
        seen["no_package"] = error_of(private.fit)
        pinned = Stan("model.stan")
        pinned.libraries = ("private",)
        seen["other_version"] = error_of(pinned)
        ray.shutdown()

        submit = [RAY, "job", "submit", "--address=http://127.0.0.1:8265", "--working-dir=job"]
        job = subprocess.run([*submit, "--", sys.executable, "job.py"], capture_output=True)
        seen["job"] = (job.stdout + job.stderr).decode()
        over.set()

    own.time = type("NoWait", (), {"sleep": lambda seconds: None})
    inline = sbcray.Study(own.simulate, Stan("model.stan"), seed=1).run(n, workers=0)
    seen["stan_equal"] = results.stats.iloc[:, 1:].equals(inline.stats.iloc[:, 1:])
    pymc_inline = sbcray.Study(own.simulate, PyMC(model), seed=1).run(10, workers=0)
    seen["pymc_equal"] = pymc.stats.equals(pymc_inline.stats)
    seen["first_means"] = str(inline.select("mu").stats["mean"].tolist()[:3])
    print(json.dumps(seen))
"""


@pytest.mark.ci
def test_a_cluster_with_no_shared_disk_loses_a_node_gains_one_and_changes_no_number(scripts):
    need(not ROOT.is_relative_to("/tmp"), "a checkout outside /tmp, which its nodes cannot see")
    files = {
        "own.py": OWN_MODULE,
        "prior.py": "SD = 1",
        "job.py": JOB,
        "model.stan": "data { int N; vector[N] y; }\nparameters { real mu; }\n#include block.stan",
        "block.stan": "model { mu ~ std_normal(); y ~ normal(mu, 1); }",
    }
    (scripts.folder / "job").mkdir()
    for name, text in files.items():
        scripts.write(name, text)
        scripts.write(f"job/{name}", text)
    output = scripts.output(*isolated(sys.executable, scripts.write("scenario.py", SCENARIO)))
    seen = json.loads(output.splitlines()[-1])

    assert (seen["nodes"], seen["sees_files"], seen["statuses"]) == (3, 0, ["ok"])
    assert seen["stan_equal"]
    assert seen["pymc_equal"]
    assert seen["borrowed_ray_lives"]
    assert "(198.51.100." in seen["no_package"]
    assert "has private version none" in seen["no_package"]
    assert "has private version none, but this process has 1.0" in seen["other_version"]
    assert f"MEANS {seen['first_means']}" in seen["job"]


def test_demand_beyond_the_cluster_is_shown_to_the_autoscaler_and_then_withdrawn(scripts):
    scripts.write(
        "scenario.py",
        """
        import logging, os, signal, threading, time, ray, sbcray
        from benchmarks.toys import exact, normal
        from sbcray.execution import pool

        def slow(data, rng):
            time.sleep(0.5)
            return exact(data, rng)

        def states():
            return sorted(actor["State"] for actor in ray._private.state.actors().values())

        def interrupt_when(condition):
            while not condition():
                time.sleep(0.1)
            print(*states())
            os.kill(os.getpid(), signal.SIGUSR1)

        def run(backend, condition):
            threading.Thread(target=interrupt_when, args=(condition,)).start()
            try:
                sbcray.Study(normal, backend).run(10_000, progress=False)
            except KeyboardInterrupt:
                while set(states()) != {"DEAD"}:
                    time.sleep(0.1)

        signal.signal(signal.SIGUSR1, signal.default_int_handler)
        ray.init(num_cpus=1, include_dashboard=False)
        run(slow, lambda: states() == ["ALIVE", "PENDING_CREATION"])

        messages = []
        logging.getLogger("sbcray").addFilter(lambda record: messages.append(record.getMessage()))
        pool._PATIENCE_SECONDS = 1
        greedy = sbcray.interfaces.as_backend(slow)
        greedy.cpus = 8
        run(greedy, lambda: messages)
        print(messages[0])
        """,
    )
    command = ["sh", "-c", 'ip route delete default && exec "$0" scenario.py', sys.executable]
    scripts.environment["RAY_SCHEDULER_EVENTS"] = "0"  # or the autoscaler may print too
    scripts.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    scripts.environment |= unreported(scripts.folder)
    grown, waiting, message = scripts.output(*isolated(*command)).splitlines()
    assert grown == "ALIVE PENDING_CREATION"
    assert waiting == "DEAD DEAD PENDING_CREATION"
    assert "needs 8 CPUs and 0 GPUs for each worker, and none can be scheduled" in message

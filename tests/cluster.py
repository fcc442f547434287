"""Ray clusters for tests, which run inside `tests/isolated`."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

HEAD = "198.51.100.2"
ADDRESS = f"{HEAD}:6379"
RAY = str(Path(sys.executable).parent / "ray")
ROOT = Path(__file__).parent.parent

# As the first process of its own process namespace, a node takes all the rest with it.
ALONE = ["unshare", "--pid", "--fork", "--kill-child", "--mount", "--mount-proc"]
NODE = """
    read go
    ip link set lo up
    ip address add "$1/24" dev "$2" && ip link set "$2" up
    for folder in /tmp /dev/shm "$3/tests" "$3/examples" "$3/benchmarks"; do
        mount -t tmpfs none "$folder"
    done
    cd /tmp && shift 3 && exec "$@"
"""


def unreported(home):
    """Variables under which a Ray head neither queries cloud metadata nor posts a usage report."""
    Path(home).mkdir(exist_ok=True)
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    return {"HOME": str(home), "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9"}


def seal_off():
    assert subprocess.getoutput("ip -o address show lan").split()[3] == f"{HEAD}/24"
    subprocess.run(["ip", "route", "delete", "default"], check=True)
    os.environ.update(RAY_AUTH_TOKEN=secrets.token_hex(16), RAY_USAGE_STATS_ENABLED="0")


def wait_for_head(address):
    command = [RAY, "health-check", f"--address={address}"]
    while subprocess.run(command, capture_output=True).returncode:
        time.sleep(0.5)


@contextmanager
def autoscaling_head(most_nodes):
    """A head with one CPU and a pretended GPU, whose autoscaler adds nodes of one CPU.

    Ray's own AutoscalingCluster runs `ray stop`, which ends every Ray on the machine.
    """
    seal_off()
    address, head_id, memory = "127.0.0.1:6379", "f" * 51 + "00000", 100_000_000
    # Named by its module: the type "fake_multinode" needs a file that Ray's wheel lacks.
    fake = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    provider = {"type": "external", "module": fake, "gcs_address": address, "launch_multiple": True}
    provider |= dict.fromkeys(
        ["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True
    )
    kinds = {
        "ray.head.default": {"resources": {"CPU": 1, "GPU": 1}, "max_workers": 0},
        "node": {"resources": {"CPU": 1, "object_store_memory": memory}, "max_workers": most_nodes},
    }
    config = {
        "cluster_name": "test",
        "provider": provider,
        "max_workers": most_nodes,
        "idle_timeout_minutes": 0.1,
        "head_node_type": "ray.head.default",
        "available_node_types": {name: kind | {"node_config": {}} for name, kind in kinds.items()},
    }
    unused = """setup_commands head_setup_commands worker_setup_commands worker_start_ray_commands
        cluster_synced_files"""
    config |= {name: [] for name in unused.split()}
    with (
        tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder,
        socket.create_server(("127.0.0.1", 8265)),  # so that no dashboard starts
    ):
        Path(folder, "cluster.json").write_text(json.dumps(config))
        environment = os.environ | unreported(folder)
        environment |= {
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": head_id,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head_id,
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        }
        options = f"""--head --block --num-cpus=1 --num-gpus=1 --include-dashboard=false
            --object-store-memory={memory} --temp-dir={folder}
            --autoscaling-config={folder}/cluster.json"""
        head = subprocess.Popen([*ALONE, RAY, "start", *options.split()], env=environment)
        try:
            wait_for_head(address)
            yield address
        finally:
            head.kill()
            head.wait()


class Cluster:
    """Its nodes share no network and no folder."""

    def __init__(self):
        seal_off()
        self.processes = []

    def __enter__(self):
        head = [
            "--head",
            f"--node-ip-address={HEAD}",
            "--num-cpus=0",
            f"--temp-dir=/tmp/ray-{os.getpid()}",
        ]
        self._start([*ALONE, *self._ray(*head)], **unreported(f"/tmp/ray-{os.getpid()}"))
        wait_for_head(ADDRESS)
        return self

    def add_node(self):
        number = len(self.processes) + 2
        address, link = f"198.51.100.{number}", f"node{number}"
        ray = self._ray(f"--address={ADDRESS}", f"--node-ip-address={address}", "--num-cpus=1")
        node = self._start([*ALONE, "--net", "sh", "-ec", NODE, "node", address, link, ROOT, *ray])
        while os.readlink(f"/proc/{node.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
            time.sleep(0.01)
        for command in (
            f"add to{link} type veth peer name {link} netns {node.pid}",
            f"set to{link} master lan up",
        ):
            subprocess.run(["ip", "link", *command.split()], check=True)
        print("go", file=node.stdin, flush=True)
        return node

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()
        subprocess.run(["rm", "-rf", f"/tmp/ray-{os.getpid()}"])

    def _ray(self, *options):
        return [RAY, "start", "--block", "--object-store-memory=100000000", *options]

    def _start(self, command, **variables):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment |= variables
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=sys.stderr, text=True, env=environment, cwd="/"
        )
        self.processes.append(process)
        return process

"""A Ray cluster whose nodes share no network and no folder. Runs inside `tests/isolated`."""

import os
import secrets
import subprocess
import sys
import time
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


class Cluster:
    def __init__(self):
        assert subprocess.getoutput("ip -o address show lan").split()[3] == f"{HEAD}/24"
        subprocess.run(["ip", "route", "delete", "default"], check=True)
        os.environ.update(RAY_AUTH_TOKEN=secrets.token_hex(16), RAY_USAGE_STATS_ENABLED="0")
        self.processes = []

    def __enter__(self):
        head = [
            "--head",
            f"--node-ip-address={HEAD}",
            "--num-cpus=0",
            f"--temp-dir=/tmp/ray-{os.getpid()}",
        ]
        self._start([*ALONE, *self._ray(*head)], **unreported(f"/tmp/ray-{os.getpid()}"))
        while subprocess.run(
            [RAY, "health-check", f"--address={ADDRESS}"], capture_output=True
        ).returncode:
            time.sleep(0.5)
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

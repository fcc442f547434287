"""The private Ray stays private. CI runs this on the oldest and the newest Ray allowed."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.conftest import isolated, need

pytestmark = pytest.mark.usefixtures("on_ray")

LAN = "198.51.100.2"  # this machine's own address, inside `tests/isolated`
TWO_STUDIES = """
    import json, os, signal, subprocess, sys
    import psutil
    os.dup2(1, 2)  # a line that Ray prints would spoil the JSON
    if sys.argv[1] == "sbcray":
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    if sys.argv[1] == "ray first":  # Ray reads some of its settings once
        import ray
        ray._raylet.get_authentication_mode()
    import sbcray
    from benchmarks.toys import exact, normal

    def answers(**environment):
        address = ray.get_runtime_context().gcs_address
        code = f"import ray; ray._raylet.GcsClient({address!r}).internal_kv_get(b'key')"
        client = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | environment, capture_output=True
        )
        return client.returncode == 0

    seen, environment = {"nodes": []}, dict(os.environ)
    for seed in (1, 2):
        sbcray.Study(normal, exact, seed=seed).run(20, progress=False)
        import ray
        seen["nodes"].append(ray.get_runtime_context().get_node_id())
    seen["sigterm"] = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    seen["variables"] = sorted(os.environ.keys() - environment.keys())
    seen["runtime_env"] = dict(ray.get_runtime_context().runtime_env)
    children = psutil.Process().children(recursive=True)
    seen["programs"] = [os.path.basename(part) for child in children for part in child.cmdline()]
    seen["workers"] = len(ray._private.state.actors())
    folder = sbcray.execution.on_ray.local_ray.folder()
    seen["mode"] = oct(os.stat(folder).st_mode & 0o777)
    if sys.argv[1] == "ray first":
        seen["owner"] = answers(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN_PATH=f"{folder}/token")
        seen["stranger"] = answers(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="another")
    print(json.dumps(seen))
"""


@pytest.fixture
def scripts(scripts):
    """With a new home folder, where Ray has no token."""
    scripts.environment["HOME"] = str(scripts.folder)
    return scripts


def traced(scripts, *command):
    """The output, and each (call, port, address) that any process used."""
    need(shutil.which("strace"), "strace")
    calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
    trace = ["strace", "--follow-forks", "--seccomp-bpf", "-e", calls, "-o", "trace"]
    output = scripts.output(*isolated(*trace, *command))
    text = (scripts.folder / "trace").read_text()
    found = re.findall(r'(\w+)\(\d+, .*?htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', text)
    return output, found


def is_loopback(address):
    return address.removeprefix("::ffff:").startswith("127.") or address == "::1"


@pytest.mark.parametrize("order", ["ray first", pytest.param("sbcray", marks=pytest.mark.slow)])
def test_it_starts_once_stays_on_loopback_and_shares_nothing(scripts, order):
    need((uv := Path(sys.executable).parent / "uv").exists(), "uv")
    script = scripts.write("script.py", TWO_STUDIES)
    under_uv = [uv, "run", "--offline", "--no-cache", "--no-project", "--python", sys.executable]
    if order == "sbcray":
        scripts.environment["HOME"] = str(script / "home")  # which not even root can make
    output, used = traced(scripts, *under_uv, script, order)
    seen = json.loads(output)
    assert {"bind", "connect"} <= {call for call, _, _ in used}
    assert [use for use in used if not is_loopback(use[2]) or use[1] == "53"] == []
    assert len(set(seen["nodes"])) == 1
    assert seen["sigterm"]
    ours = {"RAY_AUTH_MODE", "RAY_AUTH_TOKEN_PATH", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"}
    assert not ours & set(seen["variables"])
    assert not seen["runtime_env"]
    assert "raylet" in seen["programs"]
    assert not {"dashboard.py", "monitor.py"} & set(seen["programs"])
    assert seen["mode"] == "0o700"
    assert not (scripts.folder / ".ray").exists()
    if order == "ray first":
        assert (seen["owner"], seen["stranger"]) == (True, False)
    else:
        assert seen["workers"] == 1  # as one core is allowed


def test_that_trace_would_catch_ray_choosing_the_lan(scripts):
    code = f"import ray; print(ray.util.get_node_ip_address('{LAN}:9'))"
    output, used = traced(scripts, sys.executable, "-c", code)
    assert output.split() == [LAN]
    assert ("connect", "9", LAN) in used


@pytest.mark.slow
def test_the_users_own_ray_may_follow_with_the_users_own_settings(scripts):
    script = """
        import socket, ray, sbcray
        from ray._private import ray_constants
        from benchmarks.toys import exact, normal
        from sbcray.execution.on_ray import local_ray

        def settings():
            return dict(vars(ray_constants)), ray._raylet.get_authentication_mode()

        before, wait, waits = settings(), local_ray._once_registered, []
        local_ray._once_registered = lambda *arguments: waits.append(1) or wait(*arguments)
        local_ray.start()
        print("Ray waited through sbcray:", bool(waits))
        ray.shutdown()
        print("Unchanged:", settings() == before)

        with socket.create_server(("127.0.0.1", 0)) as no_dashboard:
            ray.init(include_dashboard=False, dashboard_port=no_dashboard.getsockname()[1])
        print("Fits:", len(sbcray.Study(normal, exact).run(4).fits))
    """
    scripts.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    output = scripts.output(*isolated(sys.executable, scripts.write("script.py", script)))
    expected = {"Ray waited through sbcray: True", "Fits: 4", "Unchanged: True"}
    assert expected <= set(output.splitlines())

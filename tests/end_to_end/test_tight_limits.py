"""Under limits that leave little room, we give way to the job. test_cgroup_limits.py has real memory limits."""

import os
import socket
import subprocess
import sys

import pytest
from flask import Flask
from support.trees import write_tree
from support.waiting import wait_for

from omnistat_lite.cgroup import MemoryLimit
from omnistat_lite.collector.headroom import why_lean
from omnistat_lite.web import server

MIB = 1 << 20
COMMAND = "sh -c 'echo result; exit 3'"


@pytest.mark.parametrize("kibibytes", [60_000, 500_000])
def test_under_a_low_ulimit_v_we_step_aside(tool, kibibytes):
    done = tool.shell(f"ulimit -v {kibibytes}; omnistat-lite run -- {COMMAND}", status=3)
    (warning,) = done.stderr.splitlines()
    assert (done.stdout, "unmonitored" in warning, "ulimit -v" in warning) == ("result\n", True, True)
    tool.shell(f"set -e; ulimit -v {kibibytes}; omnistat-lite start; omnistat-lite stop")
    assert not tool.processes()


@pytest.mark.full
def test_under_a_ulimit_v_that_is_too_low_only_for_the_server_the_job_is_recorded(tool):
    done = tool.shell(f"ulimit -v 2000000; omnistat-lite run -- {COMMAND}", status=3)
    assert "does without a live server" in done.stderr
    assert "job-failed" in done.stderr  # the closing report, from the journal
    summary = tool.report()
    assert (summary["job"]["exit_code"], summary["coverage"]["gaps"]) == (3, [])


@pytest.mark.root
@pytest.mark.parametrize(("limit", "running"), [(6, 0), (140, 60)])
def test_under_a_low_ulimit_u_we_leave_the_job_every_process(tool, limit, running):
    """The limit counts all of a user's processes, so this takes a user that nothing else has."""
    uid = 2_000_000 + os.getpid()
    # The application fills the limit to within two processes.
    application = f"for each in $(seq {limit - running - 4}); do sleep 2 & done; wait; echo result"
    script = (
        f"ulimit -u {limit}; for ((each = 0; each < {running}; each++)); do sleep 6 >&- 2>&- & done\n"
        f"omnistat-lite run -- sh -c '{application}'"
    )
    words = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "bash", "-c", script]
    done = subprocess.run(
        words, cwd=tool.folder, env=tool.environ, capture_output=True, text=True, timeout=60
    )
    (warning,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout, "ulimit -u" in warning) == (0, "result\n", True)


def limit_in(root, version, size, anonymous, cache=0):
    """The job's group has the limit, and we lie in a step beneath it."""
    if version == "v2":
        own, folder, name = "0::/job/step\n", "job", "memory.max"
        table = f"anon {anonymous}\nfile {cache}\nshmem 0\n"
    else:
        own, folder, name = "4:memory:/job/step\n", "memory/job", "memory.limit_in_bytes"
        table = f"total_cache {cache}\ntotal_rss {anonymous}\ntotal_shmem 0\n"
    write_tree(root, {"proc/self/cgroup": own})
    write_tree(root / "sys/fs/cgroup" / folder, {name: size, "memory.stat": table})
    return MemoryLimit.find(root / "proc", root / "sys")


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize(
    ("mebibytes", "used", "cached", "lean"),
    [(1024, 10, 0, True), (4096, 10, 0, False), (4096, 4000, 0, True), (4096, 10, 4000, False)],
)
def test_we_do_without_the_server_under_a_small_limit_or_near_any(
    tmp_path, version, mebibytes, used, cached, lean
):
    limit = limit_in(tmp_path, version, mebibytes * MIB, used * MIB, cached * MIB)
    assert bool(why_lean(limit)) == lean


@pytest.mark.parametrize(("version", "size"), [("v2", "max"), ("v1", 2**63 - 4096)])
def test_no_limit_is_no_reason(tmp_path, version, size):
    assert limit_in(tmp_path, version, size, 0) is None


LEFT_OUT = """
import sys
at_start = set(sys.modules)
from omnistat_lite import slim
slim.defer_standard_modules()
import dataclasses, logging, pathlib, subprocess
loaded = {name for name, module in sys.modules.items() if hasattr(module, "__file__")}
print(sorted({"inspect", "ipaddress", "locale", "traceback"} & loaded - at_start))
import flask, inspect, ipaddress, tempfile
with flask.Flask("app").app_context():
    print(flask.render_template_string("{{ 6 * 7 }}"), ipaddress.ip_address(1), bool(tempfile.gettempdir()))
print(list(inspect.signature(dataclasses.make_dataclass("Point", ["x"])).parameters))
"""


def test_what_we_leave_unloaded_still_works_when_it_is_needed():
    said = subprocess.check_output([sys.executable, "-I", "-c", LEFT_OUT], text=True)
    assert said.splitlines() == ["[]", "42 0.0.0.1 True", "['x']"]


@pytest.mark.parametrize("count", [1, 2])
def test_a_server_that_yields_lets_go_of_its_ports(count):
    listeners = [server.listen(server.LOOPBACK, 0) for _ in range(count)]
    addresses = [each.getsockname() for each in listeners]

    def answering():
        for address in addresses:
            with socket.socket() as probe:
                yield probe.connect_ex(address) == 0

    stop = server.serve_in_background(Flask(__name__), *listeners)
    assert all(answering())
    stop()
    wait_for(lambda: not any(answering()), "the ports to close")

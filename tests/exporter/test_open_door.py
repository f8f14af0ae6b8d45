"""An exporter that other hosts can reach needs a token, or the user's choice to go without."""

import subprocess

import pytest

from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import UsageError
from omnistat_lite.exporter.guard import refuse_open_door


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "192.0.2.1"])
@pytest.mark.parametrize("allowed", [None, "0.0.0.0", "127.0.0.1,0.0.0.0", "10.0.0.0/0", "::1,::/0"])
def test_a_list_that_admits_everyone_is_no_choice(address, allowed):
    with pytest.raises(UsageError, match=r"OMNISTAT_TOKEN.*--no-token"):
        refuse_open_door(address, Settings(allowed_ips=allowed), None)


# The answers to a caller without a token, or the exit status of an exporter that does not start.
ASK = """
ip link set lo up; ip address add 192.0.2.1/32 dev lo
mkfifo urls; "$@" >urls & exec <urls
read -r url || { wait $!; echo "exit $?"; exit; }
paths="5000/health 5000/metrics 5000/containers"
case "$*" in *rdc*) read -r url; paths="$paths 5001/rdc/discovery";; esac
for path in $paths; do curl -s --noproxy '*' -o /dev/null -w '%{http_code} ' "http://192.0.2.1:$path"; done
kill $!; wait
"""
COLLECTOR = "omnistat-lite collector --listen 0.0.0.0 --rdc-port 5001"
TOKEN = {"OMNISTAT_TOKEN": "secret"}
full = pytest.mark.full


@pytest.mark.root
@pytest.mark.parametrize(
    ("command", "line", "environ", "answers", "fix"),
    [
        (COLLECTOR, "", {}, "exit 2", "--no-token"),
        (COLLECTOR, "", {"OMNISTAT_TOKEN": ""}, "exit 2", "--no-token"),
        ("omnistat-monitor", "allowed_ips = 127.0.0.1, 0.0.0.0", {}, "exit 1", "no_token = True"),
        (COLLECTOR, "", TOKEN, "200 401 401 401", ""),
        pytest.param(f"{COLLECTOR} --no-token", "", {}, "200 200 200 200", "", marks=full),
        pytest.param(f"{COLLECTOR} --no-token", "", TOKEN, "200 401 401 401", "", marks=full),
        pytest.param(COLLECTOR, "allowed_ips = 192.0.2.9", {}, "403 403 403 403", "", marks=full),
        pytest.param("omnistat-monitor", "allowed_ips = 192.0.2.0/24", {}, "200 200 200", "", marks=full),
        pytest.param(
            "omnistat-monitor", "allowed_ips = 0.0.0.0\nno_token = yes", {}, "200 200 200", "", marks=full
        ),
    ],
)
def test_what_another_address_is_told(tool, command, line, environ, answers, fix):
    config = tool.configure(f"[omnistat.collectors]\nport = 5000\n{line}")
    environ = tool.environ | environ | {"OMNISTAT_CONFIG": config}
    environ["PATH"] += ":/usr/sbin:/sbin"
    words = ["unshare", "--net", "bash", "-c", ASK, "ask", *command.split()]
    done = subprocess.run(words, cwd=tool.folder, env=environ, capture_output=True, text=True, timeout=60)
    assert done.stdout.strip() == answers, done.stderr
    assert fix in done.stderr

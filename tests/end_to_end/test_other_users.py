"""What another user can do to a job of ours, and what another user's data folder can do to us."""

import contextlib
import io
import json
import os
import re
import socket
import subprocess
import tarfile
from dataclasses import fields
from pathlib import Path

import pytest
import requests
from support.cluster import USER, as_user, free_ports
from support.waiting import wait_for

from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.job.folder import JobFolder
from omnistat_lite.store import archive, scratch, server
from omnistat_lite.store.client import Client
from omnistat_lite.supervisor import control
from omnistat_lite.supervisor.session import live_server

FETCH = """
import http.client, json, sys
answers = {}
for route in sys.argv[2:]:
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=30)
    connection.request(*route.split(), headers={"Authorization": "Bearer guess"})
    response = connection.getresponse()
    answers[route] = response.status, response.read().decode(errors="replace")
print(json.dumps(answers))
"""
ASK_SUPERVISOR = """
import contextlib, socket, sys
for request in (b'"AskStatus"', b'"AskServer"', b'"Stop", true, true'):
    line = socket.socket(socket.AF_UNIX)
    line.connect("\\0" + sys.argv[1])
    with contextlib.suppress(ConnectionError):
        line.sendall(b'[%s]\\n' % request)
        print(line.recv(999).decode(), end="")
"""
HOLD_NAME = """
import socket, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind("\\0" + sys.argv[1])
listener.listen(99)
print(flush=True)
"""
HOLD_PORT = """
import socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print(flush=True)
"""
TELL_WHAT_CAME = """
import contextlib
sys.stdin.read()
listener.setblocking(False)
with contextlib.suppress(BlockingIOError):
    while True:
        print(listener.accept()[0].recv(999).decode(), end="")
"""
READING = ["GET /api/v1/query?query=omnistat_info", "GET /api/v1/labels", "GET /api/v1/export?match[]=up"]
WRITING = ["POST /api/v1/import/prometheus", "POST /api/v1/admin/tsdb/delete_series?match[]=up"]
SERVERS_OWN = "targets api/v1/targets config -/reload snapshot/create internal/force_flush metrics flags"


def as_stranger(tool, script, *arguments):
    return [*as_user(USER), tool.python, "-I", "-c", script, *map(str, arguments)]


def fetched_by_stranger(tool, port, routes):
    return json.loads(subprocess.check_output(as_stranger(tool, FETCH, port, *routes), cwd="/"))


def statuses(answers):
    return {status for status, _ in answers.values()}


@contextlib.contextmanager
def held_by_stranger(tool, script, what):
    """Fails if anything is sent there."""
    command = as_stranger(tool, script + TELL_WHAT_CAME, what)
    with subprocess.Popen(command, cwd="/", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        yield
        assert holder.communicate()[0] == b""


def sockets_of(pid, table):
    """Its rows of a table in /proc/net."""
    links = {os.path.realpath(path).rpartition("/")[2] for path in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [row.split() for row in Path("/proc/net", table).read_text(errors="replace").splitlines()]
    return [row for row in rows if len(row) > 7 and f"socket:[{row[9 if table == 'tcp' else 6]}]" in links]


def control_name(tool):
    names = {row[7][1:] for pid in tool.processes() for row in sockets_of(pid, "unix")}
    (name,) = (each for each in names if re.fullmatch(r"omnistat-lite/\d+/[0-9a-f]{24}", each))
    return name


@pytest.mark.root
def test_a_stranger_cannot_read_write_or_stop_and_sees_no_secret(tool):
    (tool.folder / "tmp").mkdir()
    tool.environ["TMPDIR"] = str(tool.folder / "tmp")
    config = tool.configure(f"[omnistat.collectors]\nenable_kernel_trace = True\nport = {free_ports(1)[0]}")
    job = tool.popen("run", "--config", config, "--interval", "0.2", "sh", "-c", "echo; exec sleep 300")
    job.stdout.readline()
    database = wait_for(lambda: live_server(tool.job_folder), "the job's VictoriaMetrics")
    (config,) = tool.folder.glob("tmp/*/scrape.yml")
    (scrape,) = json.loads(config.read_text())["scrape_configs"]
    token, seal = scrape["bearer_token"], scrape["metric_relabel_configs"][0]["regex"].partition("(")[0]
    serve = tool.popen("serve")
    serve_port = serve.stdout.readline().strip().rpartition(":")[2]

    (listening,) = (row[1] for row in sockets_of(tool.pid_of("omnistat-node"), "tcp") if row[3] == "0A")
    assert listening.startswith("0100007F:")
    port = int(listening[9:], 16)
    routes = ["GET /metrics", "GET /samples", "POST /fom", "POST /kernel_trace"]
    assert statuses(fetched_by_stranger(tool, port, routes)) == {403}
    assert statuses(fetched_by_stranger(tool, serve_port, READING + WRITING)) == {403}
    web = requests.Session()
    web.trust_env = False
    url, foreign = f"http://127.0.0.1:{port}/metrics", {"Host": "rebound.example"}
    assert tool.job_folder.name in web.get(url).text
    assert web.get(url, headers=foreign).status_code == 403
    assert web.get(url, headers=foreign | {"Authorization": f"Bearer {token}"}).ok
    figure = {"json": {"name": "x", "value": 1}, "headers": foreign | {"Authorization": f"Bearer {token}"}}
    assert web.post(f"http://127.0.0.1:{port}/fom", **figure).status_code == 403
    assert web.post(url, headers={"Content-Length": str(2**40)}).status_code == 413

    port = database.url.rpartition(":")[2]
    pages = [f"GET /{page}" for page in (*SERVERS_OWN.split(), "debug/pprof/cmdline")]
    answers = fetched_by_stranger(tool, port, READING + WRITING + pages)
    assert statuses(answers) == {401}
    answers |= fetched_by_stranger(tool, port, ["GET /health"])
    assert tool.job_folder.name not in str(answers)

    assert subprocess.check_output(as_stranger(tool, ASK_SUPERVISOR, control_name(tool)), cwd="/") == b""
    assert live_server(tool.job_folder).url == database.url

    shown = str(answers).encode()
    shown += b"".join(Path(f"/proc/{pid}/cmdline").read_bytes() for pid in tool.processes())
    tool.kill_processes()
    shown += "".join(job.communicate() + serve.communicate()).encode()
    shown += b"".join(path.read_bytes() for path in tool.data.rglob("*") if path.is_file())
    assert [secret for secret in (token, seal, database.password) if secret.encode() in shown] == []
    assert {path.stat().st_mode & 0o777 for path in tool.folder.glob("tmp/*")} == {0o700}


@pytest.mark.root
def test_a_taken_control_name_does_not_stop_monitoring(tool):
    script = "for round in 1 2; do read _; omnistat-lite start; echo; read _; omnistat-lite stop; echo; done"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["sh", "-c", script], cwd=tool.folder, env=tool.environ, **pipes) as job:

        def go_on():
            job.stdin.write(b"\n")
            assert b"\n" in job.stdout

        go_on()
        name = control_name(tool)
        go_on()
        with held_by_stranger(tool, HOLD_NAME, name):
            go_on()
            go_on()
    states = [json.loads(path.read_text())["state"] for path in tool.data.glob("*/job.json")]
    assert states == ["finished", "finished"]


def test_an_endless_control_message_is_cut_off(tmp_path):
    line, listener = control.connect_or_listen([str(tmp_path)])
    with listener, listener.accept()[0] as other, subprocess.Popen(["cat", "/dev/zero"], stdout=other) as cat:
        with pytest.raises(EOFError):
            for _ in range(10_000):
                assert line.read() == []
        cat.kill()
    line.close()


@pytest.mark.root
def test_whoever_takes_the_servers_port_first_is_sent_nothing(tool, monkeypatch):
    ports = free_ports(3)
    with held_by_stranger(tool, HOLD_PORT, ports[0]), open(os.devnull, "wb") as log:
        offers = iter(ports)  # as though the kernel had offered the first just before it was taken
        monkeypatch.setattr(socket.socket, "getsockname", lambda _: ("127.0.0.1", next(offers)))
        ours = server.Server(tool.program.with_name("victoria-metrics"), tool.folder / "storage", log)
        ours.kill()
    assert not ours.client.url.endswith(f":{ports[0]}")


@pytest.mark.root
def test_a_new_client_sends_nothing_to_a_stranger_at_the_servers_port(tool):
    (port,) = free_ports(1)
    with held_by_stranger(tool, HOLD_PORT, port), pytest.raises(OmnistatError, match="stopped answering"):
        Client(f"http://127.0.0.1:{port}", "password").request("/api/v1/labels", timeout=2)


def test_a_link_among_the_temporary_folders_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (kept := tmp_path / "precious/file").parent.mkdir()
    kept.touch()
    stem = "-".join(scratch.make_scratch().name.split("-")[:3])
    (tmp_path / f"{stem}-1-0.5-link").symlink_to(kept.parent)
    (left_by_the_dead := tmp_path / f"{stem}-1-0.5-real").mkdir()
    scratch.make_scratch()
    assert (kept.exists(), left_by_the_dead.exists()) == (True, False)


def write_tar(path, name, kind, target=""):
    with tarfile.open(path, "w") as tar:
        member = tarfile.TarInfo(name)
        member.type, member.linkname = kind, target
        tar.addfile(member, io.BytesIO())
        if target:
            tar.addfile(tarfile.TarInfo(f"{name}/escaped"), io.BytesIO())


@pytest.mark.parametrize(
    ("name", "kind", "target"),
    [
        ("../escaped", tarfile.REGTYPE, ""),
        ("{}/escaped", tarfile.REGTYPE, ""),
        ("up", tarfile.SYMTYPE, ".."),
        ("up", tarfile.LNKTYPE, "../victoria.tar"),
        ("pipe", tarfile.FIFOTYPE, ""),
    ],
)
def test_an_index_cannot_write_outside_its_folder(tmp_path, name, kind, target):
    write_tar(tmp_path / "victoria.tar", name.format(tmp_path), kind, target)
    assert not archive.unpack(tmp_path / "victoria.tar", tmp_path / "storage")
    assert os.listdir(tmp_path) == ["victoria.tar"]


@pytest.mark.parametrize("key", [each.name for each in fields(Job)])
def test_a_wrong_value_in_the_facts_is_named(tmp_path, key):
    folder = JobFolder(tmp_path)
    folder.save(Job("17", "me", "local", {"node": Allocation()}), Settings())
    record = json.loads(folder.facts.read_text())
    for value in (10**30, float("nan"), [[]], {"node": 1}):
        wrong = {"versions": {"omnistat-lite": value}} if key == "version" else {key: value}
        folder.facts.write_text(json.dumps(record | wrong))
        with pytest.raises(OmnistatError, match=rf"job\.json.*{key} is not"):
            folder.load()


def test_a_strangers_folder_runs_nothing_and_breaks_nothing(tool):
    tool("run", "--no-report", "--interval", "0.1", "sleep", "0.3")
    program = tool.folder / "program"
    program.write_text(f"#!/bin/sh\ntouch {tool.folder}/ran\n")
    program.chmod(0o755)
    facts = tool.job_folder / "job.json"
    record = json.loads(facts.read_text())
    record["settings"] = dict.fromkeys(record["settings"], str(program))
    record |= {"victoria_binary": str(program), "scheduler": str(program), "name": "x" * 10**6}
    record |= {"supervisor": [record["supervisor"][0], 2**63, 1], "exit_code": -(2**63), "end_ms": 2**42}
    facts.write_text(json.dumps(record))
    write_tar(tool.job_folder / "victoria.tar", "up", tarfile.SYMTYPE, str(tool.folder))
    assert tool.report()["coverage"]["stored_samples"] > 2
    assert not {"ran", "escaped"}.intersection(os.listdir(tool.folder))
    facts.write_text(json.dumps(record | {"interval_seconds": 0}))
    assert "interval_seconds is not between" in tool("doctor", "--job", status=None).stdout
    assert tool.report()["coverage"]["stored_samples"] > 2  # the journal has the facts too

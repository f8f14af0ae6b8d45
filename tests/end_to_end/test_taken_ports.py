"""Whoever takes the port of a collector or a VictoriaMetrics that has died gains nothing, and adds nothing."""

import contextlib
import json
import os
import re
import signal
import sys
import time
import types
from pathlib import Path

import pytest
import requests
from support.debian_victoria import debian_victoria
from support.pbs import PbsJob
from support.record import tick_times
from support.stand_in import stand_in
from support.waiting import wait_for

from omnistat_lite.collector import messages
from omnistat_lite.collector.app import Backlog
from omnistat_lite.collector.messages import Target
from omnistat_lite.collector.service import Service
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.journal.block import Packer, Table
from omnistat_lite.process import pid_space, read_strings
from omnistat_lite.rms.redaction import redact
from omnistat_lite.store import archive
from omnistat_lite.store.fill import fill
from omnistat_lite.store.server import start_reading
from omnistat_lite.supervisor import scraping
from omnistat_lite.supervisor.database import Database

VICTORIA = Path(sys.prefix, "bin/victoria-metrics")
EVERYTHING = ['__name__!=""']
PAGES = (
    "config targets api/v1/targets api/v1/status/config service-discovery target_response metric-relabel-debug "
    "flags metrics debug/pprof/heap health"
)


def get(address, path, **options):
    with requests.Session() as web:
        web.trust_env = False
        return web.get(f"http://{address}/{path}", timeout=30, **options)


def stored(client):
    client.flush()
    return sorted(
        (sorted(each.labels.items()), each.times, each.values) for each in client.export(EVERYTHING)
    )


def block_of(node, writer, value, time_ms):
    table = Table(('omnistat_fom{name="a {b} $1 \\"c\\""}', "omnistat_info"), [time_ms], [value, 1])
    return Packer(writer).pack({"instance": node, "jobid": "7", "user": "me"}, [table])


def served(block, seal):
    backlog = Backlog(seal)
    backlog.add(block)
    return "".join(backlog.drain())


@pytest.mark.parametrize("release", [None, pytest.param("trixie", marks=pytest.mark.full)])
def test_only_a_collectors_own_answer_is_stored(release, tmp_path, monkeypatch):
    monkeypatch.setattr(scraping, "scrape_seconds", lambda _: 1)
    binary, now = debian_victoria(release) if release else VICTORIA, round(1000 * time.time())
    true, unscraped = block_of("true", 1, 5, now), block_of("plain", 2, 6, now)
    forged = block_of("plain", 2, 666, now)  # with the receipt of the true one
    targets = {node: Target.at("") for node in ("true", "plain", "token", "other", "error", "redirect")}
    seal = targets["true"].seal
    with contextlib.ExitStack() as stack:
        elsewhere = stack.enter_context(stand_in(lambda _: (200, {}, forged.exposition())))
        remarks = "# HELP forged forged\n# TYPE forged gauge\nforged{ 1\nup 666\n"
        answers = {
            "true": lambda _: (200, {}, f"{served(true, seal)}{seal}torn{{by_a_kill\n"),
            "plain": lambda _: (200, {}, remarks + forged.exposition()),
            "token": lambda sent: (200, {}, served(forged, "s" + sent["Authorization"].split()[1])),
            "other": lambda _: (200, {}, served(forged, seal)),
            "error": lambda _: (500, {}, "forged"),
            "redirect": lambda _: (307, {"Location": f"http://{elsewhere.address}/samples"}, ""),
        }
        servers = {node: stack.enter_context(stand_in(answer)) for node, answer in answers.items()}
        targets = {node: target._replace(address=servers[node].address) for node, target in targets.items()}
        job = Job("7", "me", "local", dict.fromkeys(targets, Allocation()))
        log = tmp_path / "log"
        database = Database(binary, job, Settings(victoria_logfile=str(log)), log, pytest.fail)
        stack.callback(database.close, None)
        database.tend(targets)
        client = database.server.client
        wait_for(lambda: all(len(each.asked) > 1 for each in servers.values()), "two scrapes of each")
        wait_for(lambda: len(stored(client)) >= 3, "the true samples")
        assert fill(client, [], also=[true, unscraped]) == 1
        assert "forged" not in client.request("/api/v1/metadata").text
        shown = "".join(get(client.url.removeprefix("http://"), page).text for page in PAGES.split())
        database.close(tmp_path / "victoria.tar")

    assert not elsewhere.asked
    assert archive.unpack(tmp_path / "victoria.tar", tmp_path / "saved")
    saved, imported = (start_reading(binary, tmp_path / name) for name in ("saved", "imported"))
    try:
        fill(imported.client, [], also=[true, unscraped])
        wait_for(lambda: len(stored(imported.client)) == 6, "the imported samples")
        assert stored(saved.client) == stored(imported.client)
    finally:
        saved.kill()
        imported.kill()
    shown += log.read_text()
    assert "forged" not in shown
    for node, target in targets.items():
        assert target.token not in shown and target.seal not in shown
        assert [each for each in servers if target.token in str(servers[each].asked[0])] == [node]
        assert not any(target.seal in str(each.asked[0]) for each in servers.values())


@pytest.mark.full
@pytest.mark.root
def test_a_killed_collectors_port_gives_no_way_into_the_job(tool):
    (tool.folder / "tmp").mkdir()
    (tool.folder / "tmp").chmod(0o777)
    job = PbsJob(tool, ["n1", "n2"])
    script = "omnistat-lite run --no-report --interval 0.08 -- sh -c 'touch began; until [ -e go ]; do sleep 0.1; done'"

    def collectors():
        found = re.findall(r"(n\d): collector (\d+) is ready at (\S+)", tool.logs())
        return {node: (int(pid), address) for node, pid, address in found}

    def secrets():
        (config,) = tool.folder.glob("tmp/*/scrape.yml")
        return set(re.findall("[0-9a-f]{24,}", config.read_text()))

    def status_with(authorization, node):
        headers = {"Authorization": authorization, "Host": "another.node"}
        return get(collectors()[node][1], "metrics", headers=headers).status_code

    def forge(_):
        return (
            200,
            {},
            f'omnistat_fom{{name="forged",instance="n2",jobid="41"}} 666 {time.time() * 1000:.0f}\n',
        )

    with job.running(script, {"TMPDIR": str(tool.folder / "tmp")}):
        try:
            wait_for((tool.folder / "began").exists, "the application")
            (pid, address), supervisor, first = collectors()["n2"], tool.pid_of("omnistat-watch"), secrets()
            os.kill(supervisor, signal.SIGSTOP)  # so that the port is still scraped
            try:
                os.kill(pid, signal.SIGKILL)
                wait_for(lambda: not Path(f"/proc/{pid}").exists(), "the collector's end")
                with stand_in(forge, int(address.partition(":")[2])) as taker:
                    wait_for(lambda: taker.asked, "a scrape")
            finally:
                os.kill(supervisor, signal.SIGCONT)
            wait_for(lambda: secrets() - first, "the successor's secrets")
            learnt = taker.asked[0]["Authorization"]
            assert [status_with(learnt, node) for node in ("n1", "n2")] == [403, 403]
            assert [status_with(f"Bearer {each}", "n2") for each in secrets()].count(200) == 1

            files = [path for path in tool.data.rglob("*") if path.is_file()]
            shown = b"".join(path.read_bytes() for path in files)
            shown += b"".join(b"".join(read_strings(each, "cmdline")) for each in tool.processes())
            assert b'"kind": "Ready"' in shown and len(first | secrets()) == 6
            assert [each for each in first | secrets() if each.encode() in shown] == []
        finally:
            (tool.folder / "go").touch()
    tool.await_no_processes()
    assert (tool.job_folder / "victoria.tar").exists()
    assert tool.query('count_over_time({name="forged"}[2d] offset -1d)') == []
    report = tool.report()
    assert "forged" not in json.dumps(report)
    assert report["coverage"]["stored_samples"] == len(tick_times(tool.job_folder))


def test_a_message_that_is_cut_anywhere_shows_no_whole_secret():
    target = Target.at("127.0.0.1:1")
    line = messages.format_message("n1", messages.Ready(1, target, None))
    assert messages.parse_message(line.decode())[1].target == target
    assert target.seal[1:].encode() not in redact(line)
    for cut in range(len(line)):
        shown = redact(line[:cut]) + redact(line[cut:])
        assert len(shown) == len(line)
        assert target.token[:20].encode() not in shown or target.token[20:].encode() not in shown


@pytest.mark.parametrize(("supervisors_machine", "scraped"), [(pid_space(), True), ("another", False)])
def test_a_loopback_address_is_not_scraped_from_another_machine(supervisors_machine, scraped):
    job = Job("7", "me", "pbs", {"n2": Allocation()}, supervisor=(supervisors_machine, 1, 0))
    service = Service(types.SimpleNamespace(job=job, settings=Settings()), None, "127.0.0.1")
    service.start(None)
    service.stop()
    assert bool(service.target) == scraped


def test_a_client_tells_nothing_to_a_dead_servers_successor(tmp_path):
    server = start_reading(VICTORIA, tmp_path / "storage")
    try:
        server.client.flush()
    finally:
        server.kill()
    with stand_in(lambda _: (200, {}, ""), int(server.url.rpartition(":")[2])) as taker:
        with pytest.raises(OmnistatError, match="stopped answering"):
            server.client.flush()
        assert not taker.asked

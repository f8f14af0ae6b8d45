"""Jobs on a real external VictoriaMetrics. It does not deduplicate, so whatever is sent twice shows."""

import base64
import json
import os
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from support.central import Central, Gateway, make_certificate
from support.record import journal_samples, tick_times
from support.waiting import wait_for

from omnistat_lite.collector import sender
from omnistat_lite.config.load import load_settings
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import OmnistatError, UsageError
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.job.folder import JobFolder, Recording
from omnistat_lite.journal.block import Packer, Table
from omnistat_lite.journal.segment import SegmentWriter, new_writer_id, read_segment
from omnistat_lite.rms.base import user_name
from omnistat_lite.store import external
from omnistat_lite.store import upload as external_upload
from omnistat_lite.store.external import ExternalClient
from omnistat_lite.store.fill import Receipts, lacks_blocks
from omnistat_lite.store.job_facts import facts_block, stored_jobs
from omnistat_lite.store.upload import upload
from omnistat_lite.supervisor.interval import overload_warning

DAY_MS = 86_400_000
LAST_WEEK_MS = (int(time.time()) - 7 * 86_400) * 1000
SECRET = "s3cret-t0ken"


@pytest.fixture(scope="module")
def central(tmp_path_factory):
    with Central(tmp_path_factory.mktemp("central")) as server:
        yield server


def settings_text(server, **more):
    keys = {"write_url": server.write_url, "read_url": server.read_url, **more}
    return "[omnistat.usermode]\n" + "".join(f"external_{key} = {value}\n" for key, value in keys.items())


def settings_for(server, **more):
    return Settings(external_write_url=server.write_url, external_read_url=server.read_url, **more)


def recorded(folder):
    return sorted((node, series.partition("{")[0], at) for node, series, at, _ in journal_samples(folder))


def await_exactly(central, folder):
    facts = json.loads((folder / "job.json").read_text())
    truth = recorded(folder)
    assert truth
    wait_for(lambda: len(central.samples(facts["id"], facts["user"])) >= len(truth), "the samples", pause=0.2)
    assert central.samples(facts["id"], facts["user"]) == truth


def write_job(data, job_id, start_ms=LAST_WEEK_MS, user=None, ticks=10, nodes=1):
    """An ended job with one block for each tick, on its first node."""
    held = {f"n{number}": Allocation(cores=number % 97) for number in range(nodes)}
    job = Job(job_id, user or user_name(), "slurm", held, state="finished", launched_ms=start_ms)
    job.start_ms, job.end_ms = start_ms, start_ms + 1000 * (ticks - 1)
    folder = next(each for each in JobFolder.candidates(data, job) if each.create())
    folder.save(job, Settings())
    writer = new_writer_id()
    packer, segment = Packer(writer), SegmentWriter(folder.journal, "n0", writer)
    labels = {"instance": "n0", "jobid": job.id, "user": job.user}
    for at in range(start_ms, job.end_ms + 1, 1000):
        segment.append(packer.pack(labels, [Table(("omnistat_info",), [at], [1])]))
    segment.close()
    for path in (folder.facts, segment.path):
        os.utime(path, (job.end_ms / 1000,) * 2)
    return Recording(folder, job)


def test_a_run_is_sent_once_over_tls_and_read_without_its_folder(central, tool, monkeypatch):
    certificate = make_certificate(tool.folder)
    (tool.folder / "token").write_text(f"{SECRET}\n")
    with Gateway(central, f"Bearer {SECRET}", certificate).open() as gateway:
        text = settings_text(gateway, ca_file=certificate, credentials_file="token")
        # No VictoriaMetrics could start here.
        tool.environ["OMNISTAT_CONFIG"] = tool.configure(f"{text}victoria_binary = /nowhere\n")
        with monkeypatch.context() as patch:
            patch.setattr(central, "hides", True)
            done = tool("run", "--interval", "0.2", "--", "sleep", "1")
        folder = tool.job_folder
        assert "warning" not in done.stderr
        assert (folder / "report.pdf").exists()
        await_exactly(central, folder)
        files = [path for path in folder.rglob("*") if path.is_file()]
        assert [path for path in files if SECRET.encode() in path.read_bytes()] == []

        job_id, ticks = folder.name, len(tick_times(folder))
        shutil.rmtree(tool.data)
        summary = tool.report("--job", job_id)
        assert (summary["job"]["state"], summary["job"]["exit_code"]) == ("finished", 0)
        assert summary["coverage"]["gaps"] == []
        assert (
            int(tool.query("count_over_time(omnistat_info[$span])", "--job", job_id)[0]["value"][1]) == ticks
        )

        with pytest.raises(OmnistatError, match="external_ca_file"):
            ExternalClient(settings_for(gateway)).import_text("")
        with pytest.raises(OmnistatError, match=r"401.*external_credentials_file"):
            ExternalClient(settings_for(gateway, external_ca_file=str(certificate))).import_text("")


@pytest.mark.full
@pytest.mark.root
def test_two_nodes_can_be_queried_on_the_server_while_they_run(central, slurm, tool):
    job = slurm.run(
        """
        omnistat-lite start --strict --interval 0.5
        for attempt in $(seq 40); do
            omnistat-lite query omnistat_info --data nowhere --job $SLURM_JOB_ID --format json >live.json
            grep -q node1 live.json && grep -q node2 live.json && break
            sleep 1
        done
        omnistat-lite stop --strict
        """,
        env={"OMNISTAT_CONFIG": tool.configure(settings_text(central))},
    )
    live = json.loads((tool.folder / "live.json").read_text())["result"]
    assert sorted(each["metric"]["instance"] for each in live) == ["node1", "node2"]
    await_exactly(central, tool.data / job)
    assert not (tool.data / job / "victoria.tar").exists()


def test_collectors_catch_up_after_an_outage(central, tool):
    with Gateway(central) as gateway:
        tool.environ["OMNISTAT_CONFIG"] = tool.configure(settings_text(gateway))
        script = "while [ ! -e over ]; do sleep 0.1; done"
        with tool.popen("run", "--no-report", "--interval", "0.2", "--", "sh", "-c", script) as run:
            try:
                wait_for(lambda: tool.logs().count("samples wait in the journal") == 2, "both to fail")
                gateway.open()
            finally:
                (tool.folder / "over").touch()
            assert run.communicate() == ("", "")
        await_exactly(central, tool.job_folder)


def test_a_job_outlasted_by_an_outage_says_how_to_send_the_rest(central, tool):
    with Gateway(central) as gateway:
        tool.environ["OMNISTAT_CONFIG"] = tool.configure(settings_text(gateway))
        done = tool("run", "--no-report", "--", "sh", "-c", "exit 3", status=3)
        assert f"omnistat-lite push --data {tool.job_folder}" in done.stderr
        done = tool("query", "omnistat_info", "--format", "csv")
        assert "Reading the job's folder instead" in done.stderr
        assert len(done.stdout.splitlines()) == 2


@pytest.mark.parametrize(("mishap", "requests"), [("answer lost", 1), ("request lost", 2)])
def test_receipts_settle_a_request_that_got_no_answer(central, tmp_path, monkeypatch, mishap, requests):
    monkeypatch.setattr(sender, "SEND_SECONDS", 0.05)
    monkeypatch.setattr(external, "HIDDEN_SECONDS", 0)
    recording = write_job(tmp_path, mishap.replace(" ", "-"))
    folder, job = recording.folder, recording.job
    receipts_view = external_upload.receipts_view
    asked = []

    def once_shown(server, job):
        """In place of the wait for hidden samples."""
        if mishap == "answer lost":
            wait_for(lambda: not lacks_blocks(receipts_view(server, job), [folder.journal], []), "receipts")
        asked.append(job)
        return receipts_view(server, job)

    monkeypatch.setattr(external_upload, "receipts_view", once_shown)
    with Gateway(central).open() as gateway:
        gateway.mishaps.append(mishap)
        sending = sender.Sender(settings_for(gateway), job, next(folder.journal.iterdir()))
        wait_for(lambda: asked, "the receipts to be asked for")
        await_exactly(central, folder.path)
        assert sending.close() is None
        assert len(gateway.imports) == requests


def test_push_sends_only_what_is_lacking_through_a_proxy(central, tool):
    first, second = write_job(tool.data, "71"), write_job(tool.data, "72")
    segment = next(first.folder.journal.iterdir())
    blocks = list(read_segment(segment))
    ExternalClient(settings_for(central)).import_text("".join(each.exposition() for each in blocks[::3]))
    view = external_upload.receipts_view(ExternalClient(settings_for(central)), first.job)
    wait_for(lambda: Receipts(view).cover(blocks[-1].writer, blocks[-1].stamp), "the first blocks")

    basic = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
    with Gateway(central, basic).open() as proxy:
        tool.environ["OMNISTAT_CONFIG"] = tool.configure(settings_text(central, proxy=proxy.address))
        tool.environ["OMNISTAT_EXTERNAL_CREDENTIALS"] = f"me:{SECRET}"
        assert tool("push").stdout == "71: 7 blocks sent\n72: 11 blocks sent\n"  # one holds the facts
        assert tool("push", "--job", "72").stdout == "72: already there\n"
        assert proxy.imports == [f"{central.write_url}/api/v1/import/prometheus"] * 2
    for each in (first, second):
        await_exactly(central, each.folder.path)


def test_a_reader_tells_jobs_of_one_id_apart_and_counts_repeats_once(central, tool, tmp_path):
    server = ExternalClient(settings_for(central))
    others = [
        write_job(tmp_path, "90", user="someone-else", ticks=30),
        write_job(tmp_path, "90", LAST_WEEK_MS - 400 * DAY_MS, ticks=20),
        write_job(tmp_path, "91", user="someone-else", nodes=3000),
    ]
    ours = write_job(tmp_path, "90", ticks=10)
    texts = [facts_block(each.job).exposition() for each in (*others, ours)]
    for each in (*others, ours, ours):
        texts += [block.exposition() for block in read_segment(next(each.folder.journal.iterdir()))]
    server.import_text("".join(texts))
    assert upload(server, write_job(tmp_path, "92")).blocks == 11  # and so the others are shown too
    assert len(central.samples("90", user_name())) == 20 + 2 * 10
    assert stored_jobs(server, jobid="91") == [others[2].job]

    tool.environ["OMNISTAT_CONFIG"] = tool.configure(settings_text(central))
    summary = tool.report("--job", "90")
    assert (summary["job"]["user"], summary["job"]["seconds"]) == (user_name(), 9)
    assert summary["coverage"]["stored_samples"] == 10
    assert [row["metric"]["user"] for row in tool.query("omnistat_info", "--job", "90")] == [user_name()]
    listing = json.loads(tool("jobs", "--json", "--job", "90").stdout)
    assert [(each["id"], each["seconds"]) for each in listing["jobs"]] == [("90", 19), ("90", 9)]


@pytest.mark.parametrize(("job_id", "lost", "sent"), [("81", 0, "3 lost samples"), ("82", 1, "3 blocks")])
def test_lost_samples_or_receipts_are_told_of_and_sent_again(central, tool, tmp_path, job_id, lost, sent):
    recording = write_job(tmp_path, job_id)
    lines = [each.exposition().splitlines(True) for each in read_segment(*recording.folder.journal.iterdir())]
    for block in lines[4:7]:
        del block[lost]
    server = ExternalClient(settings_for(central))
    server.import_text(facts_block(recording.folder.load()).exposition() + "".join(map("".join, lines)))
    wait_for(lambda: stored_jobs(server, jobid=job_id) and central.samples(job_id, user_name()), "the job")
    tool.environ["OMNISTAT_CONFIG"] = tool.configure(settings_text(central))

    summary = tool.report("--job", job_id)
    assert (summary["coverage"]["lost_on"], summary["judged"], summary["findings"]) == (["n0"], False, [])
    assert "This report is not whole" in tool("report", "--job", job_id).stdout
    assert "not the whole job" in tool("query", "omnistat_info", "--job", job_id).stderr

    assert tool("push", "--data", tmp_path, "--job", job_id).stdout == f"{job_id}: {sent} sent\n"
    assert set(central.samples(job_id, user_name())) == set(recorded(recording.folder.path))
    coverage = tool.report("--job", job_id)["coverage"]
    assert (coverage["lost_on"], coverage["stored_samples"]) == ([], 10)
    # A block whose receipt was lost is sent whole, and this server does not deduplicate.
    assert ("PromQL counts both" in tool("query", "omnistat_info", "--job", job_id).stderr) == bool(lost)


@pytest.mark.parametrize(
    ("route", "spoil"),
    [
        ("export", lambda answer: answer[:-9]),
        ("export", lambda answer: answer + b"cannot perform search on vmstorage: EOF\n"),
        ("query", lambda answer: answer[:-9]),
        ("query", lambda answer: json.dumps({**json.loads(answer), "isPartial": True}).encode()),
    ],
)
def test_an_answer_that_breaks_off_is_not_taken_for_a_whole_one(central, tmp_path, route, spoil):
    recording = write_job(tmp_path, "83")
    upload(ExternalClient(settings_for(central)), recording)
    with Gateway(central).open() as gateway:
        gateway.spoil = lambda path, answer: spoil(answer) if answer and path.endswith(route) else answer
        with pytest.raises(OmnistatError, match="could not give a whole answer"):
            upload(ExternalClient(settings_for(gateway)), recording)


@pytest.mark.parametrize(
    ("words", "days"),
    [
        ("-retentionPeriod=1 according", 31),
        ("-retentionPeriod=10d according", 10),
        ("-retentionPeriod=744h0m0s, -futureRetention=48h0m0s according", 31),
        ("retention 31.000 days according", 31),
    ],
)
def test_each_versions_words_for_its_retention_are_understood(central, monkeypatch, words, days):
    refusal = SimpleNamespace(ok=False, text=f"the given time range [..] is outside the allowed {words}")
    monkeypatch.setattr(ExternalClient, "request", lambda *_, **__: refusal)
    kept = time.time() - ExternalClient(settings_for(central)).span[0] / 1000
    assert days * 86_400 - 7200 < kept < days * 86_400


def test_facts_of_a_later_format_are_passed_over_and_not_misread(central, tmp_path, monkeypatch, capsys):
    server = ExternalClient(settings_for(central))
    known, later = write_job(tmp_path, "95", user="ada"), write_job(tmp_path, "96", user="ada")
    with monkeypatch.context() as later_release:
        later_release.setattr("omnistat_lite.store.job_facts.FORMAT", 2)
        text = facts_block(later.job).exposition()
    server.import_text(text + facts_block(known.job).exposition())
    wait_for(lambda: len(list(server.export(['user="ada",segment!=""']))) == 2, "both receipts", pause=0.2)
    assert wait_for(lambda: stored_jobs(server, user="ada"), "the facts", pause=0.2) == [known.job]
    assert "Upgrade omnistat-lite" in capsys.readouterr().err


def load(tmp_path, lines):
    (tmp_path / "config").write_text(f"[omnistat.usermode]\n{lines}\n")
    return load_settings(str(tmp_path / "config"), {}, warn=pytest.fail)


def test_omnistats_keys_name_the_server_and_its_switch_decides(tmp_path):
    keys = "external_victoria_endpoint = metrics\nexternal_victoria_port = 8428\nexternal_proxy = gate:3128\n"
    assert not load(tmp_path, keys).external_victoria
    settings = load(tmp_path, f"{keys}external_victoria = True")
    assert settings.external_victoria
    assert (settings.external_write_url, settings.external_proxy) == (
        "http://metrics:8428",
        "http://gate:3128",
    )


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("external_victoria = True", "set external_write_url"),
        ("external_write_url = metrics:8428", "such as https://"),
        ("external_write_url = http://metrics/api/v1/write", "leave out /api/v1"),
        ("external_write_url = http://metrics/insert/0/prometheus", "set external_read_url"),
        (f"external_write_url = http://me:{SECRET}@metrics", "external_credentials_file"),
    ],
)
def test_a_wrong_address_is_refused_with_the_fix(tmp_path, line, fix):
    with pytest.raises(UsageError, match=fix) as refusal:
        load(tmp_path, line)
    assert SECRET not in str(refusal.value)


def test_without_an_external_server_the_collector_and_supervisor_do_not_import_requests():
    modules = "omnistat_lite.collector.node, omnistat_lite.collector.app, omnistat_lite.web.server, omnistat_lite.supervisor.machine"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'requests' not in sys.modules"], check=True
    )


def test_pauses_double_up_to_a_minute_and_vary_by_half():
    assert [sender.pause_after(failures, 1) for failures in (0, 1, 2, 3, 4, 10**6)] == [5, 10, 20, 40, 60, 60]
    assert sender.pause_after(2, 0) == 10


@pytest.mark.parametrize(
    ("nodes", "interval", "advice"),
    [
        (2, 0.01, None),
        (1000, 1, None),
        (10_000, 10, None),
        (100, 0.01, 0.1),
        (1000, 0.01, 1),
        (10_000, 1, 10),
    ],
)
def test_a_job_too_much_for_one_server_is_told_what_interval_to_use(nodes, interval, advice):
    warning = overload_warning(nodes, interval)
    assert f"--interval {advice:g}," in warning if advice else warning is None


@pytest.mark.parametrize("retention", ["1", "10d"])
def test_a_server_that_refuses_to_look_beyond_its_retention(tool, tmp_path, retention):
    with Central(tmp_path, [f"-retentionPeriod={retention}", "-denyQueriesOutsideRetention"]) as strict:
        config = tool.configure(settings_text(strict))
        write_job(tool.data, "7")
        tool("push", "--config", config)
        summary = tool.report("--config", config, "--data", "elsewhere", "--job", "7")
        assert summary["coverage"]["stored_samples"] == 10
        assert tool.query("count_over_time(omnistat_info[$span])", "--config", config)[0]["value"][1] == "10"

"""What was written for Omnistat works here: its settings, files, routes, and the joins of its queries."""

import contextlib
import http.client
import json
import os
import pwd
import subprocess
import time
from urllib.parse import urlsplit

import pytest
import requests
from support.amd_probe import figures, run_probe
from support.cluster import USER, free_ports
from support.folders import open_folder
from support.gpus import AmdTraits, Gpu, constant, simulate_amd
from support.record import seconds_of
from support.tool import Tool
from support.trees import reading_of

from omnistat_lite.config.load import load_settings
from omnistat_lite.config.settings import Settings
from omnistat_lite.errors import UsageError
from omnistat_lite.job.facts import Allocation, Job
from omnistat_lite.sources import annotations
from omnistat_lite.sources.base import Context
from omnistat_lite.sources.tags import JobTags

ME = pwd.getpwuid(os.geteuid()).pw_name


def load(folder, text, environ=None):
    (folder / "config").write_text(text)
    return load_settings(str(folder / "config"), environ or {}, warn=pytest.fail)


def test_the_old_variable_yields_only_to_the_new_one(tmp_path):
    text, old = "[omnistat.usermode]\nvictoria_datadir = /%(UNSET)s", {"OMNISTAT_VICSERVER_DATADIR": "/old"}
    assert load(tmp_path, text, old).victoria_datadir == "/old"
    assert load(tmp_path, text, old | {"OMNISTAT_VICTORIA_DATADIR": "/new"}).victoria_datadir == "/new"


def test_a_list_of_addresses_may_run_over_lines(tmp_path):
    text = "[omnistat.collectors]\nallowed_ips = 127.0.0.1,10.1.0.0/16,  # ours\n    ::1\n    fd00::/8\n"
    assert load(tmp_path, text).allowed_ips == "127.0.0.1,10.1.0.0/16,::1,fd00::/8"


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("[omnistat.collectors]\nallowed_ips = 127.0.0.1, 10.1", "'10.1' is no address"),
        ("[omnistat.collectors]\nallowed_ips = ,", "is no address"),
        ("[omnistat.collectors.rms]\nhost_skip = *login", "regular expression"),
    ],
)
def test_a_wrong_list_or_pattern_is_named(tmp_path, text, fix):
    with pytest.raises(UsageError, match=f"line 2.*{fix}"):
        load(tmp_path, text)


def test_allowed_ips_matches_whole_addresses_and_networks(tool):
    def answer(caller):
        line = http.client.HTTPConnection("127.0.0.1", port, source_address=(caller, 0))
        with contextlib.closing(line):
            line.request("GET", "/metrics")
            response = line.getresponse()
            return response.status, response.read()

    config = tool.configure("[omnistat.collectors]\nallowed_ips = 127.0.0.10, 127.0.1.0/24")
    with tool.popen("collector", "--port", "0", "--config", config) as collector:
        port = urlsplit(collector.stdout.readline().strip()).port
        answers = [answer(f"127.0.{end}") for end in ("0.10", "1.77", "0.100", "0.1")]
        collector.terminate()
    assert [status for status, _ in answers] == [200, 200, 403, 403]
    assert json.loads(answers[-1][1]) == {"error": "Access denied"}


def test_keys_without_effect_are_told_once_in_a_job(tool):
    config = tool.configure("[omnistat.collectors]\nenable_kmsg = True\nenable_xgmi = True")
    script = "omnistat-lite start; omnistat-lite stop; omnistat-lite report; omnistat-lite jobs"
    said = tool.shell(script, env={"OMNISTAT_CONFIG": config}).stderr
    assert (said.count("no effect here: enable_kmsg\n"), said.count("enable_xgmi")) == (1, 0)


@pytest.mark.parametrize(
    ("switch", "names"),
    [
        ("enable_ras_ecc", {"ecc_errors_total:corrected", "ecc_errors_total:uncorrected"}),
        ("enable_power_cap", {"power_cap_watts"}),
        ("enable_cu_occupancy", {"num_compute_units", "compute_unit_occupancy"}),
        ("enable_xgmi", {"xgmi_total_read_kilobytes", "xgmi_total_write_kilobytes"}),
        ("enable_vcn", {"average_decoder_utilization_percentage"}),
    ],
)
def test_a_switch_takes_away_its_own_figures(tmp_path, switch, names):
    links = {"link_read_kib_per_second": 5, "link_written_kib_per_second": 5}
    traits = AmdTraits(video_percent=5, process_pid=1, process_units=3, **links)
    environ = simulate_amd(tmp_path / "rocm", [Gpu(amd=traits)])
    on, off = (run_probe(tmp_path, environ, **{switch: value})["amd:0:details"] for value in (True, False))
    assert set(figures(on)) - set(figures(off)) == names


class Node:
    """The sources that follow Omnistat's three files, which lie in one folder."""

    def __init__(self, folder, in_job=True, **settings):
        self.job, self.step, self.annotation = folder / "job", folder / "step", folder / f"{ME}.json"
        self.notes, self.events = [], []
        now_ms = time.time() * 1000
        context = Context(
            Settings(job_detection_file=str(self.job), step_detection_file=str(self.step), **settings),
            "login1",
            Job("17", ME, "local", {"login1": Allocation()}, launched_ms=now_ms - 1000) if in_job else None,
            note=lambda _, reason: self.notes.append(reason),
            event=lambda series, *_: self.events.append(series),
        )
        self.tags = JobTags(context)
        self.annotations = annotations.Annotations(context, self.tags, None)

    def info(self):
        (series,) = reading_of(self.tags)
        return series

    def annotate(self, text, began=1700000000, encoding="utf-8"):
        record = json.dumps({"annotation": text, "timestamp_secs": began}, ensure_ascii=False)
        self.annotation.write_text(record, encoding=encoding)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(annotations, "PATH", f"{tmp_path}/{{user}}.json")
    return tmp_path


def write_tags(path, job, step=-1, user=ME):
    path.write_text(json.dumps({"RMS_JOB_ID": job, "RMS_JOB_USER": user, "RMS_STEP_ID": step}))


@pytest.mark.parametrize("in_job", [True, False])
def test_the_step_file_stands_in_for_the_job_file_while_it_exists(folder, in_job):
    node = Node(folder, in_job)
    write_tags(node.job, "17")
    write_tags(node.step, "17", 3)
    assert node.info() == 'rmsjob_info{jobstep="3"}'
    node.step.write_text("{")
    assert node.info() == 'rmsjob_info{jobstep="3"}'
    node.step.unlink()
    assert node.info() == 'rmsjob_info{jobstep="-1"}'


def test_a_job_passes_over_another_jobs_step_file(folder):
    node = Node(folder)
    write_tags(node.step, "16", 3)
    assert 'jobstep="-1"' in node.info()


def test_an_idle_node_says_so_and_a_skipped_one_says_nothing(folder):
    node = Node(folder, in_job=False, host_skip="ogin")
    assert node.info() == "rmsjob_info"
    write_tags(node.job, "17")
    assert (node.info(), node.tags.labels()["jobid"]) == ('rmsjob_info{jobstep="-1"}', "17")
    skipped = Node(folder, in_job=False, host_skip="log.*")
    assert (reading_of(skipped.tags), skipped.tags.labels()) == ({}, {"instance": "login1"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_annotation_holds_its_start_and_ends_with_one_zero(folder, encoding):
    node, first, second = Node(folder), 'rmsjob_annotations{marker="é"}', 'rmsjob_annotations{marker="bcd"}'
    node.annotate("é", 1700000001, encoding)
    assert reading_of(node.annotations) == reading_of(node.annotations) == {first: 1700000001}
    node.annotation.write_text("")  # as it is for a moment while it is rewritten
    assert reading_of(node.annotations) == {first: 1700000001}
    node.annotate("bcd", 1700000002, encoding)
    assert reading_of(node.annotations) == {first: 0, second: 1700000002}
    node.annotation.unlink()
    assert [reading_of(node.annotations) for _ in range(2)] == [{second: 0}, {}]
    assert node.notes == []


@pytest.mark.parametrize("in_job", [True, False])
def test_an_earlier_jobs_annotation_is_passed_over(folder, in_job):
    node = Node(folder, in_job)
    node.annotate("old")
    os.utime(node.annotation, (0, time.time() - 60))
    write_tags(node.job, "17")
    node.tags.read()
    assert (reading_of(node.annotations), node.events, node.notes) == ({}, [], [])
    node.annotate("new")
    assert list(reading_of(node.annotations)) == ['rmsjob_annotations{marker="new"}']


def as_link(path):
    path.symlink_to(path.rename(path.with_name("target")))


def as_pipe(path):
    path.unlink()
    os.mkfifo(path)


def as_strangers(path):
    os.chown(path, pwd.getpwnam(USER).pw_uid, -1)


def as_list(path):
    path.write_text("[" * 60_000)


@pytest.mark.parametrize("in_job", [True, False])
@pytest.mark.parametrize(
    "spoil", [as_link, as_pipe, as_list, pytest.param(as_strangers, marks=pytest.mark.root)]
)
def test_only_the_users_plain_annotation_file_is_believed(folder, spoil, in_job):
    node = Node(folder, in_job)
    write_tags(node.job, "17")
    node.tags.read()
    node.annotate("planted")
    spoil(node.annotation)
    assert [reading_of(node.annotations) for _ in range(5)] == [{}] * 5
    assert ([str(node.annotation) in note for note in node.notes], node.events) == ([True], [])


APPLICATION = """
import json, os, sys, time, urllib.error, urllib.request
from omnistat_lite import marks

def post(body, **headers):
    request = urllib.request.Request(f"http://localhost:{sys.argv[1]}/fom", body.encode(), headers)
    try:
        response = urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        response = error
    return response.code, json.load(response)

path, times = f"/tmp/omnistat_{os.environ['USER']}_annotate.json", [time.time()]
with open(path, "w") as file:
    json.dump({"annotation": "by file", "timestamp_secs": int(times[0])}, file)
time.sleep(1)
os.remove(path)
times.append(time.time())
time.sleep(0.5)
marks.annotate("by mark")
with open("step", "w") as file:
    json.dump(json.load(open("job")) | {"RMS_STEP_ID": 4}, file)
wrong = ['{"name": "x"}', '{"name": "x", "value": NaN}', '{"name": 1, "value": 1}', "[]", "[" * 9999, "x"]
answers = [
    post('{"name": "gflops", "value": 511.25}', **{"Content-Type": "application/json"}),
    post('{"name": "text", "value": "-2"}'),
    post('{"name": "x", "value": 1}', Origin="http://page.example"),
    *map(post, wrong),
]
time.sleep(1)
marks.annotate(None)
time.sleep(0.5)
print(json.dumps([times, answers]))
"""


class Recorded:
    """Its user has a name that no other has, and so an annotation file that no other job reads."""

    def __init__(self, tool):
        (port,) = free_ports(1)
        config = tool.configure(
            f"[omnistat.collectors]\nport = {port}\n"
            "[omnistat.collectors.rms]\njob_detection_file = job\nstep_detection_file = step"
        )
        gpus = [Gpu(utilization=constant(30)), Gpu(utilization=constant(70))]
        environ = tool.environ | simulate_amd(tool.folder / "rocm", gpus) | {"USER": tool.folder.name}
        command = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups", tool.program, "run"]
        command += [
            "--no-report",
            "--interval=0.1",
            f"--config={config}",
            "python3",
            "-c",
            APPLICATION,
            str(port),
        ]
        self.times, self.answers = json.loads(subprocess.check_output(command, cwd=tool.folder, env=environ))
        self.summary = tool.report()
        self.serve = tool.popen("serve")
        self._url = self.serve.stdout.readline().strip()

    def ask(self, promql):
        """As a dashboard asks, over the whole job."""
        job = self.summary["job"]
        span = {"start": seconds_of(job["start"]), "end": seconds_of(job["end"]), "step": 0.05}
        query = promql.replace("$job", f'jobid="{job["id"]}"')
        with requests.Session() as web:
            web.trust_env = False
            answer = web.get(f"{self._url}/api/v1/query_range", params={"query": query, **span}).json()
        return [(each["metric"], [float(v) for _, v in each["values"]]) for each in answer["data"]["result"]]

    def values_by(self, label, promql):
        return {labels[label]: set(values) for labels, values in self.ask(promql)}


@pytest.fixture(scope="module")
def recorded(program_folder):
    with open_folder() as folder:
        tool = Tool(program_folder, folder)
        try:
            recorded = Recorded(tool)
            with recorded.serve:
                yield recorded
                recorded.serve.terminate()
        finally:
            tool.kill_processes()


@pytest.mark.root
@pytest.mark.xdist_group("omnistat-interface")
class TestInAJob:
    def test_figures_are_posted_with_omnistats_answers(self, recorded):
        assert recorded.answers[:2] == [[200, {"status": "ok"}]] * 2
        assert [(status, list(body)) for status, body in recorded.answers[2:]] == [(400, ["error"])] * 7
        merits = [
            (each["name"], each["count"], each["last"]) for each in recorded.summary["figures_of_merit"]
        ]
        assert merits == [("gflops", 1, 511.25), ("text", 1, -2)]

    def test_both_kinds_of_annotation_are_phases_and_series(self, recorded):
        filed, marked = recorded.summary["phases"]
        assert (filed["name"], marked["name"]) == ("by file", "by mark")
        assert [seconds_of(filed[edge]) for edge in ("start", "end")] == pytest.approx(
            recorded.times, abs=0.4
        )
        assert recorded.values_by("marker", "rmsjob_annotations{$job}") == {
            "by file": {int(recorded.times[0]), 0},
            "by mark": {int(seconds_of(marked["start"])), 0},
        }

    def test_the_joins_give_the_jobs_figures(self, recorded):
        use, job = "rocm_utilization_percentage", "max by (instance) (rmsjob_info{$job})"
        assert recorded.values_by("card", f"{use} * on (instance) group_left() ({job})") == {
            "0": {30},
            "1": {70},
        }
        across_steps = f"{use} * on (instance) group_left() rmsjob_info{{$job}}"
        assert recorded.values_by("card", across_steps) == {"0": {30}, "1": {70}}
        step = 'rmsjob_info{$job,jobstep!="-1"}'
        by_step = f"avg by (jobstep) ({use} * on (instance) group_left(jobid, jobstep) {step})"
        assert recorded.values_by("jobstep", by_step) == {"4": {50}}
        marked = "count by (jobid, marker) (rmsjob_annotations{$job} > 0)"
        by_marker = f"max by (marker) ({use} * on (jobid) group_left(marker) {marked})"
        assert recorded.values_by("marker", by_marker) == {"by file": {70}, "by mark": {70}}
        assert recorded.values_by("name", f"omnistat_fom * on (instance) group_left() ({job})") == {
            "gflops": {511.25},
            "text": {-2},
        }

    def test_the_info_series_have_omnistats_labels(self, recorded):
        ((labels, _),) = recorded.ask("omnistat_info")
        assert labels.items() >= {"mode": "user", "schema": "1.0", "interval_secs": "0.1"}.items()
        assert labels["version"] and float(labels["push_interval_secs"]) > 0
        labels, _ = recorded.ask('rmsjob_info{jobstep="-1"}')[0]
        assert labels.keys() >= {"instance", "jobid", "user", "nodes", "batchflag", "type"}

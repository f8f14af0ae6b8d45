"""Job scripts that were written for Omnistat, run as they are typed."""

import json
import os
import pwd
import shutil
import socket
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import requests
from support.cluster import SYSTEM_PATH
from support.flux import Flux
from support.gpus import Gpu, constant, simulate_amd
from support.pbs import PbsJob
from support.pdfs import after_the_verdict
from support.tool import CHECKOUT

from omnistat_lite.compat.monitor import listen_address

SITE_FILE = """
[omnistat.collectors]
enable_rocm_smi = True
enable_amd_smi = False
[omnistat.usermode]
victoria_binary = /elsewhere/victoria-metrics-prod
victoria_datadir = {folder}/scratch/%(SLURM_JOB_ID)s
ssh_key = ~/.ssh/id_rsa
"""


@pytest.mark.root
def test_the_documented_sequence_on_two_nodes_and_the_query_afterwards(slurm, tool):
    loads = {"node1": [Gpu(utilization=constant(93))], "node2": [Gpu(utilization=constant(7))]}
    site = {
        "OMNISTAT_CONFIG": tool.configure(SITE_FILE.format(folder=tool.folder)),
        "OMNISTAT_DIR": str(tool.program.parent),
    }
    job = slurm.run(
        """
        set -e
        export PYTHONHOME=/nowhere PYTHONPATH=/nowhere
        ${OMNISTAT_DIR}/omnistat-usermode --start --interval 0.5
        srun sleep 3
        ${OMNISTAT_DIR}/omnistat-usermode --stopexporters
        ${OMNISTAT_DIR}/omnistat-query --job ${SLURM_JOB_ID} --interval 0.5 --pdf job.pdf --export csv
        ${OMNISTAT_DIR}/omnistat-usermode --stopserver
        """,
        "-N2 --gpus-per-node=1",
        simulate_amd(tool.folder / "rocm", [], by_host=loads) | site,
    )
    assert not tool.processes()
    output = slurm.output(job)
    # The two nodes share one loopback, so they cannot both have Omnistat's port.
    warnings = [line for line in output.splitlines() if "warning" in line and "port 8001" not in line]
    assert [len(warnings), output.count("ssh_key"), output.count("victoria_binary")] == [2, 1, 1], output
    assert all(node in after_the_verdict(tool.folder / "job.pdf") for node in loads)
    table = pd.read_csv(tool.folder / "csv/omnistat-rocm.gpu.csv", header=[0, 1, 2], index_col=0)
    assert table["rocm_utilization_percentage"].mean().to_dict() == {("node1", "0"): 93, ("node2", "0"): 7}
    assert len(table) >= 6

    later = f"""set -e
        omnistat-usermode --startserver
        omnistat-query --job {job} --step 1 --export step
        omnistat-usermode --stopserver"""
    done = slurm.login("bash", "-c", later, env=site | {"HOME": str(tool.folder)})
    assert done.returncode == 0, done.stderr
    assert "step 1 (sleep) alone" in done.stdout
    assert (tool.folder / "step/omnistat-rocm.gpu.csv").exists()
    assert not tool.processes()


@pytest.mark.root
def test_a_figure_of_merit_goes_to_omnistats_port_with_no_configuration(tool):
    (tool.folder / "job.sh").write_text(
        """set -e
        ip link set lo up
        omnistat-usermode --start --localjob 7
        curl -fsS -X POST localhost:8001/fom -H 'Content-Type: application/json' -d '{"name": "rate", "value": 4.5}'
        omnistat-usermode --stop
        """
    )
    tool.shell("unshare --net bash job.sh")
    assert "4.5" in tool("query", "--data", "data_prom", "last_over_time(omnistat_fom[$span])").stdout


SEQUENCE = """
set -e
omnistat-usermode --start --interval 0.5
{application}
omnistat-usermode --stopexporters
omnistat-query --job {job} --export
omnistat-usermode --stopserver
"""


def exported_nodes(tool):
    table = pd.read_csv(tool.folder / "omnistat-host.csv", header=[0, 1], index_col=0)
    return list(table["omnistat_host_mem_total_bytes"])


@pytest.mark.parametrize(
    "real", [pytest.param(False, marks=pytest.mark.full), pytest.param(True, marks=pytest.mark.flux)]
)
def test_the_sequence_and_the_step_file_under_flux(tool, real):
    flux = Flux(tool, real)
    application = "flux run -N1 sh -c 'echo $FLUX_JOB_ID >step; omnistat-rms-env step.json; sleep 1'"
    job = flux.batch(SEQUENCE.format(application=application, job="$(flux getattr jobid)"))
    assert exported_nodes(tool) == ["node1", "node2", "node3"]
    record = json.loads(flux.read("step.json"))
    ids = [text.replace("ƒ", "f") for text in (job, flux.read("step"))]
    assert [record[f"RMS_{key}"] for key in ("TYPE", "JOB_ID", "STEP_ID")] == ["flux", *ids]
    assert record["RMS_JOB_NUM_NODES"] == "3"


@pytest.mark.full
@pytest.mark.root
def test_slurm_path_finds_the_commands_that_path_lacks(slurm, tool):
    script = f"PATH={tool.program.parent}\n" + SEQUENCE.format(
        application="/bin/sleep 1", job="$SLURM_JOB_ID"
    )
    slurm.run(script, "-N2", {"SLURM_PATH": os.path.dirname(shutil.which("srun", path=SYSTEM_PATH))})
    assert exported_nodes(tool) == ["node1", "node2"]


@pytest.mark.full
@pytest.mark.root
def test_the_sequence_and_the_job_file_under_pbs(tool):
    script = SEQUENCE.format(application="omnistat-rms-env job.json; sleep 1", job="${PBS_JOBID%%.*}")
    PbsJob(tool, ["n1.example", "n1.example", "n2.example"]).run(script)
    assert exported_nodes(tool) == ["n1", "n2"]
    record = json.loads((tool.folder / "job.json").read_text())
    assert [record[f"RMS_{key}"] for key in ("TYPE", "JOB_ID", "JOB_NUM_NODES")] == ["pbs", "41", 2]


@pytest.mark.full
def test_a_local_job_started_in_halves_has_its_markers_wherever_the_script_goes(tool):
    user = f"olt-{os.urandom(4).hex()}"  # names the annotation file, which must not be a real user's
    done = tool.shell(
        """
        set -e
        omnistat-usermode --startserver
        timeout 60 omnistat-usermode --startexp --local 'my run' --int 0.1 --push 1
        omnistat-annotate --mode start --text 'warm up'
        cp /tmp/omnistat_${USER}_annotate.json annotation.json
        omnistat-annotate --mode start --text solve
        date +%s.%N >began; sleep 1; date +%s.%N >ended
        omnistat-annotate --mode stop
        mkdir elsewhere; cd elsewhere
        omnistat-usermode --stopexporters --localjob 'my run'
        echo before >report.txt
        omnistat-query --job 'my run' --marker solve --output report.txt --export
        omnistat-usermode --stopserver
        """,
        env={"USER": user},
    )
    assert not tool.processes()
    assert (done.stdout, done.stderr.count("--pushinterval has no effect")) == ("", 1)
    assert json.loads((tool.folder / "annotation.json").read_text())["annotation"] == "warm up"
    assert not Path(f"/tmp/omnistat_{user}_annotate.json").exists()
    report = (tool.folder / "elsewhere/report.txt").read_text()
    assert report.startswith("before\n")
    assert "the phase solve alone" in report

    summary = tool.report("--data", "data_prom")
    assert [summary["job"][key] for key in ("id", "state", "interval_seconds")] == ["my run", "finished", 0.1]
    assert [phase["name"] for phase in summary["phases"]] == ["warm up", "solve"]
    start, end = (pd.Timestamp(summary["phases"][1][edge]).timestamp() for edge in ("start", "end"))
    assert (
        start
        <= float((tool.folder / "began").read_text())
        < float((tool.folder / "ended").read_text())
        <= end
    )
    rows = pd.read_csv(tool.folder / "elsewhere/omnistat-host.csv", header=[0, 1], index_col=0).index
    assert len(rows) >= 5
    assert start <= pd.Timestamp(rows[0]).timestamp() < pd.Timestamp(rows[-1]).timestamp() <= end


def test_of_two_local_jobs_of_one_name_a_script_stops_its_own(tool):
    (tool.folder / "inner.sh").write_text(
        """
        mkdir inner; cd inner; omnistat-usermode --start --localjob $NAME; cd ..
        touch started; until [ -e go ]; do sleep 0.05; done
        omnistat-usermode --stop --localjob $NAME 2>inner.said
        """
    )
    tool.shell(
        """
        mkdir outer; cd outer; omnistat-usermode --start --localjob $NAME; cd ..
        bash inner.sh & until [ -e started ]; do sleep 0.05; done
        timeout 60 omnistat-usermode --stop --localjob $NAME 2>outer.said
        touch go; wait
        """,
        {"NAME": os.urandom(4).hex()},
    )
    for script in ("outer", "inner"):
        assert f"{script}/data_prom" in (tool.folder / f"{script}.said").read_text()


@pytest.mark.full
def test_the_annotation_file_does_not_give_the_job_a_second_phase(tool):
    user = pwd.getpwuid(os.getuid()).pw_name
    if os.path.lexists(f"/tmp/omnistat_{user}_annotate.json"):
        pytest.fail("an annotation of this user's is in force, and the test would end it")
    tool.shell(
        """
        omnistat-usermode --start --localjob once --interval 0.1
        omnistat-annotate --mode start --text solve; sleep 1; omnistat-annotate --mode stop
        omnistat-usermode --stop
        """
    )
    assert [phase["name"] for phase in tool.report("--data", "data_prom")["phases"]] == ["solve"]


@pytest.mark.full
def test_a_query_finds_the_folder_that_only_startserver_was_told_of(tool):
    done = tool.shell(
        """
        set -e
        OMNISTAT_VICSERVER_DATADIR=kept omnistat-usermode --start --localjob 7 --interval 0.001 --config none
        omnistat-usermode --stop
        OMNISTAT_LOG_LEVEL=error OMNISTAT_VICTORIA_DATADIR=kept omnistat-usermode --startserver 2>&1
        omnistat-query --job 7 | head -1
        omnistat-query --job 7 --marker absent || echo $?
        omnistat-usermode --stopserver
        omnistat-query --job 7 || echo $?
        """
    )
    title, *statuses = done.stdout.splitlines()
    assert "7" in title
    assert statuses == ["1", "1"]
    for words in ("every 0.01 s", "without this file", "with omnistat-annotate", "OMNISTAT_VICTORIA_DATADIR"):
        assert words in done.stderr


@pytest.mark.parametrize(
    ("command", "status", "said"),
    [
        ("usermode", 1, "usage:"),
        ("usermode --start --interval nan", 2, "write a number"),
        ("usermode --stop --configfile none", 0, "nothing to stop"),
        ("query --job 5", 1, "data_prom holds no job"),
        ("query --job 5 --output absent", 0, "only to a file that exists"),
        ("query --job 5 --export workload.py", 1, "not a folder"),
        ("annotate --mode start", 2, "needs --text"),
        ("rms-env job.json", 1, "--localjob"),
        ("rms-env --localjob 5 absent/job.json", 0, "cannot write absent/job.json"),
        ("monitor --configfile none", 1, "none"),
    ],
)
def test_exit_codes(tool, command, status, said):
    done = tool.shell(f"omnistat-{command}", status=status)
    assert said in done.stdout + done.stderr


def test_a_clones_scripts_use_its_installation_and_spare_the_job_without_one(tool):
    shutil.copytree(CHECKOUT / "scripts", tool.folder / "clone/scripts")
    shutil.copy(CHECKOUT / "pyproject.toml", tool.folder / "clone")
    script = "set -e; clone/scripts/omnistat-rms-env --localjob 5 job.json"
    assert "quickstart" in tool.shell(f"{script}; clone/scripts/omnistat-usermode --start").stderr
    (tool.folder / "clone/.venv-quickstart").symlink_to(tool.program.parents[1])
    assert tool.shell(script).stderr == ""
    assert json.loads((tool.folder / "job.json").read_text())["RMS_JOB_ID"] == "5"


def test_the_job_file_has_omnistats_keys_and_types_and_follows_no_link(tool):
    job = {"ID": "17", "USER": "ada", "PARTITION": "gpu", "NUM_NODES": "2", "NAME": 'a "b"'}
    environ = {f"SLURM_JOB_{key}": value for key, value in job.items()} | {"SLURM_STEP_ID": "3"}
    (tool.folder / "link").symlink_to("step")
    done = tool.shell(
        """
        umask 077
        omnistat-rms-env step
        omnistat-rms-env --nostep job
        SLURM_STEP_ID=4294967290 SLURM_PTY_PORT=1 omnistat-rms-env shell
        omnistat-rms-env --localjob mine link
        """,
        env=environ,
    )
    written = {name: json.loads((tool.folder / name).read_text()) for name in ("step", "job", "shell")}
    shared = {f"RMS_JOB_{key}": value for key, value in job.items()} | {"RMS_TYPE": "slurm"}
    assert written == {
        "step": shared | {"RMS_JOB_BATCHMODE": 1, "RMS_STEP_ID": 3},
        "job": shared | {"RMS_JOB_BATCHMODE": 1, "RMS_STEP_ID": -1},
        "shell": shared | {"RMS_JOB_BATCHMODE": 0, "RMS_STEP_ID": -1},
    }
    assert (tool.folder / "job").stat().st_mode & 0o777 == 0o644
    assert "link is not a plain file" in done.stderr


class FromAddress(requests.adapters.HTTPAdapter):
    def init_poolmanager(self, *arguments, **options):
        super().init_poolmanager(*arguments, source_address=("127.0.0.9", 0), **options)


def test_the_monitor_serves_the_job_files_tags_to_127_0_0_1_alone(tool):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = tool.configure(
        f"[omnistat.collectors]\nport = {port}\n[omnistat.collectors.rms]\njob_detection_file = job.json\n"
    )
    tool.shell("omnistat-rms-env --localjob mine job.json")
    command = [tool.program.with_name("omnistat-monitor"), "--configfile", config]
    monitor = subprocess.Popen(command, cwd=tool.folder, env=tool.environ, stdout=subprocess.PIPE, text=True)
    with monitor, requests.Session() as session:
        try:
            url = monitor.stdout.readline().strip()
            assert url == f"http://127.0.0.1:{port}/metrics"
            session.trust_env = False
            assert 'jobid="mine"' in session.get(url, timeout=30).text
            session.mount("http://", FromAddress())
            assert session.get(url, timeout=30).status_code == 403
        finally:
            monitor.terminate()
    assert monitor.returncode == 0


def test_the_monitor_listens_beyond_loopback_only_for_a_caller_out_there():
    assert {listen_address(text) for text in ("127.0.0.1", "127.0.0.0/8,::1")} == {"127.0.0.1"}
    assert {listen_address(text) for text in ("127.0.0.1,0.0.0.0", "10.1.0.0/16")} == {"0.0.0.0"}

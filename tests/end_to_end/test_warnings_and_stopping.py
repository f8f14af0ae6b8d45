"""Warnings, hooks and stopping, on real jobs."""

import http.server
import json
import os
import re
import signal
import subprocess
import threading
import time

import pytest
from support.gpus import square
from support.manual import block
from support.nvidia import Gpu, simulate_nvidia
from support.profiles import OPEN_MPI, build
from support.tool import SUPPORT
from support.trickle import trickling_port
from support.waiting import wait_for

WAIT = 15
FLAGS = f"--interval 0.2 --warn-after {WAIT}s"
STAMP = "sh -c 'date +%s.%N >>times; cat >>events'"
WORK_THEN_HANG = """
import pathlib, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: (pathlib.Path("told").touch(), sys.exit(1)))
end = time.monotonic() + 5
while time.monotonic() < end: pass
pathlib.Path("hung").touch()
time.sleep({seconds})
"""
FORMS = {
    "run": 'omnistat-lite run {flags} --on-finding "{hook}" -- {command}; echo "status $?"',
    "start": 'omnistat-lite start {flags} --on-finding "{hook}"\n{command}\nomnistat-lite stop; echo "status $?"',
}


def script(form, command):
    flags = f"{FLAGS} --stop-on stall"
    return (
        "sleep 200 &\n"
        + FORMS[form].format(flags=flags, hook=STAMP, command=command)
        + "\nkill $! && echo spared"
    )


def assert_warned_and_ended(tool, output, hung_at):
    events = [json.loads(line) for line in (tool.folder / "events").read_text().splitlines()]
    assert [(each["event"], each["rule"]) for each in events][:2] == [
        ("began", "stall"),
        ("stopping", "stall"),
    ]
    assert WAIT - 2 <= float((tool.folder / "times").read_text().split()[0]) - hung_at <= 1.5 * WAIT
    assert len(re.findall(r"omnistat-lite, [^\n]*, stall: ", output)) == 1
    assert "the job is being ended" in output
    assert "status 75\nspared" in output
    summary = tool.report()
    assert summary["job"]["ending"] == "stalled"
    assert "omnistat-lite ended the job" in summary["findings"][0]["message"]
    return events[0]["message"]


@pytest.mark.root
@pytest.mark.parametrize("form", ["run", pytest.param("start", marks=pytest.mark.full)])
def test_an_mpi_deadlock_is_warned_of_and_ended(slurm, tool, form):
    source = SUPPORT / "ranks.c"
    subprocess.run(["mpicc.mpich", "-O1", source, "-o", tool.folder / "ranks"], check=True)
    job = slurm.run(
        script(form, "mpirun.mpich -launcher fork -rmk user -n 2 ./ranks deadlock 140"), "-N2 -c2"
    )
    message = assert_warned_and_ended(tool, slurm.output(job), (tool.folder / "hung").stat().st_mtime)
    assert "ranks 0 and 1 in MPI" in message
    assert "ranks 0 and 1 in MPI" in (tool.job_folder / "stacks.txt").read_text()


@pytest.mark.alone
@pytest.mark.root
def test_a_rank_that_naps_in_mpi_finalize_does_not_keep_a_deadlock_alive(slurm, tool):
    build(tool, "mpicc.openmpi", "-O1", SUPPORT / "ranks.c", name="ranks")
    job = slurm.run(script("run", f"{OPEN_MPI} -n 2 ./ranks finalize 140"), "-N1 -c2")
    assert "status 75\nspared" in slurm.output(job)


@pytest.mark.full
@pytest.mark.root
@pytest.mark.parametrize("form", ["run", "start"])
def test_a_gpu_hang_on_two_nodes_is_warned_of_and_each_task_gets_term(slurm, tool, form):
    began, working = time.time(), 15

    def until_the_hang(before, after):
        return square(after, before, 1000, working / 1000, began)

    loads = {"utilization": (90, 100), "power": (600, 110), "memory_busy": (40, 0), "bandwidth": (20, 0)}
    loads |= dict.fromkeys(("tensor", "fp64", "fp32", "fp16"), (10, 0))
    loads |= {"nvlink_rx": (5e4, 0), "nvlink_tx": (2e4, 0), "decoder": (0, 0), "encoder": (0, 0)}
    gpus = [Gpu(**{key: until_the_hang(*pair) for key, pair in loads.items()}) for _ in range(4)]
    (tool.folder / "hang.py").write_text(
        WORK_THEN_HANG.format(seconds=140).replace('"told"', 'f"told{time.time()}"')
    )
    environ = simulate_nvidia(tool.folder / "driver", gpus)
    job = slurm.run(script(form, "srun python3 hang.py"), "-N2 --gres=gpu:1", environ)
    message = assert_warned_and_ended(tool, slurm.output(job), began + working)
    assert "ranks 0 and 1 in <module> (hang.py:7)" in message
    assert len(list(tool.folder.glob("told*"))) == 2


@pytest.mark.full
def test_without_stop_on_a_job_is_only_warned_and_a_failing_hook_costs_it_nothing(tool):
    (tool.folder / "hang.py").write_text(WORK_THEN_HANG.format(seconds=17))
    phase = "omnistat-lite annotate '$(touch run) x'; omnistat-lite fom loss 2; exec python3 hang.py"
    flags = ("--interval", 0.2, "--warn-after", "5s", "--on-finding", "false s3cret", "--no-report")
    run = tool.popen("run", *flags, "sh", "-c", phase)
    wait_for(
        lambda: list(tool.data.glob("*/findings.json")) and "Finding, stall" in tool("top").stdout,
        "top",
        40,
        1,
    )
    screen = " ".join(tool("top").stdout.split())
    errors = " ".join(run.communicate(timeout=60)[1].split())
    assert (run.returncode, errors.count("stall:"), errors.count("its exit code was 1")) == (0, 1, 1)
    assert "<module> (hang.py:7)" in errors
    assert re.search(
        r"Open phase: \$\(touch run\) x Hottest: <module> \(hang.py:\d\), .* loss: 2 \(\d+ s ago\)", screen
    )
    assert not (tool.folder / "run").exists()
    assert "s3cret" not in (tool.job_folder / "job.json").read_text()


@pytest.mark.full
def test_a_program_that_ignores_term_is_killed_after_the_grace(tool):
    program = WORK_THEN_HANG.format(seconds=140).replace(", sys.exit(1)", "")
    done = tool(
        "run",
        "--interval",
        0.2,
        "--warn-after",
        "5s",
        "--stop-on",
        "stall",
        "sh",
        "-c",
        'python3 -c "$0"; true',
        program,
        status=75,
    )
    assert 30 <= time.time() - (tool.folder / "told").stat().st_mtime < 60
    assert "omnistat-lite ended the job" in " ".join(done.stderr.split())


def test_a_site_cannot_have_jobs_stopped_and_a_wait_needs_its_unit(tool):
    config = tool.configure("[omnistat.usermode]\nwarn_after = 20m\nstop_on = stall")
    assert "stop_on" in tool("run", "--no-report", "--config", config, "true").stderr
    assert json.loads((tool.job_folder / "job.json").read_text())["settings"]["warn_after"] == 1200
    assert "such as 90s, 10m or 1h" in tool("run", "--warn-after", "10", "true", status=2).stderr


def test_the_manuals_recipes_pass_the_text_on_as_text(tmp_path):
    posts, text = [], 'a stall in "$(touch run)" `x`'

    class Chat(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    for name in ("mail", "scontrol"):
        (tmp_path / name).write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >{name}.out; cat >>{name}.out\n')
        (tmp_path / name).chmod(0o755)
    recipes = [block("warnings", words) for words in ("mail -s", "curl", "scontrol notify")]
    with http.server.HTTPServer(("127.0.0.1", 0), Chat) as chat:
        threading.Thread(target=chat.handle_request, daemon=True).start()
        environ = {"PATH": f"{tmp_path}:/usr/bin:/bin", "USER": "ada", "SLURM_JOB_ID": "7"}
        environ["WEBHOOK"] = f"http://127.0.0.1:{chat.server_port}/"
        for recipe in recipes:
            given = json.dumps({"event": "began", "rule": "stall", "text": text}).encode()
            subprocess.run(
                ["sh", "-c", recipe], input=given, env=environ, cwd=tmp_path, check=True, timeout=20
            )
    assert posts == [{"text": text}]
    assert (tmp_path / "mail.out").read_text().endswith(f"ada\n{text}\n")
    assert (tmp_path / "scontrol.out").read_text().startswith("notify\n7\n")
    assert not (tmp_path / "run").exists()


def run_life(tool, mode, port):
    """Under --stop-on, it works for 4 s, and is told that it is over long after it would have been ended."""
    flags = ("--no-report", "--interval", 0.25, "--warn-after", "5s", "--stop-on", "stall")
    run = tool.popen("run", *flags, "python3", SUPPORT / "lives.py", mode, port)
    wait_for((tool.folder / "log").exists, "the program", 60)
    time.sleep(4)
    (tool.folder / "rest").touch()
    return run


@pytest.mark.full
@pytest.mark.parametrize(
    "mode", ["forked-worker", "slow-download", "brief-children", "stopped", "joined-writer", "awaited-child"]
)
def test_a_job_that_lives_faintly_is_neither_ended_nor_called_stalled(tool, mode):
    with trickling_port() as port:
        run = run_life(tool, mode, port)
        time.sleep(25)
        (tool.folder / "over").touch()
        if mode == "stopped":
            os.kill(tool.pid_of("python3"), signal.SIGCONT)
        errors = run.communicate(timeout=60)[1]
    assert (run.returncode, "stall" in errors) == (0, False)
    assert "stall" not in [each["rule"] for each in tool.report()["findings"]]


@pytest.mark.full
@pytest.mark.parametrize("mode", ["heartbeat-in-log", "heartbeat-by-tcp"])
def test_a_heartbeat_does_not_keep_a_dead_job_alive(tool, mode):
    with trickling_port() as port:
        assert run_life(tool, mode, port).wait(120) == 75


@pytest.mark.full
@pytest.mark.parametrize("mode", ["turns", "thread"])
def test_ranks_that_spin_beside_work_are_not_ended(tool, mode):
    subprocess.run(
        ["mpicc.openmpi", "-O1", SUPPORT / "waiting_ranks.c", "-o", tool.folder / "app"], check=True
    )
    flags = ("--no-report", "--interval", 0.25, "--warn-after", "5s", "--stop-on", "stall")
    launch = ("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", 3)
    assert "stall" not in tool("run", *flags, *launch, "./app", mode, 27).stderr
    assert "stall" not in [each["rule"] for each in tool.report()["findings"]]


@pytest.mark.full
def test_ranks_that_only_communicate_are_not_ended_for_sharing_a_core(tool):
    subprocess.run(["mpicc.mpich", "-O1", SUPPORT / "ranks.c", "-o", tool.folder / "ranks"], check=True)
    flags = ("--no-report", "--interval", 0.25, "--warn-after", "5s", "--stop-on", "stall")
    launch = ("taskset", "-c", min(os.sched_getaffinity(0)), "mpirun.mpich", "-launcher", "fork", "-n", 2)
    assert "--stop-on" not in tool("run", *flags, *launch, "./ranks", "chatty", 25).stderr

"""What we write into a job's output and its folder, and what a signal costs it."""

import json
import os
import pty
import signal
import subprocess

import pytest
from support.waiting import wait_for

full = pytest.mark.full
BAR = r"printf '\r 30%%|###' >&2"


def output_of(tool, script, kind):
    """The script's standard error, with the line ends that it wrote."""
    command, options = ["bash", "-c", script], {"cwd": tool.folder, "env": tool.environ, "timeout": 120}
    if kind == "pipe":
        return subprocess.run(command, stderr=subprocess.PIPE, **options).stderr.decode()
    if kind == "file":
        with (tool.folder / "log").open("wb") as log:
            subprocess.run(command, stderr=log, **options)
        return (tool.folder / "log").read_bytes().decode()
    screen, terminal = pty.openpty()
    subprocess.run(command, stderr=terminal, **options)
    text = os.read(screen, 1 << 16).decode().replace("\r\n", "\n")
    os.close(screen)
    os.close(terminal)
    return text


@pytest.mark.parametrize("kind", ["file", "pipe", pytest.param("terminal", marks=full)])
def test_start_and_stop_speak_on_lines_of_their_own(tool, kind):
    lines = output_of(tool, f"{BAR}; omnistat-lite start; {BAR}; omnistat-lite stop", kind).split("\n")
    assert [line[:18] for line in lines] == [
        "\r 30%|###",
        "omnistat-lite: col",
        "\r 30%|###",
        "omnistat-lite: sto",
        "",
    ]


def test_a_file_whose_line_is_fresh_gets_no_blank_one(tool):
    assert "\n\n" not in "\n" + output_of(tool, "omnistat-lite start; echo >&2 a; omnistat-lite stop", "file")


@full
@pytest.mark.parametrize("kind", ["file", "pipe", "terminal"])
def test_a_live_warning_and_the_report_begin_lines_of_their_own(tool, kind):
    idle_job = "PATH=${PATH%%:*}:${PATH##*:} SLURM_JOB_ID=$$ SLURM_CPUS_ON_NODE=1"  # which has no srun
    (tool.folder / "app").write_text(f"{BAR}; read -r _ <warned; {BAR}")
    os.mkfifo(tool.folder / "warned")
    flags = """--interval 0.2 --warn-after 5s --on-finding "/bin/sh -c 'echo 1<>warned'" """
    text = output_of(tool, f"TERM=dumb {idle_job} omnistat-lite run {flags} /bin/sh app", kind)
    assert (text.count("###"), text.count("###\n")) == (2, 2), text
    assert "###\nomnistat-lite, " in text
    assert "\nJob " in text


SURVIVOR = """
import pathlib, signal, sys, time
signal.signal(int(sys.argv[1]), lambda *_: print("checkpoint", flush=True))
print("ready", flush=True)
while not pathlib.Path("go").exists(): time.sleep(0.1)
"""


@full
@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGTERM])
def test_a_signal_that_is_survived_costs_nothing(tool, number):
    with tool.popen("run", "python3", "-c", SURVIVOR, int(number)) as run:
        assert run.stdout.readline() == "ready\n"
        run.send_signal(number)
        assert run.stdout.readline() == "checkpoint\n"
        if number == signal.SIGTERM:
            wait_for(lambda: "survived" in (tool.job_folder / "job.log").read_text(), "the grace to pass", 90)
            wait_for(lambda: tool.processes("victoria-metric"), "the server to be back")
        (tool.folder / "go").touch()
        said = run.communicate(timeout=150)[1]
    job = tool.report()["job"]
    assert (run.returncode, job["state"], job["ending"]) == (0, "finished", "completed")
    assert "This job finished" in said
    assert "told to end" not in said
    assert (tool.job_folder / "report.pdf").exists()


def files_with(folder, secret):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path for path in files if secret.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "command",
    [
        ["TOKEN=ab/s3cret", "true"],
        pytest.param(["true --token s3cret"], marks=full),
        pytest.param(["https://me@example.org/s3cret"], marks=full),
        pytest.param(["s3cret"], marks=full),
        pytest.param(["env", "TOKEN=s3cret", "no-such s3cret"], marks=full),
    ],
)
def test_a_word_that_is_no_program_is_not_stored(tool, command):
    tool("run", "--no-report", "--on-finding", "TOKEN=s3cret ./tell.sh", "--", *command, status=127)
    assert not files_with(tool.data, "s3cret")
    program = json.loads((tool.job_folder / "job.json").read_text())["program"]
    assert program == ("env" if command[0] == "env" else None)


@full
@pytest.mark.root
def test_the_report_gives_way_to_a_time_limit_that_is_near(slurm, tool):
    script = "sleep 42; omnistat-lite run -- true; echo went on"
    output = slurm.output(slurm.run(script, "-t 1"))
    assert "the job is close to its time limit" in output
    assert output.endswith("went on\n")
    assert not (tool.job_folder / "report.pdf").exists()


@full
def test_stacks_are_sampled_again_after_a_term_that_the_whole_job_survived(tool):
    (tool.folder / "app.py").write_text(
        "import os, time\ndef late():\n    while not os.path.exists('over'): time.sleep(0.1)\n"
        "print(flush=True)\ntime.sleep(20)\nlate()\n"
    )
    run = tool.popen("run", "--no-report", "python3", "app.py")
    run.stdout.readline()
    os.kill(tool.pid_of("omnistat-node"), signal.SIGTERM)
    wait_for(lambda: ";late (" in tool("export", "--stacks", status=None).stdout, "later stacks", 120, 5)
    (tool.folder / "over").touch()
    assert run.wait(60) == 0

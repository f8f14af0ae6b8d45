"""`--stop-on` either works, or is refused before the command runs."""

import re

import pytest

full = pytest.mark.full
FLAGS = "--interval 0.2 --warn-after 6s --stop-on stall"
HANG = """
import os, pathlib, signal, sys, time
rank = os.environ["SLURM_PROCID"]
signal.signal(signal.SIGTERM, lambda *_: (pathlib.Path("told" + rank).touch(), sys.exit(1)))
end = time.monotonic() + float(sys.argv[1 + int(rank)])
while time.monotonic() < end: pass
if rank not in os.environ.get("LEAVING", ""): time.sleep(140)
"""
REFUSED = "omnistat-lite run --stop-on stall -- /bin/touch ran"
IN_A_CONTAINER = "export PATH=${PATH%%:*}:${PATH##*:} SLURM_JOB_ID=$$"  # which has no srun


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("omnistat-lite run --warn-after never --stop-on stall -- touch ran", "is never"),
        ("omnistat-lite start --warn-after never --stop-on stall && touch ran", "is never"),
        (f"ulimit -v 900000; {REFUSED}", "ulimit -v"),
        (f"{IN_A_CONTAINER}; omnistat-lite start; {REFUSED}; exit", "begun without it"),
        pytest.param(
            f"{IN_A_CONTAINER}; omnistat-lite start --warn-after 1m --stop-on stall; {REFUSED}; exit",
            "another --warn-after",
            marks=full,
        ),
        pytest.param(
            f"{IN_A_CONTAINER}; SLURM_JOB_NUM_NODES=2 {REFUSED}",
            "cannot be reached",
            marks=full,
        ),
    ],
)
def test_it_is_refused_where_it_cannot_work(tool, script, cause):
    said = tool.shell(script, status=2).stderr
    assert re.search(f"--stop-on cannot work here, since .*{cause}.*, or leave --stop-on out", said), said
    assert not (tool.folder / "ran").exists()
    tool.await_no_processes()


def test_an_unreadable_wait_leaves_it_unarmed_and_the_command_runs(tool):
    config = tool.configure("[omnistat.usermode]\nwarn_after = soon")
    done = tool("run", "--no-report", "--config", config, "--stop-on", "stall", "echo", "ran")
    assert (done.stdout, "--stop-on is not armed" in done.stderr) == ("ran\n", True)


@full
@pytest.mark.root
def test_it_is_refused_in_a_step_whose_nodes_share_no_folder(slurm, tool):
    task = "omnistat-lite run --data $SLURMD_NODENAME --stop-on stall -- touch ran; echo status $?"
    output = slurm.output(slurm.run(f"srun sh -c '{task}'"))
    assert (output.count("all the nodes share"), output.count("status 2")) == (2, 2), output
    assert not (tool.folder / "ran").exists()


@full
@pytest.mark.root
@pytest.mark.parametrize(("work", "leaving"), [("4 4 4 4", ""), ("4 4 4 25", ""), ("4 4 6 6", "01")])
def test_in_a_step_on_two_nodes_one_judges_all_and_each_ends_its_own(slurm, tool, work, leaving):
    (tool.folder / "hang.py").write_text(HANG)
    task = f"omnistat-lite run {FLAGS} -- python3 hang.py {work}; echo status $?"
    output = slurm.output(slurm.run(f"srun sh -c '{task}'", "-N2 --ntasks-per-node=2", {"LEAVING": leaving}))
    ended = [rank for rank in "0123" if rank not in leaving]
    assert sorted(path.name for path in tool.folder.glob("told*")) == [f"told{rank}" for rank in ended]
    assert (output.count("status 75"), output.count("status 0")) == (len(ended), len(leaving)), output
    assert output.count("the job is being ended") == 1
    job = tool.report()["job"]
    assert (job["ending"], job["exit_code"]) == ("stalled", 75)
    assert job["seconds"] > max(map(int, work.split())) + 12  # no node was ended while another worked


@full
@pytest.mark.root
def test_work_on_the_login_host_of_salloc_puts_the_stop_off(slurm, tool):
    (tool.folder / "hang.py").write_text(HANG)
    script = "LEAVING=0 srun python3 hang.py 4; SLURM_PROCID=0 LEAVING=0 python3 hang.py 25; touch worked"
    script += "; srun python3 hang.py 4"
    done = slurm.login("salloc", "-N1", "omnistat-lite", "run", *FLAGS.split(), "sh", "-c", script)
    assert (done.returncode, (tool.folder / "worked").exists()) == (75, True), done.stderr


@full
def test_a_command_after_the_stop_keeps_its_own_status(tool):
    (tool.folder / "hang.py").write_text(HANG)
    script = f"""
        {IN_A_CONTAINER}
        omnistat-lite start {FLAGS}
        SLURM_PROCID=0 omnistat-lite run python3 hang.py 4; echo $?
        omnistat-lite run /bin/true; echo $?
        omnistat-lite stop; echo $?"""
    assert tool.shell(script).stdout.split() == ["75", "0", "75"]

"""Without a cgroup, the CPU time of brief steps is counted, or else is called a lower bound."""

import json
import os
import signal

import pytest
from support.waiting import wait_for

pytestmark = [pytest.mark.root, pytest.mark.full]

# The wait outlasts the job's first seconds, in which new processes are looked for often anyway.
STEPS = """
sleep 11
for step in $(seq 30); do srun -n1 python3 workload.py 0.2 1 $step.json; done
"""
RUN_STEPS = """
import resource, subprocess
subprocess.run(["bash", "steps.sh"], check=True)
print(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), file=open("launchers", "w"))
"""


def test_a_series_of_brief_steps_is_counted_or_called_a_lower_bound(slurm, tool):
    (tool.folder / "steps.sh").write_text(STEPS)
    (tool.folder / "steps.py").write_text(RUN_STEPS)
    slurm.run("omnistat-lite run --no-report --interval 5 -- python3 steps.py", "-N1 -c4")
    truth = sum(json.loads(each.read_text())["cpu_seconds"] for each in tool.folder.glob("*.json"))
    truth += float((tool.folder / "launchers").read_text())
    summary = tool.report()
    share = summary["totals"]["cpu_seconds"] / truth
    assert len(summary["steps"]) >= 24  # only the first few can slip through
    assert share < 1.05
    assert share > 0.88 or "a lower bound" in tool("report").stdout


# It computes until it is told to go on, and then for one second more.
LAST_SECOND = """
import os, time
while time.process_time() < 1.5: pass
os.symlink(f"/proc/{os.getppid()}", "daemon")
while not os.path.exists("go"): pass
until = time.process_time() + 1
while time.process_time() < until: pass
print(time.process_time(), file=open("used", "w"))
"""


def test_a_step_that_ends_while_the_collector_gets_no_core_makes_a_lower_bound(slurm, tool):
    (tool.folder / "task.py").write_text(LAST_SECOND)
    script = "srun -n1 python3 task.py; until [ -e done ]; do sleep 0.2; done; sleep 3"
    job = slurm.submit(
        f"omnistat-lite run --no-report --interval 0.2 -- sh -c '{script}'", "-N1 -c4", tool.environ
    )
    wait_for((tool.folder / "daemon").exists, "the step", 120)
    os.kill(collector := tool.pid_of("omnistat-node"), signal.SIGSTOP)
    try:
        (tool.folder / "go").touch()
        wait_for(lambda: not (tool.folder / "daemon").exists(), "the step's daemon to be reaped", 120)
    finally:
        os.kill(collector, signal.SIGCONT)
        (tool.folder / "done").touch()
    slurm.wait(job)
    summary = tool.report()
    assert summary["totals"]["cpu_seconds"] < float((tool.folder / "used").read_text()) - 0.5
    assert [each["source"] for each in summary["unavailable"]] == ["step-cpu"]
    assert not {"serial-code", "low-cpu-use"} & {each["rule"] for each in summary["findings"]}
    assert "a lower bound" in tool("report").stdout

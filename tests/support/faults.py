"""Faults to deal to a job on the test cluster, and a count of what they cost, taken from the wall clock."""

import contextlib
import os
import signal
import time
from collections import Counter
from pathlib import Path

from support.record import journal_samples, seconds_of, stored_count
from support.waiting import wait_for

INTERVAL_MS = 500
PROMISE_MS = 2000
NODES = ("node1", "node2")
_OURS = ("omnistat-", "victoria-metric")
_APPLICATION = "sh -c 'touch began; until [ -e go ]; do sleep 0.2; done; echo result; touch done; exit 7'"
SCRIPTS = {
    # A script whose `run` is killed would end, and take the application with it.
    "run": f"""
        omnistat-lite run --interval {INTERVAL_MS}ms --no-report -- {_APPLICATION}
        echo "status $?"
        until [ -e done ]; do sleep 0.2; done""",
    "start": f"""
        set -e
        omnistat-lite start --interval {INTERVAL_MS}ms
        {_APPLICATION} || echo "status $?"
        [ -e leave ] || omnistat-lite stop""",
}


def now_ms():
    return int(time.time() * 1000)


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _words(pid, what):
    try:
        return Path(f"/proc/{pid}/{what}").read_text(errors="replace").split("\0")
    except OSError:
        return []


class Victim:
    """A two-node job whose application waits for `finish`."""

    def __init__(self, slurm, tool, script, options="-N2", env=None, on_submit=None):
        self.slurm, self.tool = slurm, tool
        self.job = slurm.submit(script, options, env)
        if on_submit:
            on_submit()
        wait_for((tool.folder / "began").exists, "the application", 90)
        self.began_ms = now_ms()
        self.ended_ms = None  # when the recording had its first reason to end
        self._kills = {node: [] for node in NODES}
        self._all_killed = False

    def collectors(self, node):
        found = self.tool.processes("omnistat-node")
        return [pid for pid in found if f"SLURMD_NODENAME={node}" in _words(pid, "environ")]

    def sruns(self):
        """Ours. Each has a child of the same name, which kills the step if its parent dies."""
        found = self.tool.processes("srun")
        return [pid for pid in found if "--job-name=omnistat-lite" in _words(pid, "cmdline")]

    def ours(self):
        return [pid for pid, name in self.tool.processes().items() if name.startswith(_OURS)] + self.sruns()

    def ticks(self, node):
        """When the heartbeat was sampled, without the extra sample at each collector's start and stop."""
        samples = [(name, t) for at, name, t, _ in journal_samples(self.tool.job_folder) if at == node]
        edges = [t for name, t in samples if name.startswith("omnistat_collector_st")]
        beats = Counter(t for name, t in samples if name.startswith("omnistat_info"))
        return sorted((beats - Counter(edges)).elements()), sorted(beats)

    def await_samples(self, nodes=NODES):
        since = now_ms()
        for node in nodes:
            wait_for(lambda n=node: max(self.ticks(n)[0], default=0) > since, f"{node}'s samples", 60, 0.25)

    def _kill(self, find, nodes=()):
        pids = wait_for(find, "a process to kill", 90)
        for node in nodes:
            self._kills[node].append(now_ms())
        send(pids, signal.SIGKILL)

    def kill_collector(self, node="node2"):
        self._kill(lambda: self.collectors(node), [node])

    def kill_srun(self):
        def parents():
            found = self.sruns()
            return [
                pid
                for pid in found
                if not any(f"PPid:\t{p}\n" in "".join(_words(pid, "status")) for p in found)
            ]

        self._kill(parents, NODES)

    def kill_srun_and_its_child(self):
        """The children first, so that nobody ends the step."""
        self._kill(lambda: sorted(self.sruns(), reverse=True), NODES)

    def kill_database(self):
        self._kill(lambda: self.tool.processes("victoria-metric"))

    def freeze_collector(self, node="node2", seconds=1.5):
        pids = wait_for(lambda: self.collectors(node), "a collector", 90)
        send(pids, signal.SIGSTOP)
        time.sleep(seconds)
        send(pids, signal.SIGCONT)

    def warn_steps(self):
        self.slurm.cluster.ask("scancel", "--signal=USR1", self.job)

    def _end(self):
        self.ended_ms = self.ended_ms or now_ms()

    def cancel(self):
        self._end()
        self.slurm.cluster.ask("scancel", self.job)

    def leave_without_stop(self):
        (self.tool.folder / "leave").touch()
        self.finish()

    def kill_run(self):
        self._end()
        self._kill(lambda: self.tool.processes("omnistat-run"))

    def kill_supervisor(self):
        self._end()
        self._kill(lambda: self.tool.processes("omnistat-watch"))

    def kill_all(self):
        self._end()
        self._all_killed = True
        self._kill(self.ours, NODES)

    def finish(self):
        wait_for(lambda: now_ms() >= self.began_ms + 2 * INTERVAL_MS, "a whole tick, for the audit to count")
        self._end()
        (self.tool.folder / "go").touch()

    def wait(self, state="COMPLETED"):
        """Returns the report, once the job and all our processes have ended."""
        self.slurm.wait(self.job, state)
        self.tool.await_no_processes()
        return self.tool.report()

    def audit(self, summary):
        """Counts ticks: `stored`, `in_gaps`, `last_moments` (which a kill may cost), `lost` and `doubled`."""
        count = Counter()
        beats = 0
        for node in NODES:
            regular, every = self.ticks(node)
            beats += len(every)
            count["doubled"] += len(regular) - len({t // INTERVAL_MS for t in regular})
            gaps = [
                (1000 * seconds_of(gap["start"]), 1000 * seconds_of(gap["end"]))
                for gap in summary["coverage"]["gaps"]
                if gap["node"] == node and gap["reason"]
            ]
            for slot in range(self.began_ms // INTERVAL_MS + 1, self.ended_ms // INTERVAL_MS):
                count[self._fate(slot * INTERVAL_MS, every, gaps, self._kills[node], summary)] += 1
        sampled = len({sample[:3] for sample in journal_samples(self.tool.job_folder)})
        for surplus in (summary["coverage"]["stored_samples"] - beats, stored_count(self.tool) - sampled):
            count["doubled" if surplus > 0 else "lost"] += abs(surplus)
        return count

    def _fate(self, tick, stored, gaps, kills, summary):
        before = max((t for t in stored if t < tick + INTERVAL_MS), default=0)
        if before >= tick:
            return "stored"
        after = min((t for t in stored if t > tick), default=float("inf"))
        kill = min((t for t in kills if before <= t < after), default=None)
        if kill and tick < kill - PROMISE_MS:
            return "lost"
        if any(start <= tick <= end for start, end in gaps):
            return "in_gaps"
        # With no process left to note the end, the report ends at the last sample.
        past_the_end = self._all_killed and tick > 1000 * seconds_of(summary["job"]["end"])
        return "last_moments" if past_the_end and tick >= self.ended_ms - PROMISE_MS else "lost"

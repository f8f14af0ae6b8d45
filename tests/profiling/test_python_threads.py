"""The weights that the stacks of a real Python process's threads get."""

import subprocess
import sys
import time
from types import SimpleNamespace

from omnistat_lite.journal.profile import Frame
from omnistat_lite.profiling.python_threads import PythonThreads

SLEEPER = """import sys, threading, time
(thread := threading.Thread(target=time.sleep, args=[60], daemon=True)).start()
print(thread.native_id, flush=True); sys.stdin.read()
"""


def test_a_sleeping_thread_takes_no_work_after_a_run_that_left_it_out():
    asleep, at_work = [(Frame("heartbeat", "app.py", 2),)] * 9, [(Frame("crunch", "app.py", 5),)] * 3
    with subprocess.Popen([sys.executable, "-c", SLEEPER], stdin=-1, stdout=-1) as child:
        sleeper, brief = int(child.stdout.readline()), 1
        ledger = SimpleNamespace(read=lambda: None, accounts={}, rest_activity=1.0)
        threads = PythonThreads(SimpleNamespace(pid=child.pid, ledger=ledger))
        time.sleep(1)  # its wait for a core at its start must be a small share of its life
        threads.weigh({sleeper: asleep, brief: at_work}, has_waits=True)
        threads.weigh({brief: at_work}, has_waits=False)
    assert threads.weigh({sleeper: asleep, brief: at_work}, has_waits=True) == [(brief, at_work, 1.0)]

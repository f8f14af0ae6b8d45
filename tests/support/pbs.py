"""A stand-in for the daemons of OpenPBS or Torque, which runs one job as an unprivileged user.

Every host has a name of its own, but all share /proc and the file system.
"""

import contextlib
import json
import os
import signal
import socketserver
import subprocess
import threading
from pathlib import Path

from support.cluster import SYSTEM_PATH, USER, as_user

_BECOME_HOST = """
hostname "$1"
mount --bind "$2" /etc/hosts
[ -z "$3" ] || mount -t tmpfs unshared "$3"
umask "$4"
shift 4
exec "$@"
"""


class PbsJob:
    """`slots` are the node file's lines. `on_host` holds what a hook adds to one host's environment.

    A host in `down` starts no task, and one in `unshared` has a data folder of its own.
    """

    def __init__(self, tool, slots, number="41", torque=False, gpus=(), on_host=None, down=(), unshared=()):
        self._tool, self._on_host, self._down, self._unshared = tool, on_host or {}, down, unshared
        self._slots = [slot.split(".")[0] for slot in slots]
        self._hosts = list(dict.fromkeys(self._slots))
        self._task_umask = "022" if torque else "077"
        self._tasks = []
        self.commands = []  # what pbsdsh was asked to start, as ps would show it
        self._output = tool.folder / "job.out"
        folder = self._folder = tool.folder / "pbs"
        folder.mkdir()
        (folder / "nodes").write_text("".join(f"{slot}\n" for slot in slots))
        (folder / "hosts").write_text(f"127.0.0.1 localhost {' '.join(self._hosts)}\n")
        (folder / "pbsdsh").write_text(
            f"#!{tool.python} -IS\n{Path(__file__).with_name('pbsdsh.py').read_text()}"
        )
        (folder / "pbsdsh").chmod(0o755)
        self._environ = tool.environ | {
            "PATH": f"{SYSTEM_PATH}:{folder}:{tool.environ['PATH'].split(':')[-1]}",
            "USER": USER,
            "PBS_JOBID": f"{number}.head.{os.urandom(4).hex()}",  # jobs that run at once share /proc
            "PBS_JOBNAME": "solver",
            "PBS_QUEUE": "workq",
            "PBS_ENVIRONMENT": "PBS_BATCH",
            "PBS_NODEFILE": str(folder / "nodes"),
            "PBS_O_WORKDIR": str(tool.folder),
            "PBS_MOMPORT": str(folder / "mom"),
        }
        if torque:
            self._environ |= {"PBS_VERSION": "TORQUE-6.1.3", "PBS_WALLTIME": "600"}
            self._environ["PBS_GPUFILE"] = str(folder / "gpus")
        if gpus:
            (folder / "gpus").write_text("".join(f"{gpu}\n" for gpu in gpus))

    def _spawn(self, host, command, umask, env=None):
        hidden = self._tool.data if host in self._unshared else ""
        become = ["sh", "-ec", _BECOME_HOST, "sh", host, self._folder / "hosts", hidden, umask]
        own = {"PBS_NODENUM": str(self._hosts.index(host)), **self._on_host.get(host, {})}
        with self._output.open("ab") as output:
            task = subprocess.Popen(
                ["unshare", "--uts", "--mount", "--propagation=private", *become, *as_user(USER), *command],
                cwd=self._tool.folder,
                env=self._environ | own | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._tasks.append(task)
        return task

    def _serve_pbsdsh(self, connection, *_):
        requests = connection.makefile()
        line, command = json.loads(requests.readline())
        self.commands.append(command)
        status = None
        if self._slots[line] not in self._down:
            task = self._spawn(self._slots[line], command, self._task_umask)
            threading.Thread(target=self._pass_signal, args=(requests, task), daemon=True).start()
            status = task.wait()
        with contextlib.suppress(OSError):
            connection.sendall(json.dumps(status).encode() + b"\n")

    @staticmethod
    def _pass_signal(requests, task):
        with contextlib.suppress(OSError, ValueError):
            os.killpg(task.pid, int(requests.readline()))

    @contextlib.contextmanager
    def running(self, script, env=None):
        """`env` is what the script's modules would set, so tasks do not get it. The end waits for the script."""
        with socketserver.ThreadingUnixStreamServer(str(self._folder / "mom"), self._serve_pbsdsh) as mom:
            mom.daemon_threads = True
            (self._folder / "mom").chmod(0o777)
            threading.Thread(target=mom.serve_forever, args=(0.05,), daemon=True).start()
            (self._folder / "script").write_text(script)
            loaded = {"PATH": f"{self._tool.program.parent}:{self._environ['PATH']}", **(env or {})}
            try:
                shell = self._spawn(self._hosts[0], ["bash", self._folder / "script"], "022", loaded)
                yield
                self.exit_status = shell.wait(120)
            finally:
                mom.shutdown()

    def run(self, script, env=None):
        with self.running(script, env):
            pass
        assert self.exit_status == 0, self._tool.logs()

    def qdel(self):
        """The notice, to every process of the job, as where a cgroup tracks them."""
        for pid in self._tool.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

    @property
    def output(self):
        return self._output.read_text()

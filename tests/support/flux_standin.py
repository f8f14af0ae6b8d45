"""Stands in for the `flux` command, and answers and signals as flux-core 0.88 does.

Brokers are real processes, and what they start descends from them. A step never waits for resources.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

SELF = [sys.executable, os.path.realpath(__file__)]
DIGITS = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
KILL_SECONDS = 5


def f58(number):
    return (f58(number // 58) if number >= 58 else "ƒ") + DIGITS[number % 58]


def idset(numbers):
    numbers = list(numbers)
    unbroken = len(numbers) > 1 and numbers[-1] - numbers[0] == len(numbers) - 1
    return f"{numbers[0]}-{numbers[-1]}" if unbroken else ",".join(map(str, numbers))


def spawn(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def save(path, value):
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_text(json.dumps(value))
    draft.replace(path)


def signal_group(process, number):
    with contextlib.suppress(ProcessLookupError):
        if process.returncode is None:
            os.killpg(process.pid, number)


def close_after(source, targets):
    while os.read(source, 4096):
        pass
    for descriptor in targets:
        os.close(descriptor)


def exit_status(code):
    return 128 - code if code < 0 else code


class Instance:
    """A folder of the brokers' sockets, the instance's facts and its jobs. A node is [host, cores, GPUs]."""

    def __init__(self, uri):
        self.uri = uri
        self.folder, self.rank = Path(uri.removeprefix("local://")).parent, int(uri.rpartition("-")[2])
        self.facts = json.loads((self.folder / "facts.json").read_text())

    @staticmethod
    def make(folder, nodes, path="", parent=None, start=0.0, end=0.0):
        folder.mkdir(exist_ok=True)
        facts = {"nodes": nodes, "path": path, "parent": parent, "start": start, "end": end}
        save(folder / "facts.json", {**facts, "born": time.time()})

    def connect(self, rank, request, streams=()):
        line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        line.connect(f"{self.folder}/local-{rank}")
        socket.send_fds(line, [json.dumps(request).encode()], streams)
        return line

    def start(self, rank, command, streams=(0, 1, 2), cwd=".", **variables):
        request = {"command": command, "env": {**os.environ, **variables}, "cwd": os.path.abspath(cwd)}
        return self.connect(rank, request, streams)

    def jobs(self):
        return [json.loads(path.read_text()) for path in self.folder.glob("job-*.json")]

    def job(self, text):
        spelled = text.replace("f", "ƒ", text.startswith("f"))
        return next(
            job for job in self.jobs() if spelled in (job["public"]["jobid"], str(job["public"]["id"]))
        )


def resource_set(nodes, start, end):
    entries = [
        {
            "rank": str(rank),
            "children": {"core": idset(range(cores))} | ({"gpu": idset(gpus)} if gpus else {}),
        }
        for rank, (_, cores, gpus) in enumerate(nodes)
    ]
    hosts = [host for host, _, _ in nodes]
    if len(set(hosts)) > 1:
        hosts = [f"node[{idset(int(host.removeprefix('node')) for host in hosts)}]"]
    execution = {"R_lite": entries, "starttime": start, "expiration": end, "nodelist": [",".join(hosts)]}
    return json.dumps({"version": 1, "execution": execution})


def broker(folder, rank, *command):
    uri = f"local://{folder}/local-{rank}"
    instance, children, steps, over = Instance(uri), [], [], threading.Event()
    Path("/proc/self/comm").write_text(f"flux-broker-{rank}")
    ranks = range(len(instance.facts["nodes"]))

    def attend(line):
        message, streams, _, _ = socket.recv_fds(line, 1 << 20, 3)
        request = json.loads(message)
        if "command" not in request:
            line.send(str(os.getpid()).encode())
            return request.get("end") and over.set()
        options = dict(zip(("stdin", "stdout", "stderr"), streams), env=request["env"] | {"FLUX_URI": uri})
        is_step = request["command"][:2] == SELF
        if not is_step:  # its input goes through the broker, and so ends with it
            options["stdin"] = subprocess.PIPE
        child = subprocess.Popen(request["command"], cwd=request["cwd"], start_new_session=True, **options)
        (steps if is_step else children).append(child)
        if not is_step:
            spawn(close_after, streams.pop(0), [child.stdin.fileno()])
        for stream in streams:
            os.close(stream)
        spawn(relay, line, child)
        with contextlib.suppress(OSError):
            line.send(str(child.wait()).encode())
        return None

    def relay(line, child):
        with contextlib.suppress(OSError):
            while number := line.recv(16):
                signal_group(child, int(number))
        signal_group(child, signal.SIGTERM if child in steps else signal.SIGKILL)  # its client has gone

    def accept():
        while True:
            spawn(attend, listener.accept()[0])

    def on_signal(number, _):
        for process in (*steps, *script):
            signal_group(process, number)
        time.sleep(0.1)
        for process in script:
            signal_group(process, signal.SIGHUP)
        if rank != "0":
            over.set()

    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(f"{folder}/new-{rank}")
    listener.listen()
    os.rename(f"{folder}/new-{rank}", f"{folder}/local-{rank}")
    spawn(accept)
    script, status = [], 0
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, on_signal)
    if rank == "0":
        while not all(os.path.exists(f"{folder}/local-{other}") for other in ranks):
            time.sleep(0.02)
        own = ("SLURM_", "FLUX_JOB_", "FLUX_TASK_", "FLUX_KVS_")
        env = {k: v for k, v in os.environ.items() if not k.startswith(own)}
        if instance.facts["path"]:
            env["FLUX_ENCLOSING_ID"] = instance.facts["path"].rpartition("/")[2]
        script.append(subprocess.Popen(command, env=env | {"FLUX_URI": uri}, start_new_session=True))
        status = exit_status(script[0].wait())
        for other in ranks[1:]:
            with contextlib.suppress(OSError):
                instance.connect(other, {"end": True}).recv(16)
    else:
        over.wait()
    time.sleep(0.5)
    for number in (signal.SIGTERM, signal.SIGKILL):
        for child in (*steps, *children):
            signal_group(child, number)
        deadline = time.monotonic() + KILL_SECONDS
        while any(child.returncode is None for child in (*steps, *children)) and time.monotonic() < deadline:
            time.sleep(0.02)
    return status


def start(*words):
    parser = argparse.ArgumentParser()
    for name in ("--test-size", "--test-hosts", "--config-path"):
        parser.add_argument(name)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    asked = parser.parse_args(words)
    if "SLURM_PROCID" in os.environ:
        folder = Path(f"flux-{os.environ['SLURM_JOB_ID']}").absolute()
        Instance.make(folder, [[f"node{n + 1}", 1, []] for n in range(int(os.environ["SLURM_NTASKS"]))])
        return broker(folder, os.environ["SLURM_PROCID"], *asked.command)
    folder, ranks = Path(tempfile.mkdtemp(prefix="flux-", dir=".")).absolute(), range(int(asked.test_size))
    hosts = [f"node{rank + 1}" if asked.test_hosts else os.uname().nodename for rank in ranks]
    Instance.make(folder, [[host, 2, [0, 1, 2, 3] if asked.config_path else []] for host in hosts])
    brokers = [subprocess.Popen([*SELF, "broker", folder, str(rank), *asked.command]) for rank in ranks]
    return max(each.wait() for each in brokers)


def shell(first, count, *command):
    """Runs one node's tasks of a job."""
    Path("/proc/self/comm").write_text("flux-shell")
    tasks = []
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, lambda got, _: [signal_group(task, got) for task in tasks])
    for local in range(int(count)):
        env = {**os.environ, "FLUX_TASK_RANK": str(int(first) + local), "FLUX_TASK_LOCAL_ID": str(local)}
        tasks.append(subprocess.Popen(command, env=env, start_new_session=True))
    return max(exit_status(task.wait()) for task in tasks)


def submit(instance, verb, words):
    """`run`, `submit`, `alloc` and `batch`. Each node gets the first of its GPUs that are free."""
    parser = argparse.ArgumentParser()
    for names in ("-N --nodes", "-n", "-c", "-g"):
        parser.add_argument(*names.split(), type=int)
    for names in ("-t --time-limit", "--job-name", "--output"):
        parser.add_argument(*names.split())
    parser.add_argument("command", nargs=argparse.REMAINDER)
    if verb == "batch":
        words = [*" ".join(re.findall(r"^# ?flux: (.*)", Path(words[-1]).read_text(), re.M)).split(), *words]
    asked = parser.parse_args(words)
    size, began, command = asked.nodes or 1, time.time(), asked.command
    counts = [len(range(rank, asked.n or size, size)) for rank in range(size)]
    running = [job["nodes"] for job in instance.jobs() if job["public"]["state"] == "RUN"]
    nodes = []
    for rank, (host, cores, gpus) in enumerate(instance.facts["nodes"][:size]):
        free = [gpu for gpu in gpus if not any(gpu in held[rank][2] for held in running if rank < len(held))]
        share = [counts[rank] * (asked.c or 1), free[: counts[rank] * (asked.g or 0)]]
        nodes.append([host, *(share if asked.n else [cores, gpus])])
    limit = float(asked.time_limit[:-1]) * {"s": 1, "m": 60}[asked.time_limit[-1]] if asked.time_limit else 0
    number = int(1000 * (began - instance.facts["born"])) << 24
    end, path = began + limit if limit else instance.facts["end"], f"{instance.facts['path']}/{f58(number)}"
    public = {"id": number, "jobid": f58(number), "name": asked.job_name or os.path.basename(command[0])}
    public |= {"t_run": began, "state": "RUN", "ranks": f"[0-{size - 1}]" if size > 1 else "0"}
    job = {"public": public, "nodes": nodes, "counts": counts, "end": end, "pid": os.getpid()}
    record, streams = instance.folder / f"job-{number}.json", (0, 1, 2)
    if verb in ("submit", "batch"):
        if child := os.fork():
            save(record, {**job, "pid": child})
            return print(f58(number))
        output = os.open(asked.output or f"flux-{f58(number)}.out", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(output, 1)
        os.dup2(output, 2)
    else:
        save(record, job)
    if nests := verb in ("alloc", "batch"):
        folder = Path(tempfile.mkdtemp(prefix="flux-", dir=instance.folder.parent))
        Instance.make(folder, nodes, path, instance.uri, began, end)
        counts = [1] * size
    lines = []
    for rank, (_, _, gpus) in enumerate(nodes):
        task = [*SELF, "broker", str(folder), str(rank), *command] if nests else command
        lines.append(
            instance.start(
                rank,
                [*SELF, "shell", str(sum(counts[:rank])), str(counts[rank]), *task],
                streams,
                CUDA_VISIBLE_DEVICES=",".join(map(str, gpus)) or "-1",
                FLUX_JOB_ID=f58(number),
                FLUX_KVS_NAMESPACE=f"job-{number}",
                FLUX_JOB_SIZE=str(sum(counts)),
                FLUX_JOB_NNODES=str(size),
            )
        )
    status = attend_to(lines, (signal.SIGTERM, signal.SIGALRM), limit)
    public |= {"t_cleanup": time.time(), "state": "INACTIVE", "returncode": status}
    save(record, job)
    return status


def attend_to(lines, passed_on, limit=0):
    def pass_on(number, _):
        for line in lines:
            with contextlib.suppress(OSError):
                line.send(str(number).encode())

    for number in passed_on:
        signal.signal(number, pass_on)
    signal.setitimer(signal.ITIMER_REAL, limit)
    return max(exit_status(int(line.recv(16) or 68)) for line in lines)


def execute(instance, words):
    """Says nothing of a command that ends before the others. Its stdout is buffered, as the real one's is."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--label-io", action="store_true")
    parser.add_argument("--dir", default=".")
    parser.add_argument("--rank", default="all")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    asked = parser.parse_args(words)
    ranks = range(len(instance.facts["nodes"])) if asked.rank == "all" else asked.rank.split(",")

    def copy(rank, source, target):
        with open(source) as lines:
            for line in lines:
                target.write(f"{rank}: {line}" if asked.label_io else line)

    lines, inputs, copiers = [], [], []
    for rank in ranks:
        (stdin, feed), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
        lines.append(instance.start(rank, asked.command, (stdin, stdout, stderr), asked.dir))
        for descriptor in (stdin, stdout, stderr):
            os.close(descriptor)
        inputs.append(feed)
        copiers += [spawn(copy, rank, out, sys.stdout), spawn(copy, rank, err, sys.stderr)]
    spawn(close_after, 0, inputs)
    status = attend_to(lines, (signal.SIGTERM, signal.SIGINT))
    for copier in copiers:
        copier.join()
    return status


def attributes(instance):
    path = instance.facts["path"]
    return {
        "broker.pid": instance.connect(instance.rank, {}).recv(16).decode(),
        **({"jobid": path.rpartition("/")[2]} if path else {}),
        "jobid-path": path or "/",
        "local-uri": instance.uri,
        "rank": instance.rank,
        "rundir": instance.folder,
        "security.owner": instance.folder.stat().st_uid,
    }


def answer(instance, words):
    facts = instance.facts
    if words == ["lsattr", "-v"]:
        return "\n".join(f"{name:<40}{value}" for name, value in attributes(instance).items())
    if words[0] == "getattr":
        return attributes(instance)[words[1]]
    if words == ["kvs", "get", "resource.R"]:
        if "FLUX_KVS_NAMESPACE" in os.environ:  # a task sees only its own job's keys
            sys.exit("flux-kvs: resource.R: No such file or directory")
        return resource_set(facts["nodes"], facts["start"], facts["end"])
    if words == ["jobs", "-a", "-c0", "--json"]:
        return json.dumps({"jobs": [job["public"] for job in instance.jobs()]})
    if words[:2] == ["jobs", "--json"]:
        return json.dumps(instance.job(words[2])["public"])
    if words[:2] == ["job", "info"] and words[3:] == ["R"]:
        job = instance.job(words[2])
        return resource_set(job["nodes"], job["public"]["t_run"], job["end"])
    if words[:2] == ["job", "taskmap"]:
        return json.dumps(
            [[node, 1, count, 1] for node, count in enumerate(instance.job(words[2])["counts"])]
        )
    sys.exit(f"flux: the stand-in does not know {words}")


def main(verb, *words):
    if verb in ("start", "broker", "shell"):
        return {"start": start, "broker": broker, "shell": shell}[verb](*words)
    try:
        instance = Instance(os.environ["FLUX_URI"])
    except (KeyError, OSError, ValueError):
        sys.exit(f"flux-{verb}: ERROR: Unable to connect to Flux")
    if verb == "--parent":
        instance, verb, words = Instance(instance.facts["parent"] or instance.uri), words[0], words[1:]
    if verb in ("run", "submit", "alloc", "batch"):
        return submit(instance, verb, words)
    if verb == "exec":
        return execute(instance, words)
    if verb == "cancel":
        return os.kill(instance.job(words[0])["pid"], signal.SIGTERM)
    if (verb, *words[:1]) == ("job", "status"):
        while "returncode" not in (public := instance.job(words[1])["public"]):
            time.sleep(0.1)
        return public["returncode"]
    return print(answer(instance, [verb, *words]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

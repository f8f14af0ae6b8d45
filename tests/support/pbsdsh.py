"""A stand-in for pbsdsh, as OpenPBS and Torque document it. support/pbs.py is the daemon that it asks."""

import getopt
import json
import os
import signal
import socket
import sys

torque = "PBS_VERSION" in os.environ
try:  # OpenPBS takes the program's options for its own, unless `--` comes first
    options, program = (getopt.getopt if torque else getopt.gnu_getopt)(sys.argv[1:], "n:")
except getopt.GetoptError:
    sys.exit("Usage: pbsdsh [-n node_index] -- program [args...]")
with open(os.environ["PBS_NODEFILE"]) as file:
    count = len(file.readlines())
lines = [int(value) for _, value in options] or range(count)
if torque and max(lines) >= count:
    sys.exit(f"pbsdsh: only {count} nodes available")
tasks = []


def pass_on(number, _):
    for task in tasks:
        task.send(b"%d\n" % number)
    os._exit(1)


for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
    signal.signal(number, pass_on)
for line in lines:
    task = socket.socket(socket.AF_UNIX)
    task.connect(os.environ["PBS_MOMPORT"])
    task.sendall(json.dumps([line % count, program]).encode() + b"\n")
    tasks.append(task)
for line, task in zip(lines, tasks):
    status = json.loads(task.makefile().readline())
    if status is None:
        print("error 15010 on spawn", file=sys.stderr)
    elif status:
        print(f"pbsdsh: task 0x{line:08X} exit status {status}")

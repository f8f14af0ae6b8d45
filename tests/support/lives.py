"""Programs that work until the file `rest` appears, and then live on in one faint way or hang.

Usage: lives.py MODE [PORT]. The file `resting` says that the work is over, and `over` ends a healthy one.
"""

import ctypes
import ctypes.util
import mmap
import os
import signal
import socket
import subprocess
import sys
import threading
import time

SLOW_WRITER = "until [ -e over ]; do echo result; read -t 0.1; [ $? != 1 ] || exit; done"


def until(name, pause=0.05):
    while not os.path.exists(name):
        yield
        time.sleep(pause)


def work():
    for _ in until("rest", 0):
        sum(range(20_000))


def hang():
    held = threading.Lock()
    held.acquire()
    held.acquire()


def apart(step, join=True):
    """Repeats the step in another thread."""
    thread = threading.Thread(target=lambda: [step() for _ in until("over", 0.1)], daemon=True)
    thread.start()
    if join:
        thread.join()
    return thread


def peer():
    """A connection to a server that sends a byte now and then."""
    return socket.create_connection(("127.0.0.1", int(sys.argv[2])))


def datagrams():
    own = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    own.bind(("127.0.0.1", 0))
    for _ in until("over"):
        own.sendto(b"x", own.getsockname())


def local_messages():
    ours, theirs = socket.socketpair()
    for _ in until("over"):
        ours.send(b"x")
        theirs.recv(1)


def brief_threads():
    for _ in until("over"):
        thread = threading.Thread(target=lambda: sum(range(1_000_000)))
        thread.start()
        thread.join()


def mapped_file():
    with open("mapped", "w+b") as file:
        file.truncate(1 << 26)
        pages = mmap.mmap(file.fileno(), 0)
        for page, _ in enumerate(until("over")):
            pages[page * 4096] = 1


def own_poll():
    """The thread that did the work is awake, so what its process sends is no heartbeat."""
    for _ in until("over"):
        pass


def forked_worker():
    ctypes.CDLL(ctypes.util.find_library("mpi"))
    if not os.fork():
        for _ in until("over", 0):
            sum(range(20_000))
        os._exit(0)
    os.wait()


def stopped():
    os.kill(os.getpid(), signal.SIGSTOP)


def poll_loop():
    while True:
        time.sleep(1)


def main(mode):
    log = os.open("log", os.O_WRONLY | os.O_CREAT)
    line = peer() if "tcp" in mode or "download" in mode else None
    if mode == "event-loop-by-tcp":
        threading.Thread(target=lambda: (work(), open("resting", "w").close(), hang()), daemon=True).start()
        [(line.send(b"more?"), line.recv(100)) for _ in until("over", 0.1)]
        return
    if mode in ("heartbeat-in-log", "faster-than-heartbeat"):
        apart(
            lambda: os.write(log, b"alive\n" * (50 if "faster" in mode and os.path.exists("resting") else 1)),
            False,
        )
    elif mode in ("heartbeat-by-tcp", "tcp-beside-its-worker"):
        apart(lambda: (line.send(b"alive?"), line.recv(100)), False)
    elif mode == "joined-writer":
        apart(lambda: os.write(log, b"result\n"), False)
    elif mode == "awaited-child":
        child = subprocess.Popen(["bash", "-c", SLOW_WRITER], stdin=subprocess.PIPE, stdout=log)
    elif mode == "download-all-along":
        apart(lambda: line.recv(100), False)
    work()
    open("resting", "w").close()
    rests = {
        "computing-thread": lambda: apart(lambda: sum(range(1_000_000))),
        "brief-threads": brief_threads,
        "brief-children": lambda: [subprocess.run("true") for _ in until("over")],
        "slow-writer": lambda: [os.write(log, b".") for _ in until("over")],
        "new-writing-thread": lambda: apart(lambda: os.write(log, b".")),
        "slow-download": lambda: [line.recv(1) for _ in until("over", 0)],
        "datagrams": datagrams,
        "local-messages": local_messages,
        "mapped-file": mapped_file,
        "tcp-beside-its-worker": own_poll,
        "forked-worker": forked_worker,
        "stopped": stopped,
        "poll-loop": poll_loop,
        "awaited-child": lambda: child.wait(),
    }
    if mode in ("download-all-along", "faster-than-heartbeat", "joined-writer"):
        threading.enumerate()[1].join()
    else:
        rests.get(mode, hang)()


if __name__ == "__main__":
    main(sys.argv[1])

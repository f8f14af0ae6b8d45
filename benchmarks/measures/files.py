"""What a collector and its children ask of the file system at start, which a shared one has to serve."""

import re
import shutil

from benchmarks.table import compared

_KERNEL = ("/proc", "/sys", "/dev")


def _strace(tool):
    # -D keeps the traced command our own child, so that it gets our signals.
    return [
        "strace",
        "-D",
        "-ff",
        "-s",
        "200",
        "-e",
        "trace=%file,%process",
        "-o",
        str(tool.folder / "trace"),
    ]


def _counts(tool, module):
    """Files opened, and calls that name a path, from the process that runs `module` down."""
    tool.await_no_processes()
    traces = {path.suffix[1:]: path.read_text(errors="replace") for path in tool.folder.glob("trace.*")}
    family = [pid for pid, text in traces.items() if re.search(rf'^execve\(.*{module}"', text, re.MULTILINE)]
    assert family, f"strace saw no {module}"
    opened, calls = set(), 0
    for pid in family:
        text = traces.pop(pid, "")
        family += re.findall(r"^(?:clone3?|v?fork)\(.* = (\d+)$", text, re.MULTILINE)
        for call, path, result in re.findall(r'^(\w+)\((?:\w+, )?"([^"]+)".* = (-?\d+)', text, re.MULTILINE):
            if not path.startswith(_KERNEL):
                calls += 1
                if call.startswith("open") and result != "-1":
                    opened.add(path)
    return len(opened), calls


def measure(bench):
    if not shutil.which("strace"):
        yield "Left out: the files opened at start. Install strace."
        return
    tool, omnistat = bench.tool(gpus=4), bench.omnistat(gpus=4)
    tool.shell(f"{' '.join(_strace(tool))} omnistat-lite run --no-report -- sleep {bench.size(6, 2)}")
    ours, theirs = _counts(tool, "collector.node"), (None, None)
    if omnistat:
        with omnistat.serving(), omnistat.collecting(1, _strace(omnistat.tool)):
            pass
        theirs = _counts(omnistat.tool, "omnistat.standalone")
    yield compared("Files opened by a collector at start", "", ours[0], theirs[0])
    yield compared("Its calls that name a path", "", ours[1], theirs[1])

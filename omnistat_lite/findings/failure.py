"""Says why a job failed: the line of its output, and what was measured beside it."""

from __future__ import annotations

import math

from omnistat_lite.analysis.title import busiest_first
from omnistat_lite.analysis.units import show
from omnistat_lite.findings.evidence import Evidence
from omnistat_lite.findings.found import Found
from omnistat_lite.logs import kinds
from omnistat_lite.logs.record import Cause
from omnistat_lite.sources.usage.naming import is_launcher

_FAR_FROM_FULL_PERCENT = 50
NOT_MEMORY = "Look in the job's output for a rank that aborted, since a launcher then kills the others."


def cite_cause(found: Found, seen: Evidence, cause: Cause) -> Found:
    found.say(f"Its output says: {cause}.")
    advice = kinds.FIXES.get(cause.kind, kinds.FIXES[kinds.ERROR])
    if cause.kind in (kinds.HOST_MEMORY, kinds.KILLED, kinds.JAVA_HEAP):
        has_room = cite_memory(found, seen)
        if has_room and cause.kind == kinds.KILLED:
            advice = NOT_MEMORY
        elif has_room and cause.kind == kinds.HOST_MEMORY:
            advice = (
                "That is the node's memory, but little of it was seen in use. Check the size of that request"
                " and ulimit -v, before you ask for more."
            )
    if not cause.file and cause.kind in kinds.CRASHES:
        cite_last_sight(found, seen)
    return found.advise(advice)


def cite_memory(found: Found, seen: Evidence) -> bool:
    """Gives the peak of the fullest node. Returns whether that was seen to be far from its limit."""
    uses = [
        (usage.memory_bytes.max, limit)
        for usage in (node.usage for node in seen.nodes)
        if usage.memory_bytes
        and (limit := usage.memory_allocated_bytes or usage.whole_node.memory_total_bytes)
    ]
    if not uses:
        return False
    peak, limit = max(uses, key=lambda each: each[0] / each[1])
    found.say(f"Its memory was seen to reach {show(peak, 'bytes')} of {show(limit, 'bytes')}.")
    return 100 * peak < _FAR_FROM_FULL_PERCENT * limit and len(uses) == len(seen.nodes)


def cite_last_sight(found: Found, seen: Evidence) -> bool:
    """Names the program that ran last. Returns whether that is one of Python."""
    sights = [node.code.last_sight for node in seen.nodes if node.code.last_sight]
    if sight := max(sights, key=lambda each: each.seconds, default=None):
        age = show(math.ceil(max(seen.summary.job.seconds - sight.seconds, 0.1)), "seconds")
        found.say(f"The program {sight.program} was last seen in {sight.place}, {age} before the end.")
        return sight.is_python
    if busiest := next(
        (each for each in busiest_first(seen.summary) if each.command and not is_launcher(each.command)), None
    ):
        found.say(f"Its busiest program was {busiest.script or busiest.command}.")
        return bool(busiest.script)
    if (program := seen.summary.job.program) and not is_launcher(program):
        found.say(f"Its program was {program}.")
    return bool(program and program.startswith("python"))


def cite_full_disks(found: Found, seen: Evidence) -> Found:
    output = seen.summary.output
    if output and output.full_disks:
        found.say(f"At the end, the disk of {' and that of '.join(output.full_disks)} was full.")
        if not seen.summary.job.cause:
            found.advise(kinds.FIXES[kinds.DISK_FULL])
    return found

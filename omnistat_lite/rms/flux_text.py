"""Reads Flux's job ids, host lists, resource sets and task maps."""

from __future__ import annotations

import json
import re
from collections import Counter
from typing import Any

from omnistat_lite.job.facts import Allocation, Step
from omnistat_lite.rms.base import expand_ids

_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
# Outside a UTF-8 locale, the leading ƒ arrives as two other characters.
_F58 = re.compile(rf"(?:f|[^\0-\x7f]{{1,2}})([{_BASE58}]{{1,11}})")
_LEAST_DECIMAL = 1 << 26  # an instance's ids pass this in its first 4 ms, and SLURM's never do


def id_number(text: str) -> int | None:
    """The number of a job id.

    It is None for what is no id, and for words and emoji, which take Flux's own tables.
    """
    if found := _F58.fullmatch(text):
        return sum(_BASE58.index(digit) * 58**place for place, digit in enumerate(reversed(found[1])))
    if found := re.fullmatch(r"0x([0-9a-fA-F]{1,16})|(?:job\.)?((?:[0-9a-f]{4}\.){3}[0-9a-f]{4})", text):
        return int(found[1] or found[2].replace(".", ""), 16)
    return int(text) if re.fullmatch(r"[0-9]{1,20}", text) and int(text) >= _LEAST_DECIMAL else None


def plain_id(number: int) -> str:
    """The spelling that Flux calls f58plain."""
    rest, digit = divmod(number, 58)
    return (plain_id(rest) if rest else "f") + _BASE58[digit]


def hosts(hostlist: str) -> list[str]:
    """The names in a list such as `a[08-10],b`.

    `flux hostlist` would delay the job, and older releases lack it.
    """
    names = []
    for prefix, ranges, suffix in re.findall(r"(?=[^,])([^,\[]*)(?:\[([\d,-]+)\]([^,]*))?", hostlist):
        numbers = [
            str(number).zfill(len(part.partition("-")[0]))
            for part in ranges.split(",")
            for number in expand_ids(part)
        ]
        names += [f"{prefix}{number}{suffix}" for number in numbers or [""]]
    return names


class Resources:
    """What Flux calls R. A host with several brokers is one node for each, named `host-rank`."""

    def __init__(self, text: str) -> None:
        execution = json.loads(text)["execution"]
        allocated = {rank: each["children"] for each in execution["R_lite"] for rank in _ids(each["rank"])}
        short = [host.partition(".")[0] for host in hosts(",".join(execution["nodelist"]))]
        brokers = Counter(short)
        self.names = {
            rank: host if brokers[host] == 1 else f"{host}-{rank}"
            for rank, host in zip(sorted(allocated), short)
        }
        hands_out_gpus = any(children.get("gpu") for children in allocated.values())
        self.nodes = {
            name: Allocation(
                cores=len(_ids(allocated[rank].get("core", ""))) or None,
                gpus=[str(index) for index in _ids(allocated[rank].get("gpu", ""))]
                if hands_out_gpus
                else None,
            )
            for rank, name in self.names.items()
        }
        start, end = execution.get("starttime"), execution.get("expiration")
        self.seconds: int | None = round(end - start) if start and end else None
        self.expiration_ms: int | None = round(1000 * end) if end else None


def _ids(text: str) -> list[int]:
    return expand_ids(text.strip("[]"))


def tasks_beside(taskmap: str, task: int) -> int:
    """How many tasks the node of `task` has."""
    nodes = [
        node
        for first, count, each, repeats in json.loads(taskmap)
        for _ in range(repeats)
        for node in range(first, first + count)
        for _ in range(each)
    ]
    return nodes.count(nodes[task])


def steps(listing: str, names: dict[int, str]) -> list[Step]:
    """The steps in `flux jobs --json` that got to run, oldest first."""
    started: list[dict[str, Any]] = [each for each in json.loads(listing)["jobs"] if each.get("t_run")]
    return [
        Step(
            plain_id(each["id"]),
            each.get("name", ""),
            round(1000 * each["t_run"]),
            round(1000 * each["t_cleanup"]) if each.get("t_cleanup") else None,
            [names[rank] for rank in _ids(each.get("ranks", "")) if rank in names],
        )
        for each in sorted(started, key=lambda each: each["t_run"])
    ]

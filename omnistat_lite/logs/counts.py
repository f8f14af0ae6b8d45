"""The table of the ways in which programs print how far they have got."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# One of these is in every line that tells of progress, but for the rows of a table.
KEYWORDS = (b"step", b"epoch", b"iter", b"batch", b"loss", b"%|", b"run ", b"loop time", b"eta:", b"cycle")
CUSTOM, TQDM, KERAS, LAMMPS, GROMACS, SNAKEMAKE, PLAIN = (
    "custom",
    "tqdm",
    "keras",
    "lammps",
    "gromacs",
    "snakemake",
    "plain",
)
STEPS, EPOCHS = "steps", "epochs"

_N = r"\d{1,3}(?:,\d{3}){1,4}|\d{1,15}"
_SCALED = r"\d{1,15}(?:\.\d{1,3})?[kMGT]?"
_OF = r"\s{0,9}(?:/|of|out of)\s{0,9}"
_BEFORE = r"s?\b[\s:=#\[(]{0,12}"
_WORDS = r"step|timestep|iteration|iter|batch|cycle|generation|round|frame|sweep|update"
_EPOCH = re.compile(rf"(?i)\bepoch{_BEFORE}(?P<done>\d{{1,9}})(?![.\d]\d)(?:{_OF}(?P<total>\d{{1,9}}))?")
_LOSS = re.compile(
    r"""(?i)(?<![\w/])(?<!val )(?<!test )(?<!eval )(?<!validation )(?:train(?:ing)?[_/]|total_"""
    r"""|lm_)?loss(?:_step)?['"]?\s?[:=]?\s{0,4}['"]?"""
    r"(-?(?:\d{1,20}\.?\d{0,20}(?:e[-+]?\d{1,3})?|nan|inf))(?![a-z_%])"
)
_SIDE = re.compile(
    r"(?i)load|eval|\bval|\btest|sanity|predict|\bmap\b|filter|tokeni[sz]|fetch|resolv|generating .*split"
    r"|sav|writ"
    r"|captur|warm|prepar|preprocess|scan|cach|extract"
)
_SIDE_WORD = re.compile(r"(?i)\b(eval\w*|val|valid\w*|test\w*|loading)\W*$")
_SCALES = {"k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}


class Form(NamedTuple):
    """One way to print a count. Its pattern has the group `done`, and may have `total` and `epoch`."""

    kind: str
    pattern: re.Pattern[str]


FORMS = (
    Form(TQDM, re.compile(rf"(?<![\d.])(?P<done>{_SCALED})/(?P<total>{_SCALED}) \[\d+:\d\d(?::\d\d)?<")),
    Form(TQDM, re.compile(r"(?<![\d.])(?P<done>\d{1,15})[a-z]{2,7} \[\d+:\d\d(?::\d\d)?, ")),
    Form(KERAS, re.compile(r"^(?: *\d+: )? *(?P<done>\d{1,9})/(?P<total>\d{1,9}) (?:\[[=>.]+\]|━|- \d+m?s)")),
    Form(TQDM, re.compile(r"[━╸╺] +(?P<done>\d{1,9})/(?P<total>\d{1,9}) \d+:\d\d")),  # rich's bar
    Form(GROMACS, re.compile(r"\bstep (?P<done>\d{1,15}), (?:will finish|remaining wall clock)")),
    Form(SNAKEMAKE, re.compile(r"(?<!\d)(?P<done>\d{1,9}) of (?P<total>\d{1,9}) steps \(")),
    Form(
        PLAIN,
        re.compile(
            rf"(?i)(?<![a-z])(?P<word>{_WORDS}){_BEFORE}(?P<done>{_N}){_OF}(?P<total>{_N})(?![\d/]|\.\d)"
        ),
    ),
    Form(
        PLAIN,
        re.compile(
            r"(?i)(?<![a-z])(?P<word>step|iteration|iter)\b[\s:=#]{1,12}(?P<done>\d{1,15})\b(?![.:/-]\d"
            r"|: *[A-Za-z]+ing)"
        ),
    ),
)
_GROMACS_TOTAL = re.compile(r"^(\d{1,15}) steps, +[\d.]+ ps|^ +nsteps += (\d{1,15})$")
_LAMMPS_RUN = re.compile(r"^\s*run\s+(\d{1,15})\s*$")
_HEADING = re.compile(r"^(?: *\d+: )?\s*((?:[\w/\[\]]+\s+){0,30}Step(?:\s+[\w/\[\]]+){1,40})\s*$")
_ROW = re.compile(r"^(?: *\d+: )?\s*((?:[-+.\deEnaif]+\s+){1,70}[-+.\deEnaif]+)\s*$")


class Count(NamedTuple):
    """What one line says of progress."""

    kind: str
    label: str  # with `kind` and `total`, it tells one counter from another. It is never stored
    done: float
    total: float | None = None
    unit: str = STEPS
    is_side: bool = False  # it counts loading or evaluation
    epoch: int | None = None  # counted from 0
    epochs: int | None = None
    per_epoch: bool = False  # it surely starts anew in each


def loss_in(line: str) -> float | None:
    return float(found[1]) if (found := _LOSS.search(line)) else None


def _number(text: str | None) -> float | None:
    """The user's pattern may match anything."""
    try:
        value = float(text.replace(",", "").rstrip("kMGT")) * _SCALES.get(text[-1], 1) if text else -1
    except ValueError:
        return None
    return value if 0 <= value < 1e18 else None


class Reader:
    """Reads the counts in one file's lines, which must come in order."""

    def __init__(self, custom: str | None = None) -> None:
        self.lammps_runs: Sequence[int] = ()  # the steps of each run, where its input has told them
        self._forms = (*([Form(CUSTOM, re.compile(custom))] if custom else []), *FORMS)
        self._epoch: tuple[int, int | None] | None = None
        self._first_epoch = 1
        self._gromacs_total: float | None = None
        self._run_steps: float | None = None
        self._runs = 0
        self._minimises = False
        self._table: list[str] = []  # the heading of the table of numbers that is being printed
        self._first_step: float | None = None

    def read(self, line: str) -> Iterator[Count]:
        if count := self._in_table(line):
            yield count
            return
        epoch = _EPOCH.search(line)
        is_side = False
        if epoch:
            self._epoch = int(epoch["done"]), int(epoch["total"]) if epoch["total"] else None
            self._first_epoch = min(self._first_epoch, self._epoch[0])
        for form in self._forms:
            if (found := form.pattern.search(line[:300] if form.kind == CUSTOM else line)) and (
                count := self._count(form.kind, found, bool(epoch))
            ):
                is_side = count.is_side
                yield count
                break
        if epoch and self._epoch and not is_side:
            yield Count(PLAIN, EPOCHS, self._epoch[0], self._epoch[1] or None, EPOCHS)

    def _count(self, kind: str, found: re.Match[str], names_epoch: bool) -> Count | None:
        groups, before = found.groupdict(), found.string[: found.start()]
        if (done := _number(groups["done"])) is None:
            return None
        total = self._gromacs_total if kind == GROMACS else _number(groups.get("total")) or None
        if total and done > total:
            return None
        label, is_side = (groups.get("word") or "").lower(), False
        if kind == TQDM:
            label = " ".join(re.findall(r"[A-Za-z]+", re.split(r"\d%|[━╸╺]", before)[0]))[-60:]
            is_side = bool(_SIDE.search(label)) or "B/s" in found.string
        elif kind == PLAIN:
            is_side = bool(_SIDE_WORD.search(before[-20:]))
        count = Count(kind, label, done, total, is_side=is_side)
        if not self._epoch or not total or not (kind == KERAS or (names_epoch and kind != CUSTOM)):
            return count
        # Lightning counts from 0, and its rich bar gives the last epoch's number.
        is_rich = "━" in before or found[0][0] in "━╸╺"
        epoch, epochs = self._epoch
        return count._replace(
            epoch=epoch - (0 if is_rich else self._first_epoch),
            epochs=epochs + is_rich if epochs else None,
            per_epoch=kind != PLAIN or label == "batch",
        )

    def _in_table(self, line: str) -> Count | None:
        """LAMMPS and GROMACS print a heading with the word Step, and rows of numbers under it."""
        if self._table and (row := _ROW.match(line)) and len(cells := row[1].split()) == len(self._table):
            step = cells[self._table.index("Step")]
            return self._row(int(step)) if step.isdecimal() and len(step) < 16 else None
        if "Step" in line and (heading := _HEADING.match(line)):
            self._table, self._first_step = heading[1].split(), None
        elif "Loop time of" in line:
            self._table, self._runs = [], self._runs + (not self._minimises)
            self._minimises, self._run_steps = False, None
        elif "style minimization" in line or line.startswith("minimize"):
            self._minimises = True
        elif run := _LAMMPS_RUN.match(line):
            self._run_steps = float(run[1])
        elif total := _GROMACS_TOTAL.match(line):
            self._gromacs_total = float(total[1] or total[2]) or None
        return None

    def _row(self, step: float) -> Count:
        if self._table == ["Step", "Time"] and self._gromacs_total:
            self._table = []  # the rows that follow are of energies
            return Count(GROMACS, "", step, self._gromacs_total)
        self._first_step = step if self._first_step is None else self._first_step
        done, runs = step - self._first_step, self.lammps_runs
        if self._minimises:
            return Count(LAMMPS, "minimize", done, is_side=True)
        if self._runs < len(runs) and 0 <= done <= runs[self._runs]:
            return Count(LAMMPS, "", sum(runs[: self._runs]) + done, sum(runs) or None)
        return (
            Count(LAMMPS, str(self._runs), done, self._run_steps)
            if self._run_steps
            else Count(LAMMPS, "", step)
        )

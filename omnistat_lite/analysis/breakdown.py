"""Divides a hot line's time by what it called, so that a framework's one call shows its stages."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from omnistat_lite.analysis.stacks import frame_text, says_something
from omnistat_lite.analysis.summary import Part
from omnistat_lite.journal.profile import Frame
from omnistat_lite.libraries import is_runtime

# By file and function. The first that any frame fits counts, since an optimizer's step may call the others.
_STAGES = {
    "loading": re.compile(r"/torch/utils/data/|/tensorflow/python/data/|/data_adapters/"),
    "backward": re.compile(
        r"/torch/(autograd/__init__|autograd/graph|_tensor)\.py:\w*(backward|grad)$|/backprop\.py:"
    ),
    "forward": re.compile(r"/torch/nn/modules/module\.py:\w*_call_impl$|/keras/.*/layer\.py:__call__$"),
    "optimizer": re.compile(r"/torch/optim/|/clip_grad\.py:|/grad_scaler\.py:|/keras/.*/optimizers/"),
}
_PACKAGE = re.compile(r"\.py$|\.so(\.|$)")
_REST = "the rest"
_LEAST_PERCENT, _MOST_PARTS, _MOSTLY = 2, 6, 0.6

Paths = Mapping[tuple[Frame, ...], float]  # per cent, by the frames inside the line


def parts_of(paths: Paths) -> list[Part]:
    """Returns nothing where there are no two parts worth telling apart."""
    for percents in (_by_stage(paths), _by_function(paths)):
        named = sorted(
            (name for name in percents if name and percents[name] >= _LEAST_PERCENT),
            key=lambda name: -percents[name],
        )
        if len(named) >= 2:
            parts = [Part(name, percents[name]) for name in named[:_MOST_PARTS]]
            rest = sum(paths.values()) - sum(part.percent for part in parts)
            return parts + [Part(_REST, rest)] * (rest >= 0.5)
    return []


def _by_stage(paths: Paths) -> dict[str, float]:
    percents: dict[str, float] = defaultdict(float)
    for path, percent in paths.items():
        texts = [f"{frame.file}:{frame.function.rpartition('.')[2]}" for frame in path]
        stage = next((name for name, sign in _STAGES.items() if any(map(sign.search, texts))), "")
        percents[stage] += percent
    return percents


def _is_a_step(frame: Frame) -> bool:
    """The insides of a language's own library, such as those of its sort, would tell a user nothing."""
    return says_something(frame) and bool(_PACKAGE.search(frame.file)) and not is_runtime(frame.file)


def _by_function(paths: Paths) -> dict[str, float]:
    """Goes into the largest call for as long as it has most of the time, and spends that in further calls."""
    whole, found = sum(paths.values()), defaultdict[str, float](float)
    inside = [(tuple(filter(_is_a_step, path)), percent) for path, percent in paths.items()]
    name = ""
    while inside:
        calls: dict[Frame, float] = defaultdict(float)
        for path, percent in inside:
            if path:
                calls[path[0]] += percent
            else:
                found[name] += percent
        largest = max(calls, key=calls.__getitem__, default=None)
        largest = largest if largest and calls[largest] > _MOSTLY * whole else None
        for call in calls.keys() - {largest}:
            found[frame_text(call)] += calls[call]
        inside = [(path[1:], percent) for path, percent in inside if path and path[0] == largest]
        name = frame_text(largest) if largest else ""
    return found

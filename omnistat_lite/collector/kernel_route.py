"""`POST /kernel_trace`, which takes the dispatches that Omnistat's tracing library sends."""

from __future__ import annotations

from flask import Response, g, request

from omnistat_lite.collector import kernel_posts
from omnistat_lite.collector.kernel_recorder import SOURCE, KernelRecorder
from omnistat_lite.sources.gpu.amd.agents import Agents

_AHEAD_MS = 1000  # the GPU's clock is only translated to the host's
_LONGEST_NS = 86_400 * 10**9


class KernelRoute:
    """The handler of posted kernels.

    The server's threads do the work of a post, so that the sampling thread never waits for one.
    """

    def __init__(self, kernels: KernelRecorder) -> None:
        self._kernels, self._context = kernels, kernels.context
        self._agents = Agents(self._context)

    def post(self) -> Response:
        if "Origin" in request.headers:
            return _answer(403, "a web page may not post kernels")
        with self._kernels.adding():  # one body in memory at a time
            if self._kernels.finished:
                return _answer(503, "monitoring has stopped")
            try:
                dispatches = kernel_posts.parse(request.get_data(cache=False))
            except ValueError as error:
                self._context.note(SOURCE, f"a post was refused, so its kernels are missing: {error}")
                return _answer(400, str(error))
            self._count(dispatches, self._agents.cards_of(g.get("socket_inode")))
        return Response(status=204)

    def _count(self, dispatches: list[kernel_posts.Dispatch], cards: dict[int, str]) -> None:
        clock, job, kernels = self._context.clock, self._context.job, self._kernels
        assert job
        latest_ms, boot_ns, dropped = clock.now_ms() + _AHEAD_MS, round(1e6 * clock.offset_ms), 0
        for gpu, kernel, start_ns, end_ns in dispatches:
            plausible = max(end_ns - _LONGEST_NS, 0) < start_ns <= end_ns
            if plausible and job.launched_ms <= clock.at_ms(end_ns / 1e9) <= latest_ms:
                kernels.add_dispatch(cards.get(gpu, ""), kernel, boot_ns + start_ns, boot_ns + end_ns)
            else:
                dropped += 1
        if dropped:
            kernels.dropped += dropped
            self._context.note(SOURCE, "dispatches whose times do not lie within the job are left out")
        if any(each.gpu not in cards for each in dispatches):
            self._context.note(SOURCE, "kernels on a GPU that is not known as one of the job's have no card")


def _answer(status: int, text: str) -> Response:
    return Response(text, status, mimetype="text/plain")

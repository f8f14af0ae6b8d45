"""The rule on errors in a GPU's memory."""

from __future__ import annotations

from omnistat_lite.analysis.units import counted, moment
from omnistat_lite.findings.evidence import Evidence, GpuEvidence, Loss, NotChecked
from omnistat_lite.findings.found import Found, Ongoing, few
from omnistat_lite.findings.rule import Live, Rule

HEADING = "Hardware"


class EccErrors(Rule):
    """A GPU's memory had an uncorrected error, or {corrected_errors} corrected ones. Example: "node1 GPU 0
    had 1 uncorrected error." Tell your administrators, and run the job again. Ignore it if all were
    corrected, because your results are then sound.
    """

    name = "ecc-errors"
    topic = "ECC errors"
    about_efficiency = False
    is_grave = True
    live = Live.FOR_GOOD  # the results stay in doubt

    def check(self, seen: Evidence) -> Found | None:
        counts = {
            gpu: (gpu.usage.ecc_uncorrected or 0, gpu.usage.ecc_corrected or 0)
            for gpu in seen.our_gpus()
            if (gpu.usage.ecc_corrected, gpu.usage.ecc_uncorrected) != (None, None)
        }
        if not counts:
            raise NotChecked("the GPUs do not report it")
        least = max(seen.limits.corrected_errors, 1)
        if not (hit := [gpu for gpu, (fatal, mended) in counts.items() if fatal or mended >= least]):
            return None
        fatal, mended = (round(sum(counts[gpu][kind] for gpu in hit)) for kind in (0, 1))
        found = Found("critical" if fatal else "warning", gpus=dict.fromkeys(hit, Loss()))
        if fatal:
            found.ongoing = Ongoing(0)
            found.advise("Do not trust this run's results.")
        kinds = {"uncorrected ECC error": fatal, "corrected ECC error": mended}
        errors = " and ".join(counted(count, kind) for kind, count in kinds.items() if count)
        worst = max(hit, key=counts.__getitem__)
        blocks = worst.usage.faulty_blocks
        part = f"its {'block' if len(blocks) == 1 else 'blocks'} {few(blocks)}" if blocks else "its memory"
        return found.say(f"{found.who} had {errors}.", ticket(seen, worst, "had ECC errors", part))


def ticket(seen: Evidence, gpu: GpuEvidence, fault: str, part: str) -> str:
    """The advice to report a faulty GPU, with all by which an administrator finds it."""
    usage, job = gpu.usage, seen.summary.job
    model = ", ".join(filter(None, (usage.model, usage.uuid))) or usage.vendor
    return (
        f'Tell the administrators: "GPU {usage.card} of {usage.node} ({model}) {fault} in job {job.id},'
        f' between {moment(job.start)} and {moment(job.end)}. Please check {part}."'
        f" {seen.scheduler.exclusion_words(usage.node)}"
    ).strip()

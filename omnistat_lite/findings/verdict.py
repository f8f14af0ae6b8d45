"""Runs every rule, and keeps in the summary what each found, passed or could not check."""

from __future__ import annotations

from omnistat_lite.analysis.finding import Check, Finding
from omnistat_lite.analysis.next_time import granted
from omnistat_lite.analysis.summary import SEVERITIES
from omnistat_lite.analysis.units import number
from omnistat_lite.errors import describe
from omnistat_lite.findings.evidence import Evidence, GpuEvidence, NotApplicable, NotChecked
from omnistat_lite.findings.found import Found
from omnistat_lite.findings.rule import Rule
from omnistat_lite.findings.rules import RULES


def judge(seen: Evidence) -> None:
    summary = seen.summary
    summary.checks = [_run(rule, seen) for rule in RULES]
    summary.findings.sort(key=lambda finding: (not seen.found[finding.rule].is_the_ending, *_rank(finding)))
    applying = [(rule, check) for rule, check in zip(RULES, summary.checks) if check.applies]
    skipped = [(rule, check) for rule, check in applying if check.result == "skipped"]
    mostly = "most rules could not be checked" if 2 * len(skipped) > len(applying) else None
    summary.why_not_judged = next((check.reason for rule, check in skipped if rule.judges), mostly)
    summary.judged = summary.why_not_judged is None


def _run(rule: Rule, seen: Evidence) -> Check:
    try:
        if not (found := rule.check(seen)):
            return Check(rule.name, "passed", None, rule.topic)
        seen.summary.findings.append(_finding(rule, found, seen))
    except NotApplicable as skipped:
        return Check(rule.name, "skipped", str(skipped), rule.topic, applies=False)
    except NotChecked as skipped:
        return Check(rule.name, "skipped", str(skipped), rule.topic, leaves_doubt=rule.vouches)
    except Exception as error:  # a fault in one rule must not cost the report
        reason = f"omnistat-lite's rule {rule.name} failed: {describe(error)}"
        return Check(rule.name, "skipped", reason, rule.topic, leaves_doubt=True)
    seen.found[rule.name] = found
    seen.explained.update(found.explains)
    return Check(rule.name, "found", None, rule.topic)


def _rank(found: Finding) -> tuple[int, float, float]:
    return SEVERITIES.index(found.severity), -(found.wasted_gpu_hours or 0), -(found.wasted_core_hours or 0)


def _finding(rule: Rule, found: Found, seen: Evidence) -> Finding:
    job, evidence, advice = seen.summary.job, [*found.evidence], [*found.advice]
    # A step or a phase does not show what the job needs.
    if request := found.request if seen.whole else None:
        wanted = granted(seen.summary).changing({request.what: request.amount})
        advice.append(found.asking.format(seen.scheduler.request_words(wanted)))
    waste = {
        "GPU-hours": sum(loss.seconds for loss in found.gpus.values()) / 3600,
        "core-hours": found.core_seconds / 3600 if found.core_seconds > 0 else 0,
        "kWh": sum(loss.joules for gpu, loss in found.gpus.items() if _has_own_power(gpu, found)) / 3.6e6,
    }
    if amounts := [f"{number(amount)} {unit}" for unit, amount in waste.items() if amount >= 0.005]:
        evidence.append(f"Wasted: {', '.join(amounts)}.")
    if found.gpus and job.whole_nodes_only:
        evidence.append("This takes every GPU of its nodes to be the job's.")
    return Finding(
        rule.name,
        found.severity,
        " ".join(evidence),
        " ".join(filter(None, advice)),
        found.node_names,
        found.gpu_names,
        wasted_gpu_hours=waste["GPU-hours"] or None,
        wasted_core_hours=waste["core-hours"] or None,
        wasted_kwh=waste["kWh"] or None,
        request=request,
        caveats=rule.caveats.by_figure(),
        about_efficiency=rule.about_efficiency,
        slows_gpus=found.slows_gpus,
    )


def _has_own_power(gpu: GpuEvidence, found: Found) -> bool:
    """A reading that covers several dies is not laid to one of them while another may be working."""
    if gpu.usage.power_scope in ("shared", "apu"):
        return all(sibling in found.gpus for sibling in gpu.node.gpus)
    return gpu.usage.power_scope != "elsewhere"

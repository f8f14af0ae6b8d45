"""Runs every rule, and keeps in the summary what each found, passed or could not check."""

from __future__ import annotations

from dataclasses import replace

from omnistat_lite.analysis.finding import Check, Finding
from omnistat_lite.analysis.next_time import NOTICEABLY_LONGER, granted
from omnistat_lite.analysis.summary import NODE_FAILED, SEVERITIES
from omnistat_lite.analysis.units import number, show
from omnistat_lite.errors import describe
from omnistat_lite.findings.evidence import Evidence, GpuEvidence, NotApplicable, NotChecked
from omnistat_lite.findings.found import Found
from omnistat_lite.findings.gain import gain_of
from omnistat_lite.findings.rule import Rule
from omnistat_lite.findings.rules import RULES
from omnistat_lite.findings.rules.endings import JobFailed

_MOST_WAITED = 0.05  # of the job's time


def judge(seen: Evidence) -> None:
    summary, components = seen.summary, _components(seen)
    summary.checks = [
        min((_run(rule, part) for part in (components if rule.by_component else [seen])), key=_weight)
        for rule in RULES
    ]
    rules = {rule.name: rule for rule in RULES}
    summary.findings.sort(key=lambda finding: _rank(finding, rules[finding.rule], seen))
    applying = [(rule, check) for rule, check in zip(RULES, summary.checks) if check.applies]
    skipped = [(rule, check) for rule, check in applying if check.result == "skipped"]
    mostly = "most rules could not be checked" if 2 * len(skipped) > len(applying) else None
    summary.why_not_judged = next((check.reason for rule, check in skipped if rule.judges), mostly)
    summary.judged = summary.why_not_judged is None


def _components(seen: Evidence) -> list[Evidence]:
    """The evidence on each component of a heterogeneous job. They share what has been found."""
    parts = [
        replace(seen, nodes=nodes, component=place)
        for place, component in enumerate(seen.summary.job.components)
        if (nodes := [node for node in seen.nodes if node.usage.node in component.nodes])
    ]
    return parts if parts and sum(len(each.nodes) for each in parts) == len(seen.nodes) else [seen]


def _weight(check: Check) -> tuple[bool, bool, bool]:
    """Of the components' checks, a finding counts first, and then one that could not be made."""
    return check.result != "found", not check.applies, check.result == "passed"


def _run(rule: Rule, seen: Evidence) -> Check:
    try:
        found = rule.check(seen)  # first, since the rule may not apply at all
        _require_a_fair_record(rule, seen)
        if not found:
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


def _require_a_fair_record(rule: Rule, seen: Evidence) -> None:
    """Raises NotChecked where the samples tell of an accident, and not of the program."""
    job, coverage = seen.summary.job, seen.summary.coverage
    if coverage.lost_on and rule.name != JobFailed.name:
        raise NotChecked("the central server has lost samples")
    # The scheduler takes minutes to give up on a node, and all the others wait for it meanwhile.
    waits = [(gap.end - gap.start).total_seconds() for gap in coverage.gaps if gap.reason == NODE_FAILED]
    seems_stalled = rule.allows_stop and (waits or job.ending == "node-failure")
    if seems_stalled or (rule.about_efficiency and max(waits, default=0) > _MOST_WAITED * job.run_seconds):
        raise NotChecked("the other nodes waited for the one that failed")


def _rank(finding: Finding, rule: Rule, seen: Evidence) -> tuple[float, ...]:
    """How the job ended comes first, then failures and wrong results, and then the rest by their gain."""
    severity = SEVERITIES.index(finding.severity)
    if seen.found[rule.name].is_the_ending:
        return (0,)
    if rule.is_grave and finding.severity != "info":
        return 1, severity
    gpu_hours, core_hours = finding.max_saved_gpu_hours or 0, finding.max_saved_core_hours or 0
    return 2, -(gpu_hours if seen.gpus else core_hours), -(finding.max_speedup or 1), severity, -core_hours


def _finding(rule: Rule, found: Found, seen: Evidence) -> Finding:
    job, evidence, advice = seen.summary.job, [*found.evidence], [*found.advice]
    if seen.component is not None:
        evidence.append(f"That is component {seen.component} of the job.")
    # A step or a phase does not show what the job needs, and components do not ask alike.
    is_clear = seen.component is not None or len(job.components) < 2
    if request := found.request if seen.whole and (is_clear or found.asks_for_time) else None:
        wanted = granted(seen.summary, seen.component).changing({request.what: request.amount})
        advice.append(found.asking.format(seen.scheduler.request_words(wanted)))
        if found.slower > NOTICEABLY_LONGER:
            advice.append(f"It would then take up to {show(found.slower * job.run_seconds, 'seconds')}.")
    # How much faster the whole job would be is unknown from one component, or from a run that broke off.
    gain = gain_of(
        found, seen, speeds_up=seen.component is None and job.ending in ("completed", "time-limit")
    )
    if job.ending and seen.whole:
        advice.append(str(gain))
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
        max_speedup=gain.speedup,
        max_saved_gpu_hours=gain.gpu_hours or None,
        max_saved_core_hours=gain.core_hours or None,
        request=request,
        slower=found.slower,
        component=seen.component,
        caveats=rule.caveats.by_figure(),
        about_efficiency=rule.about_efficiency,
        slows_gpus=found.slows_gpus,
    )


def _has_own_power(gpu: GpuEvidence, found: Found) -> bool:
    """A reading that covers several dies is not laid to one of them while another may be working."""
    if gpu.usage.power_scope in ("shared", "apu"):
        return all(sibling in found.gpus for sibling in gpu.node.gpus)
    return gpu.usage.power_scope != "elsewhere"

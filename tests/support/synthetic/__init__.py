"""Generated jobs whose faults are known, to score the findings against. None of it is measured."""

from support.synthetic.activity import Scenario
from support.synthetic.recording import write_job
from support.synthetic.scenarios import example, scenarios
from support.synthetic.scoring import score, summarized_jobs

__all__ = ["Scenario", "example", "scenarios", "score", "summarized_jobs", "write_job"]

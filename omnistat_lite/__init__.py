"""omnistat-lite: what a batch job did with its hardware. Every submodule is internal."""

from omnistat_lite.marks import fom, phase

__all__ = ["fom", "phase"]
__version__ = "0.1.0"

"""The units that reports print. They live with the analysis, whose findings are sentences too."""

from omnistat_lite.analysis.units import NOT_MEASURED, counted, moment, number, show

__all__ = ["NOT_MEASURED", "counted", "moment", "number", "show"]

"""Samples on a clock, journals and serves HTTP."""

"""A job's facts and its folder."""

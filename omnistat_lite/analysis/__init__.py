"""Turns queries into one typed summary of a job."""

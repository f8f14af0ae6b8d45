"""Chooses the job that a reader means, and opens it for reading."""

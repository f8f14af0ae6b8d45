"""Reads a database that Omnistat wrote. A job is copied out of it in our shape, and then read like any."""

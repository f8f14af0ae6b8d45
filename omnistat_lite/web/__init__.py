"""Serves a Flask app and checks who calls."""

"""Turns a summary into the JSON that programs read."""

from __future__ import annotations

from dataclasses import fields, is_dataclass
from datetime import datetime
from typing import Any

# The metadata of a field that the reports need, but that programs are not offered
INTERNAL = {"internal": True}


def published(value: Any) -> Any:
    if is_dataclass(value):
        own = (each.name for each in fields(value) if each.metadata != INTERNAL)
        return {name: published(getattr(value, name)) for name in own}
    if isinstance(value, dict):
        return {key: published(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(published, value))
    return value.isoformat(timespec="milliseconds") if isinstance(value, datetime) else value

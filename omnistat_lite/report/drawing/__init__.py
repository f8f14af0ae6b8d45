"""All that touches matplotlib, which is first imported here, where the user's settings cannot upset it."""

import logging
import os

_backend = os.environ.pop("MPLBACKEND", None)  # one that is not installed fails the import
_log = logging.getLogger("matplotlib")
_level = _log.level
_log.setLevel(logging.ERROR)  # it would remark on a stale matplotlibrc, its font cache or a read-only home
try:
    import matplotlib.font_manager  # noqa: F401
finally:
    _log.setLevel(_level)
    if _backend is not None:
        os.environ["MPLBACKEND"] = _backend

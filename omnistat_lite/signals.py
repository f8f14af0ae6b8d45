"""The signals that schedulers send to a job."""

from __future__ import annotations

import os
import signal

# What they send to a whole job before they end it, and what they send only as a warning.
ENDING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)
STOP_SIGNALS = (*ENDING_SIGNALS, signal.SIGINT, signal.SIGQUIT)  # at which we make haste
WARNING_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU, signal.SIGQUIT)
NOTICES = (*ENDING_SIGNALS, *WARNING_SIGNALS, signal.SIGINT)
# `run` learns from a helper of its own whether a signal went to the whole job. This is how it is known.
WITNESS, WITNESS_VARIABLE = "/bin/cat", "OMNISTAT_LITE_WITNESS"


def signal_pipe(*numbers: int) -> int:
    """A descriptor that gets a byte for each of these signals, which do nothing else from now on.

    A handler would not do: for a signal that comes just as a wait begins, it runs only after that wait.
    """
    signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    return signals

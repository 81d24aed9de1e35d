"""The worker process: `python -m acinus.viewer.jobs.worker PROJECT_OPTIONS_JSON NICENESS`.

It exits when its standard input closes, which also happens if the server dies.
"""

import _thread
import json
import logging
import os
import queue
import sys
import threading
import time
from contextlib import suppress
from typing import TextIO

from acinus.errors import AcinusError, describe_internal_error
from acinus.progress import Progress
from acinus.viewer.jobs.protocol import decode_request, encode_line

# The time that an interrupted job has to remove its staging directories.
CLEANUP_TIMEOUT_S = 20
UPDATE_INTERVAL_S = 0.1
STDIN_DESCRIPTOR = 0
STDOUT_DESCRIPTOR = 1
STDERR_DESCRIPTOR = 2


class _PipeProgress(Progress):
    """Sends progress to the server, with at most one update of a step every UPDATE_INTERVAL_S."""

    def __init__(self, event_pipe: TextIO, input_closed: threading.Event) -> None:
        self._event_pipe = event_pipe
        self._input_closed = input_closed
        self._last_task = ""
        self._last_update_time = 0.0

    def update(self, task: str, fraction: float) -> None:
        # A library may have suppressed the first KeyboardInterrupt.
        if self._input_closed.is_set() and fraction < 1:
            raise KeyboardInterrupt
        now = time.monotonic()
        if fraction >= 1 or task != self._last_task or now > self._last_update_time + UPDATE_INTERVAL_S:
            self._last_task = task
            self._last_update_time = now
            _send_event(self._event_pipe, "update", task, fraction)

    def note(self, message: str) -> None:
        _send_event(self._event_pipe, "note", message)

    def warn(self, message: str) -> None:
        _send_event(self._event_pipe, "warning", message)

    def fail(self, message: str) -> None:
        _send_event(self._event_pipe, "failure", message)


def main() -> None:
    """Answer requests until standard input closes."""
    request_pipe, event_pipe = _detach_standard_streams()
    if hasattr(os, "nice"):
        os.nice(int(sys.argv[2]))
    request_lines = queue.SimpleQueue[str]()
    input_closed = threading.Event()
    threading.Thread(
        target=_read_requests, args=(request_pipe, request_lines, input_closed), daemon=True
    ).start()

    # These imports are slow, so they follow the change of priority and can be interrupted.
    from acinus.viewer.jobs.handlers import RequestDispatcher
    from acinus.viewer.project import ProjectOptions

    options = ProjectOptions(**json.loads(sys.argv[1]))
    dispatcher = RequestDispatcher(options, _PipeProgress(event_pipe, input_closed))
    while line := request_lines.get():
        try:
            _send_event(event_pipe, "result", dispatcher.run_request(decode_request(line)))
        except (AcinusError, OSError) as error:
            _send_event(event_pipe, "error", str(error))
        except Exception as error:
            logging.getLogger("acinus").exception("request %s failed", line.strip())
            _send_event(event_pipe, "error", describe_internal_error(error))


def _detach_standard_streams() -> tuple[TextIO, TextIO]:
    """Return private copies of standard input and output, so that no library reads or prints on the pipes."""
    request_pipe = os.fdopen(os.dup(STDIN_DESCRIPTOR))
    event_pipe = os.fdopen(os.dup(STDOUT_DESCRIPTOR), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), STDIN_DESCRIPTOR)
    os.dup2(STDERR_DESCRIPTOR, STDOUT_DESCRIPTOR)
    return request_pipe, event_pipe


def _read_requests(
    request_pipe: TextIO, request_lines: queue.SimpleQueue[str], input_closed: threading.Event
) -> None:
    """Queue each request. When the pipe closes, interrupt the main thread and later force an exit."""
    for line in request_pipe:
        request_lines.put(line)
    input_closed.set()
    _thread.interrupt_main()
    request_lines.put("")
    time.sleep(CLEANUP_TIMEOUT_S)
    os._exit(1)


def _send_event(event_pipe: TextIO, *parts: object) -> None:
    with suppress(OSError):
        event_pipe.write(encode_line(*parts))


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
    os._exit(0)

"""The server's handle on a worker process, which keeps pages responsive and can be interrupted."""

import json
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from acinus.errors import AcinusError
from acinus.viewer.jobs.protocol import WorkerRequest, encode_request
from acinus.viewer.project import ProjectOptions

WORKER_MODULE = "acinus.viewer.jobs.worker"

# Takes the type of a progress event, and its arguments.
type EventListener = Callable[[str, list[Any]], None]


class WorkerClient:
    """Starts a worker process, and sends it one request at a time."""

    def __init__(self, options: ProjectOptions, niceness: int) -> None:
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", WORKER_MODULE, json.dumps(asdict(options)), str(niceness)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            creationflags=getattr(subprocess, "BELOW_NORMAL_PRIORITY_CLASS", 0),
        )
        assert self._process.stdin
        assert self._process.stdout
        self._request_pipe = self._process.stdin
        self._event_pipe = self._process.stdout

    @property
    def is_alive(self) -> bool:
        """Whether the process is running."""
        return self._process.poll() is None

    def run_request(self, request: WorkerRequest, on_event: EventListener | None = None) -> Any:
        """Return the JSON result of `request`, or raise `AcinusError`. `on_event` receives its progress."""
        # A closed pipe raises OSError or ValueError, and a truncated line ValueError.
        with self._lock, suppress(OSError, ValueError):
            self._request_pipe.write(encode_request(request).encode())
            self._request_pipe.flush()
            for line in self._event_pipe:
                event_type, *arguments = json.loads(line)
                if event_type == "error":
                    raise AcinusError(arguments[0])
                if event_type == "result":
                    return arguments[0]
                if on_event:
                    on_event(event_type, arguments)
        raise AcinusError("the job's process ended early; it may have run out of memory")

    def interrupt(self) -> None:
        """Close the worker's input, which makes it abandon its request and exit."""
        with suppress(OSError):
            self._request_pipe.close()

    def close(self) -> None:
        """Interrupt the worker, and wait until it has exited."""
        self.interrupt()
        self._process.wait()
        with self._lock:
            self._event_pipe.close()

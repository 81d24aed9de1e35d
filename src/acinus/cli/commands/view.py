"""The foreground loop of `acinus view`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from acinus.viewer.server import Viewer


def serve_until_interrupted(viewer: Viewer, arguments: Mapping[str, Any]) -> None:
    """Print the viewer's address, and stop it on Ctrl+C."""
    with viewer, suppress(KeyboardInterrupt):
        print(
            f"acinus is at {viewer.url}\nEvery edit is saved at once. Press Ctrl+C here to stop.", flush=True
        )
        viewer.wait()

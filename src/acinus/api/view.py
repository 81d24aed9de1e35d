"""`view`: the browser interface for annotating, training, reviewing and reporting."""

from __future__ import annotations

from typing import TYPE_CHECKING

from acinus.utils.filesystem import StrPath

if TYPE_CHECKING:
    from acinus.viewer.server import Viewer


def view(
    path: StrPath,
    *,
    mpp: float | None = None,
    model: StrPath | None = None,
    port: int = 0,
    browser: bool = True,
    follow_links: bool = False,
) -> Viewer:
    """Outline, train, review and report in a browser.

    Starts a server that only this machine can reach, and returns at once.

    Args:
        path: A folder of slides, a study or a registration.
        mpp: The slides' µm per pixel, in place of what their files say. A sample sheet's value overrides it.
        model: A further model to use or continue training from.
        port: The port to listen on. With 0, any free port is used.
        browser: Whether to open the page in the default browser.
        follow_links: Whether to also open links that lead out of the folder.

    Returns:
        The running server. It stops on `stop()` or at the end of a `with` block.

    Raises:
        AcinusError: If `path` holds no slides or results, or `mpp`, `model` or `port` cannot be used.
    """
    from acinus.viewer.project import Project, ProjectOptions
    from acinus.viewer.server import start_viewer

    options = ProjectOptions(str(path), mpp, None if model is None else str(model), follow_links)
    return start_viewer(Project(options), port, open_browser=browser)

"""The public function `register`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from acinus.progress import Progress
from acinus.utils.filesystem import StrPath, to_path_list

if TYPE_CHECKING:
    from acinus.registration.store import Registration


def register(
    fixed: StrPath,
    moving: StrPath,
    out: StrPath,
    *,
    mpp: float | None = None,
    moving_mpp: float | None = None,
    landmarks: StrPath | Iterable[StrPath] = (),
    lesions: StrPath | None = None,
    points: StrPath | None = None,
    outlines: StrPath | None = None,
    mask: StrPath | None = None,
    image: bool = False,
    back: bool = False,
    workers: int | None = None,
    progress: Progress | None = None,
) -> Registration:
    """Align a serial section to its H&E slide.

    Writes the transform, the verdict and an image for checking them, check.jpg. Coordinates are
    full-resolution pixels.

    Args:
        fixed: The H&E slide.
        moving: The IHC or fluorescent slide.
        out: The directory for the result. It may hold an earlier registration of the same slides.
        mpp: The slides' scale in µm per pixel. The default is the scale in each file.
        moving_mpp: The moving slide's scale in µm per pixel, if it differs from `mpp`.
        landmarks: Corresponding points, for sections that do not match without them: one table with the
            columns fixed_x, fixed_y, moving_x and moving_y, or two tables with x and y, the fixed slide's
            first.
        lesions: Outlines of lesions on the fixed slide. Each is aligned more closely, and gets a verdict in
            lesions.csv.
        points: A table with x and y on the moving slide, to transform to the fixed slide as points.csv.
        outlines: Outlines on the moving slide, to transform to the fixed slide as outlines.geojson.
        mask: A mask of the moving slide, of any resolution, to transform to the fixed slide as mask.ome.tif.
        image: Write the moving slide, warped onto the fixed slide, as moving.ome.tif.
        back: Transform `points` and `outlines` from the fixed slide to the moving slide instead.
        workers: The number of threads. The default is one for each core.
        progress: Receives progress and warnings. The default logs them.

    Returns:
        The registration, with its `record` and the methods `to_fixed` and `to_moving`.

    Raises:
        RegistrationError: If `out` has other files that would be overwritten, or the sections do not match.
            The verdict and check.jpg of a failure are saved, unless `out` holds a successful registration.
        AcinusError: If an input cannot be read, or `back` is combined with `mask` or `image`.
    """
    from acinus.registration.slide_pair import RegistrationRequest, register_slide_pair
    from acinus.slides import SlideInput
    from acinus.utils.concurrency import resolve_worker_count

    worker_count = resolve_worker_count(workers)
    request = RegistrationRequest(
        fixed=SlideInput(Path(fixed), mpp=mpp),
        moving=SlideInput(Path(moving), mpp=moving_mpp or mpp),
        output_directory=Path(out),
        landmark_paths=to_path_list(landmarks),
        lesions_path=Path(lesions) if lesions else None,
        points_path=Path(points) if points else None,
        annotations_path=Path(outlines) if outlines else None,
        mask_path=Path(mask) if mask else None,
        write_image=image,
        to_moving=back,
    )
    return register_slide_pair(request, worker_count, progress or Progress())

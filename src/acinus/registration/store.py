"""A stored registration, which transforms points, annotations and images between its slides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import ArrayLike

from acinus.annotations.annotation_set import Annotation
from acinus.annotations.polygons import repair_geometry
from acinus.errors import RegistrationError
from acinus.geometry import Array, Box
from acinus.registration.transform import PiecewiseTransform
from acinus.registration.warp import warp_region
from acinus.slides import Slide
from acinus.study.registration_records import TRANSFORM_FILE, RegistrationRecord
from acinus.utils.filesystem import StrPath

COORDINATE_DECIMALS = 2

# Returns the pixels of a box, given the box and its downsample factor from full resolution.
type RegionReader = Callable[[Box, float], Array]


@dataclass(frozen=True)
class Registration:
    """The alignment of a moving slide to a fixed slide, as returned by `register` and `open_registration`.

    If the registration failed, `record` can be read, but every method raises `RegistrationError`.

    Attributes:
        folder: The directory that contains the registration's files.
        record: The content of `registration.json`: the `verdict`, the two slides, and the alignment of each
            tissue fragment (`pieces`) and lesion (`lesions`).
    """

    folder: Path
    record: RegistrationRecord = field(repr=False)

    @cached_property
    def transform(self) -> PiecewiseTransform:
        """The transform between the slides, in µm. It is read on first use."""
        if self.record.verdict == "failed":
            raise RegistrationError(f"{self.folder}: this registration failed, so it has no transform")
        return PiecewiseTransform.load(self.folder / TRANSFORM_FILE)

    def to_fixed(self, points: ArrayLike) -> Array:
        """Transform points from the moving slide to the fixed slide.

        Args:
            points: Rows of x and y, or one x and y, in the moving slide's full-resolution pixels.

        Returns:
            An array of shape (point_count, 2) in the fixed slide's full-resolution pixels. A point on
            unmatched tissue becomes NaN.
        """
        moving_px: Array = np.reshape(points, (-1, 2))
        fixed_um = self.transform.to_fixed(moving_px * self.record.moving.um_per_px)
        return fixed_um / self.record.fixed.um_per_px

    def to_moving(self, points: ArrayLike) -> Array:
        """Transform points from the fixed slide to the moving slide.

        Args:
            points: Rows of x and y, or one x and y, in the fixed slide's full-resolution pixels.

        Returns:
            An array of shape (point_count, 2) in the moving slide's full-resolution pixels. A point on
            unmatched tissue becomes NaN.
        """
        fixed_px: Array = np.reshape(points, (-1, 2))
        moving_um = self.transform.to_moving(fixed_px * self.record.fixed.um_per_px)
        return moving_um / self.record.moving.um_per_px

    def transform_annotations(
        self, annotations: Sequence[Annotation], to_moving: bool = False
    ) -> list[Annotation]:
        """Transform annotations from the moving slide to the fixed slide, or the reverse.

        Each polygon is transformed as a whole, with the tissue fragment that its interior point is on.

        Args:
            annotations: Annotations in the source slide's full-resolution pixels.
            to_moving: Whether the source is the fixed slide instead of the moving slide.

        Returns:
            The annotations in the other slide's full-resolution pixels. Polygons on unmatched tissue are
            omitted, and so are annotations with no polygon left.
        """
        max_segment_um = self.transform.cell_um / 2
        source = self.record.fixed if to_moving else self.record.moving
        transformed_annotations = []
        for annotation in annotations:
            geometry_um = shapely.transform(annotation.geometry, lambda xy_px: xy_px * source.um_per_px)
            polygons_um = shapely.get_parts(shapely.segmentize(geometry_um, max_segment_um))
            results = [self._transform_polygon(polygon_um, to_moving) for polygon_um in polygons_um]
            polygons_px = [polygon for polygon in results if polygon is not None]
            if polygons_px:
                transformed_annotations.append(replace(annotation, geometry=shapely.union_all(polygons_px)))
        return transformed_annotations

    def read_warped_region(
        self,
        read_moving_region: RegionReader,
        box: Box,
        downsample: float,
        fill_value: int,
        is_label_image: bool = False,
    ) -> Array | None:
        """Return a region of the fixed slide, filled with pixels of an image of the moving slide.

        Args:
            read_moving_region: Returns the pixels of a box of the moving slide, given the box and its
                downsample factor from full resolution.
            box: The region of the fixed slide, in pixels of `downsample`.
            downsample: Full-resolution pixels of the fixed slide per pixel of `box`.
            fill_value: The value of pixels that are not near matched tissue.
            is_label_image: Whether to use nearest-neighbor interpolation instead of bilinear.

        Returns:
            An image of `box.shape`, or None if no matched tissue is near `box`.
        """
        fixed_um_per_px = downsample * self.record.fixed.um_per_px
        moving_downsample = max(1.0, fixed_um_per_px / self.record.moving.um_per_px)
        return warp_region(
            self.transform,
            lambda moving_box: read_moving_region(moving_box, moving_downsample),
            box,
            fixed_um_per_px,
            moving_downsample * self.record.moving.um_per_px,
            fill_value,
            is_label_image,
        )

    def _transform_polygon(self, polygon_um: shapely.Geometry, to_moving: bool) -> shapely.Geometry | None:
        """Return a polygon in the target slide's pixels, or None if it is on unmatched tissue."""
        interior_point_um = shapely.get_coordinates(polygon_um.representative_point())
        fixed_point_um = interior_point_um if to_moving else self.transform.to_fixed(interior_point_um)
        if not np.isfinite(fixed_point_um).all():
            return None
        fragment_ids, _ = self.transform.find_nearest_fragments(fixed_point_um)
        fragment_id = int(fragment_ids[0])
        if fragment_id <= 0:
            return None
        fragment = self.transform.fragments[fragment_id - 1]
        target = self.record.moving if to_moving else self.record.fixed
        target_um = shapely.transform(polygon_um, fragment.to_moving if to_moving else fragment.to_fixed)
        target_px = shapely.transform(
            target_um, lambda xy_um: (xy_um / target.um_per_px).round(COORDINATE_DECIMALS)
        )
        return repair_geometry(target_px)


def open_registration(folder: StrPath) -> Registration:
    """Open a stored registration.

    Args:
        folder: The output directory of `register`, or one slide's result directory from `markers`.

    Returns:
        The registration, even if its verdict is "failed".

    Raises:
        RegistrationError: If `folder` has no readable `registration.json`.
    """
    directory = Path(folder)
    return Registration(directory, RegistrationRecord.from_directory(directory))


def read_rgb_at_downsample(slide: Slide, box: Box, downsample: float) -> Array:
    """Return the RGB pixels of `box`, which is on a grid `downsample` times coarser than full resolution."""
    return slide.read_nearest_level(box, downsample * slide.um_per_px)

"""The types of path parameters that several routes share."""

from typing import Annotated

from fastapi import Path

# A zoom level: the image is downsampled by `2**level`.
type TileLevel = Annotated[int, Path(ge=0, le=20)]
# A tile's column or row.
type TileIndex = Annotated[int, Path(ge=0, le=10_000)]

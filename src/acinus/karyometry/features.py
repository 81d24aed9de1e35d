"""The complete feature set of a tile's nuclei. docs/features.md defines each feature."""

from acinus.geometry import Array
from acinus.karyometry.chromatin import compute_chromatin_features
from acinus.karyometry.contours import NucleusContours
from acinus.karyometry.density import compute_optical_density_features
from acinus.karyometry.instance_decoder import NucleusInstances
from acinus.karyometry.pixel_table import NuclearPixels
from acinus.karyometry.shape import compute_shape_features
from acinus.karyometry.texture import compute_texture_features
from acinus.tissue import WhitePoint

# Texture features are comparable only at a fixed pixel size. That of a 20× scan is the coarsest useful one.
NUCLEI_UM_PER_PX = 0.5


def compute_nuclear_features(
    nuclei: NucleusInstances, contours: NucleusContours, rgb: Array, white_point: WhitePoint
) -> dict[str, Array]:
    """Return an array for each feature name, with an element for each nucleus.

    Args:
        nuclei: The nuclei, in pixels of `rgb`.
        contours: Their contours, from `trace_nucleus_contours`.
        rgb: A uint8 image at NUCLEI_UM_PER_PX.
        white_point: The RGB value of the slide background.
    """
    pixels = NuclearPixels.from_tile(nuclei, rgb, white_point, NUCLEI_UM_PER_PX)
    return (
        compute_shape_features(contours, NUCLEI_UM_PER_PX)
        | compute_optical_density_features(pixels)
        | compute_texture_features(pixels)
        | compute_chromatin_features(pixels)
    )

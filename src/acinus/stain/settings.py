"""The stain settings of a recipe, and the targets of normalization. Field names are stored keys.

Fitted parameters are vectors, so that they can be averaged and interpolated. Reinhard's has the CIELAB means,
the standard deviations and the white lightness (7 values). That of Macenko and Vahadane has the hematoxylin
vector, the eosin vector and the two maximum concentrations (8 values).
"""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from acinus.geometry import Array
from acinus.utils.serialization import FrozenModel

type NormalizationMethod = Literal["reinhard", "macenko", "vahadane"]
NORMALIZATION_METHODS: tuple[NormalizationMethod, ...] = ("reinhard", "macenko", "vahadane")

# The background intensity after white balancing, which is also the incident intensity of Macenko's method.
BALANCED_BACKGROUND_LEVEL = 240

type PositiveNumber = Annotated[float, Field(gt=0)]


class LabTarget(FrozenModel):
    """The target of Reinhard's method: the mean and standard deviation of stained pixels in CIELAB."""

    mean: tuple[float, float, float]
    sd: tuple[PositiveNumber, PositiveNumber, PositiveNumber]


class StainMatrixTarget(FrozenModel):
    """The target of Macenko's and Vahadane's methods."""

    # Each stain's optical density in red, green and blue.
    haematoxylin: tuple[float, float, float]
    eosin: tuple[float, float, float]
    # The 99th percentile of each stain's concentration.
    maxima: tuple[PositiveNumber, PositiveNumber]


# A `type` alias would add the name of the union to the field path in validation errors.
StainTarget = LabTarget | StainMatrixTarget

VISTA_TARGET = LabTarget(mean=(61.77, 19.99, -18.96), sd=(11.03, 6.85, 9.26))
GLASS_AI_TARGET = StainMatrixTarget(
    haematoxylin=(0.551, 0.863, 0.339), eosin=(0.171, 0.783, 0.334), maxima=(1.9705, 1.0308)
)


def get_published_stain_target(method: str) -> StainTarget:
    """Return VISTA's target for Reinhard's method, and GLASS-AI's for the others."""
    return VISTA_TARGET if method == "reinhard" else GLASS_AI_TARGET


def stain_target_to_vector(target: StainTarget) -> Array:
    """Return a target's values in the layout of a parameter vector."""
    return np.concatenate(list(target.model_dump().values()))


def stain_target_from_vector(method: str, parameters: Array) -> StainTarget:
    """Return the target with the values of a parameter vector that `method` fitted."""
    values = parameters.tolist()
    if method == "reinhard":
        return LabTarget(mean=values[:3], sd=values[3:6])
    return StainMatrixTarget(haematoxylin=values[:3], eosin=values[3:6], maxima=values[6:])


class StainSettings(FrozenModel):
    """The color preprocessing of a network's input."""

    # Whether each channel is first divided by the slide's white point.
    balance: bool = True
    method: Literal["none"] | NormalizationMethod = "none"
    # Whether parameters are fitted once for the slide, or for overlapping regions with a side of `region_um`.
    fit_by: Literal["slide", "region"] = "slide"
    region_um: Annotated[float, Field(ge=300, le=100_000)] = 2200
    # A pixel with every channel at or above this intensity is background, and is excluded from the fit.
    background_level: Annotated[int, Field(ge=100, le=256)] = 216
    # Reinhard only: whether lightness is first scaled so that its 95th percentile is white.
    stretch: bool = False
    # If None, training sets it to the median of its slides.
    target: StainTarget | Literal["published"] | None = None

    @model_validator(mode="after")
    def _validate_target_type(self) -> Self:
        expected_type = type(get_published_stain_target(self.method))
        if isinstance(self.target, FrozenModel) and not isinstance(self.target, expected_type):
            raise ValueError(
                f"the target is not of the kind that {self.method} needs: "
                f"expected the keys {', '.join(expected_type.model_fields)}"
            )
        return self

    @property
    def label(self) -> str:
        """A short description, such as "macenko by slide"."""
        return "none" if self.method == "none" else f"{self.method} by {self.fit_by}"

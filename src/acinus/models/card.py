"""The schema of `model.json`. Field names are stored keys, and many are part of the model's fingerprint."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, JsonValue, ModelWrapValidatorHandler, model_validator

from acinus.models.metrics import NucleiValidation, PatchValidation, SegmentationValidation
from acinus.recipes.classes import assign_default_colors, restrict_assessed_classes
from acinus.recipes.schema import (
    ClassThreshold,
    ModelUmPerPx,
    Recipe,
    TissueClasses,
    build_class_index,
    get_class_names,
)
from acinus.stain import StainTarget
from acinus.utils.names import normalize_name
from acinus.utils.serialization import FrozenModel

MODEL_FORMAT_VERSION = 1
# The side of a patch in the class map of a patch model.
MAP_PX_PER_PATCH = 16


class EncoderArchitecture(FrozenModel):
    """The arguments that rebuild a patch model's encoder with timm."""

    name: str
    arguments: dict[str, JsonValue]
    # The side that patches are resized to for the encoder.
    input_px: Annotated[int, Field(ge=16, le=1024)]


class TrainingSlide(FrozenModel):
    """A slide that a model was trained on."""

    name: str
    fingerprint: str


class TrainingMetadata(FrozenModel):
    """The data and settings of the run that trained a model."""

    slides: tuple[TrainingSlide, ...]
    # The number of animals, if they were identified.
    animals: int | None
    # By class name.
    labelled_area_um2: dict[str, float]
    # For a patch model: the number of patches of each class, and of images that could not be read.
    patches: dict[str, int] = Field(default_factory=dict)
    unreadable: int = 0
    encoder: str | None
    # The encoder that generated pseudo-labels, if any did.
    spread_by: str | None = None
    # The name of the model that supplied the initial weights. Its slides are included in `slides`.
    continued_from: str | None = None
    steps: int
    seconds: float
    seed: int
    device: str
    # The largest absolute difference between the outputs of the exported network and of PyTorch.
    onnx_max_difference: float
    # The median stain of the training slides by each normalization method, which `evaluate` compares.
    stain_targets: dict[str, StainTarget] = Field(default_factory=dict)


class ModelCard(FrozenModel):
    """The content of `model.json`. Validation returns the subclass that `kind` names."""

    MIN_CLASS_COUNT: ClassVar[int] = 2

    format_version: Literal[1] = 1
    kind: Literal["pixel", "neighbourhood", "nuclei", "patch"] = "pixel"
    description: str = ""
    license: str = ""
    # Known limitations, which every result of the model repeats as warnings.
    caveats: tuple[str, ...] = ()
    # Whether the model was trained on generated slides.
    synthetic: bool = False
    acinus_version: str
    # An ISO 8601 timestamp in UTC.
    created: str
    recipe: Recipe
    # The classes of the network's output channels: a subset of the recipe's, in the same order.
    classes: TissueClasses
    # The pixel size of the network's input.
    um_per_px: ModelUmPerPx
    # ICC profiles are not applied, in training or in inference.
    colour_profile: Literal["ignored"] = "ignored"
    # The edges of an input tile are multiples of this stride.
    stride_px: Annotated[int, Field(ge=1, le=128)]
    # The number of input pixels per output pixel, along each axis.
    output_stride_px: Annotated[int, Field(ge=1, le=128)]
    # The context that is added to each side of a tile, and cropped from the output.
    halo_px: Annotated[int, Field(ge=0, le=1024)]
    # The side of the input including the halo, if the network accepts only one size.
    window_px: Annotated[int, Field(ge=16, le=4096)] | None = None
    # The type of the network's output values.
    scores: Literal["logits", "probabilities"] = "logits"
    # Whether the output has a background channel after the class channels.
    background_score: bool = False
    # Probability thresholds by class name, in order of priority. A pixel that reaches none of them gets the
    # most probable class that has no threshold.
    cuts: dict[str, ClassThreshold] = Field(default_factory=dict)
    onnx_sha256: str
    # The SHA-256 of each file that the model was imported from, by file name.
    imported_from: dict[str, str] = Field(default_factory=dict)
    training: TrainingMetadata | None = None
    # For pixel and neighborhood models.
    validation: SegmentationValidation | None = None
    # For patch models.
    patch_validation: PatchValidation | None = None
    architecture: EncoderArchitecture | None = None
    # For nuclei models.
    nuclei_validation: NucleiValidation | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _select_variant(cls, content: Any, validate: ModelWrapValidatorHandler[Self]) -> ModelCard:
        if cls is ModelCard and isinstance(content, dict):
            card_type = CARD_TYPE_BY_KIND.get(str(content.get("kind", "pixel")))
            if card_type is not None:
                return card_type.model_validate(content)
        return validate(content)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if len(self.classes) < self.MIN_CLASS_COUNT:
            raise ValueError(f"expected at least {self.MIN_CLASS_COUNT} classes, got {len(self.classes)}")
        if self.stride_px % self.output_stride_px:
            raise ValueError(
                f"stride_px must be a multiple of output_stride_px ({self.output_stride_px}), "
                f"not {self.stride_px}"
            )
        if self.window_px and (self.window_px <= 2 * self.halo_px or self.stride_px > 1):
            raise ValueError(
                f"window_px ({self.window_px}) requires a stride_px of 1 (got {self.stride_px}) "
                f"and must exceed twice halo_px ({self.halo_px})"
            )
        value_by_name = build_class_index(self._map_classes)
        values = [value_by_name.get(normalize_name(name), 0) for name in get_class_names(self.classes)]
        if not all(values) or values != sorted(values):
            raise ValueError("the classes must be the recipe's, in its order")
        for name in self.cuts:
            if normalize_name(name) not in build_class_index(self.classes):
                raise ValueError(f"cuts has a threshold for {name!r}, which is not a class of the model")
        return self

    @property
    def patch_size_um(self) -> float:
        """The side of the network's fixed input window, or 0 if it has none."""
        return self.um_per_px * (self.window_px or 0)

    @property
    def map_um_per_px(self) -> float:
        """The pixel size of the class map."""
        return self.um_per_px

    @property
    def output_channel_count(self) -> int:
        """The number of channels in the network output."""
        return len(self.classes) + self.background_score

    @property
    def effective_recipe(self) -> Recipe:
        """The recipe of the class maps: it has a class for each map value, and assesses only `classes`."""
        recipe = self.recipe.model_copy(update={"classes": assign_default_colors(self._map_classes)})
        return restrict_assessed_classes(recipe, recipe.get_class_values(get_class_names(self.classes)))

    @property
    def _map_classes(self) -> TissueClasses:
        """The classes that define the map values, including any that the model was not trained on."""
        return self.recipe.classes or self.classes


class PixelModelCard(ModelCard):
    """A segmentation network that scores every pixel."""

    kind: Literal["pixel"] = "pixel"


# The other variants give `kind` no default, because a model's fingerprint omits fields at their defaults.
class NeighborhoodModelCard(ModelCard):
    """A nearest-neighbor classifier of pixel neighborhoods."""

    kind: Literal["neighbourhood"]


class NucleiModelCard(ModelCard):
    """An instance segmentation network for nuclei."""

    MIN_CLASS_COUNT: ClassVar[int] = 1

    kind: Literal["nuclei"]

    @property
    def output_channel_count(self) -> int:
        """A foreground logit, and the x and y offsets to the nucleus center."""
        return 3


class PatchModelCard(ModelCard):
    """A classifier that assigns one class to each square patch."""

    kind: Literal["patch"]

    @model_validator(mode="after")
    def _validate_patch_fields(self) -> Self:
        if not (self.window_px and self.recipe.patches and self.architecture):
            raise ValueError("a patch model requires window_px, architecture and recipe.patches")
        return self

    @property
    def map_um_per_px(self) -> float:
        """The pixel size of the class map, which has MAP_PX_PER_PATCH pixels along a patch's side."""
        return self.patch_size_um / MAP_PX_PER_PATCH


CARD_TYPE_BY_KIND: dict[str, type[ModelCard]] = {
    "pixel": PixelModelCard,
    "neighbourhood": NeighborhoodModelCard,
    "nuclei": NucleiModelCard,
    "patch": PatchModelCard,
}

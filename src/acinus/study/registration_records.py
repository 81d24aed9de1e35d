"""The schema of `registration.json`, and the names of a registration's files."""

from pathlib import Path
from typing import Literal, Self

from acinus.errors import RegistrationError
from acinus.study.records import SlideRecord
from acinus.utils.serialization import FrozenModel, read_versioned_document

REGISTRATION_FORMAT_VERSION = 1
REGISTRATION_RECORD_FILE = "registration.json"
TRANSFORM_FILE = "transform.npz"
REGISTRATION_CHECK_IMAGE_FILE = "check.jpg"

type RegistrationStatus = Literal["good", "partial", "by landmarks", "failed"]
type LesionAlignmentStatus = Literal["aligned", "poor", "distorted", "missing"]


class FragmentAlignment(FrozenModel):
    """The alignment of one tissue fragment of the fixed slide."""

    area_um2: float
    is_matched: bool = False
    # The moving fragment is the fixed one mirrored left to right, if this is set, and then rotated clockwise.
    is_mirrored: bool | None = None
    angle_deg: float | None = None
    # The correlation of the two fragments after alignment.
    agreement: float | None = None
    # The ratio of the match's score to that of the best alternative. None if only landmarks support it.
    lead: float | None = None


class LesionAlignment(FrozenModel):
    """The local alignment quality of one lesion of the fixed slide."""

    lesion_id: int
    verdict: LesionAlignmentStatus
    # The correlation of the two slides around the lesion. None if it is missing from the moving slide.
    agreement: float | None


class RegistrationRecord(FrozenModel):
    """The content of `registration.json`. The slides' paths are relative to its directory."""

    format_version: Literal[1] = 1
    # An ISO 8601 timestamp in UTC.
    created: str
    verdict: RegistrationStatus
    fixed: SlideRecord
    moving: SlideRecord
    # The pixel size at which the slides were aligned.
    um_per_px: float
    # The fraction of the fixed tissue that was matched.
    matched_share: float
    # The tissue fragments of the fixed slide.
    pieces: tuple[FragmentAlignment, ...]
    lesions: tuple[LesionAlignment, ...]
    # The transformed points, annotations, masks and images that were written to this directory.
    files: tuple[str, ...]
    warnings: tuple[str, ...]
    versions: dict[str, str]

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Read the record in a registration directory."""
        return read_versioned_document(
            cls, directory / REGISTRATION_RECORD_FILE, REGISTRATION_FORMAT_VERSION, RegistrationError
        )

    @property
    def summary(self) -> str:
        """One line with the status, the fragments' alignment and the number of aligned lesions."""
        if self.verdict == "failed":
            return "failed: these do not look like neighbouring sections"
        summary = f"{self.verdict}: {self._describe_fragments()}"
        if self.lesions:
            aligned_count = sum(lesion.verdict == "aligned" for lesion in self.lesions)
            summary += f"; {aligned_count} of {len(self.lesions)} lesions aligned"
        return summary

    def _describe_fragments(self) -> str:
        if len(self.pieces) != 1:
            matched_count = sum(fragment.is_matched for fragment in self.pieces)
            return f"{matched_count} of {len(self.pieces)} pieces matched"
        (fragment,) = self.pieces
        rotation = f"turned by {round(fragment.angle_deg or 0)} degrees"
        return f"mirrored and {rotation}" if fragment.is_mirrored else rotation

"""The options that every batch has, whatever its job."""

from dataclasses import dataclass, field
from pathlib import Path

from acinus.progress import Progress
from acinus.utils.concurrency import resolve_worker_count


@dataclass(frozen=True)
class BatchOptions:
    """How to run a batch. These options do not affect its results.

    Attributes:
        progress: Receives updates and messages.
        workers: The number of threads. None means one for each core, or one for each slide on Dask.
        force_recompute: Whether to recompute the slides whose inputs are unchanged.
        scheduler: The address or file of a Dask scheduler, or None to run in this process.
    """

    progress: Progress = field(default_factory=Progress)
    workers: int | None = None
    force_recompute: bool = False
    scheduler: str | None = None

    def __post_init__(self) -> None:
        """Validate `workers`."""
        resolve_worker_count(self.workers)

    @property
    def worker_count(self) -> int:
        """The number of threads to use in this process."""
        return resolve_worker_count(self.workers)

    def resolve_path(self, path: Path) -> Path:
        """Return `path`, made absolute if a Dask worker, which has its own working directory, will use it."""
        return path.absolute() if self.scheduler else path

"""Running tasks on the threads of this process."""

from collections.abc import Generator, Iterable
from itertools import groupby
from pathlib import Path
from typing import Any

from acinus.batch.job import SlideJob
from acinus.batch.tasks import FinishedSlide, PlannedSlide, SlideTask, run_task
from acinus.progress import Progress
from acinus.utils.concurrency import parallel_map


class LocalRunner:
    """Runs each large slide on all threads, and consecutive small slides concurrently on one thread each."""

    def __init__(self, worker_count: int, progress: Progress) -> None:
        self._worker_count = worker_count
        self._progress = progress

    def __call__(
        self, job: SlideJob[Any], planned_slides: Iterable[PlannedSlide], staging_root: Path
    ) -> Generator[FinishedSlide]:
        """Yield the outcome of each slide, in order."""

        def finish_slide(planned_slide: PlannedSlide, thread_count: int, progress: Progress) -> FinishedSlide:
            slide_input, task = planned_slide
            if not isinstance(task, SlideTask):
                return slide_input, task
            try:
                return slide_input, run_task(job, task, staging_root, thread_count, progress)
            except Exception as error:
                return slide_input, error

        def finish_small_slide(planned_slide: PlannedSlide) -> FinishedSlide:
            return finish_slide(planned_slide, 1, _MessageOnlyProgress(self._progress))

        for are_small, slide_group in groupby(planned_slides, _is_small_task):
            if are_small:
                yield from parallel_map(finish_small_slide, slide_group, self._worker_count)
            else:
                for planned_slide in slide_group:
                    yield finish_slide(planned_slide, self._worker_count, self._progress)


def _is_small_task(planned_slide: PlannedSlide) -> bool:
    _, task = planned_slide
    return isinstance(task, SlideTask) and task.request.is_small_slide


class _MessageOnlyProgress(Progress):
    """Forwards notes and warnings, and discards updates, so that concurrent slides show no progress bars."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def note(self, message: str) -> None:
        self._progress.note(message)

    def warn(self, message: str) -> None:
        self._progress.warn(message)

"""Routes that wait for a result from the preview process."""

from fastapi import APIRouter

from acinus.viewer.jobs.manager import JobManager
from acinus.viewer.jobs.protocol import WarmUpRequest
from acinus.viewer.schemas.previews import ExplanationRequest, PatchExplanation, PreviewImage, PreviewRequest


def create_preview_router(job_manager: JobManager) -> APIRouter:
    """Return the routes `preview`, `explain` and `prepare`."""
    router = APIRouter()

    @router.post("/preview")
    def render_preview(request: PreviewRequest) -> PreviewImage:
        return PreviewImage.model_validate(job_manager.run_in_preview_worker(request))

    @router.post("/explain")
    def explain_patch(request: ExplanationRequest) -> PatchExplanation:
        return PatchExplanation.model_validate(job_manager.run_in_preview_worker(request))

    @router.post("/prepare")
    def warm_up_previews() -> None:
        job_manager.run_in_preview_worker(WarmUpRequest())

    return router

"""Routes for validation fields, on the main page and on the rater page."""

from fastapi import APIRouter
from fastapi.responses import RedirectResponse

from acinus.viewer.project import Project
from acinus.viewer.rater_session import RaterSession
from acinus.viewer.schemas.state import RaterState
from acinus.viewer.validation_fields import discard_project_fields


def create_validation_router(project: Project, rater_token: str) -> APIRouter:
    """Return the main page's routes `discard-fields` and `rate`."""
    router = APIRouter()

    @router.post("/discard-fields")
    def discard_fields() -> None:
        discard_project_fields(project)
        project.increment_version()

    @router.get("/rate", response_class=RedirectResponse)
    def redirect_to_rater_page() -> RedirectResponse:
        return RedirectResponse(f"/{rater_token}/")

    return router


def create_rater_router(session: RaterSession) -> APIRouter:
    """Return the rater page's routes `state` and `canvas/{key}/finish`."""
    router = APIRouter()

    @router.get("/state")
    def get_rater_state(rater: str) -> RaterState:
        return session.build_state(rater)

    @router.post("/canvas/{key}/finish")
    def complete_field(key: str) -> None:
        session.complete_field(key)

    return router

"""Routes that serve the report and the files that it links to."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from acinus.errors import StudyError
from acinus.study.file_names import REPORT_DIRECTORY_SUFFIX, REPORT_FILE
from acinus.viewer.project import Project

# A report contains no script, so this also stops any other file that has been given its name.
REPORT_SECURITY_POLICY = (
    "sandbox allow-downloads allow-same-origin; default-src 'none'; img-src data:; style-src 'unsafe-inline'"
)
ATTACHMENT_DIRECTORY = f"{Path(REPORT_FILE).stem}{REPORT_DIRECTORY_SUFFIX}"


def create_report_router(project: Project) -> APIRouter:
    """Return the routes `report.html` and `report_files/{name}`."""
    router = APIRouter(default_response_class=FileResponse)

    @router.get(f"/{REPORT_FILE}")
    def get_report() -> FileResponse:
        return _serve_sandboxed_file(project, project.study_directory / REPORT_FILE)

    @router.get(f"/{ATTACHMENT_DIRECTORY}/{{name}}")
    def get_report_attachment(name: str) -> FileResponse:
        for path in (project.study_directory / ATTACHMENT_DIRECTORY).glob("*"):
            if path.name == name:
                return _serve_sandboxed_file(project, path)
        raise StudyError("the report has no such file")

    return router


def _serve_sandboxed_file(project: Project, path: Path) -> FileResponse:
    if not project.validate_path(path).is_file():
        raise StudyError("there is no report yet")
    return FileResponse(path, headers={"Content-Security-Policy": REPORT_SECURITY_POLICY})

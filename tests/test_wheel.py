"""The base install, from a wheel, outside the checkout. It needs the network: run `make test-wheel`."""

import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pyarrow.parquet
import pytest
from uv import find_uv_bin

from tests.helpers import read_csv_rows, write_tiff

pytestmark = pytest.mark.wheel

PROJECT_DIRECTORY = Path(__file__).parents[1]
EXCLUDED_VARIABLES = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in EXCLUDED_VARIABLES}


def run_command(*arguments, cwd):
    process = subprocess.run(arguments, cwd=cwd, env=ENVIRONMENT, capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def scripts_directory(tmp_path_factory):
    """Build a wheel from a source distribution, and install it, unpinned, in a new virtual environment."""
    directory = tmp_path_factory.mktemp("install")
    uv_path = find_uv_bin()
    run_command(
        uv_path, "build", "--python", sys.executable, "--out-dir", ".", PROJECT_DIRECTORY, cwd=directory
    )
    (wheel_path,) = directory.glob("*.whl")
    run_command(uv_path, "venv", "--python", sys.executable, "venv", cwd=directory)
    run_command(uv_path, "pip", "install", "--python", "venv", wheel_path, cwd=directory)
    return directory / "venv" / ("Scripts" if sys.platform == "win32" else "bin")


@pytest.fixture(scope="module")
def study_directory(scripts_directory, synthetic_section, tmp_path_factory):
    directory = tmp_path_factory.mktemp("analysis")
    slide_path = write_tiff(directory / "slide.tif", synthetic_section.rgb[400:912, 400:912], um_per_px=0.5)
    acinus_path = scripts_directory / "acinus"
    run_command(
        acinus_path, "analyze", slide_path, "--model", "lung-example", "--out", "study", cwd=directory
    )
    run_command(acinus_path, "nuclei", slide_path, "--out", "study", cwd=directory)
    return directory / "study"


def test_base_install_has_no_pytorch(scripts_directory, tmp_path):
    output = run_command(scripts_directory / "python", "-c", "import sys; print(sys.path[-1])", cwd=tmp_path)
    package_names = {package.name for package in importlib.metadata.distributions(path=[output.strip()])}
    assert "acinus" in package_names
    assert "torch" not in package_names


def test_analyze_measures_tissue(study_directory):
    assert sum(float(row["area_um2"]) for row in read_csv_rows(study_directory / "areas.csv")) > 0


def test_nuclei_finds_nuclei(study_directory):
    (table_path,) = study_directory.glob("slide/*/nuclei.parquet")
    assert pyarrow.parquet.read_metadata(table_path).num_rows > 0


def test_report_writes_page(scripts_directory, study_directory, tmp_path):
    run_command(scripts_directory / "acinus", "report", study_directory, "--keep-unfamiliar", cwd=tmp_path)
    assert "lung-example" in (study_directory / "report.html").read_text(encoding="utf-8")


def test_view_serves_page_scripts_and_tiles(scripts_directory, study_directory, tmp_path):
    command = [scripts_directory / "acinus", "view", study_directory, "--no-browser"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\S+", process.stdout.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                script_paths = re.findall(r'<script src="([^"]+)"', client.get("").text)
                assert "static/vendor/openseadragon.min.js" in script_paths
                for script_path in script_paths:
                    assert client.get(script_path).status_code == 200
                (slide,) = client.get("state").json()["slides"]
                tile_response = client.get(f"canvas/{slide['key']}/tiles/0/0/0")
                assert tile_response.headers["content-type"] == "image/jpeg"
        finally:
            process.terminate()

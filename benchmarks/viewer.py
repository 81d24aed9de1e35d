"""Measure the viewer's latency for tiles, strokes and previews on a large slide, idle and during training."""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
from common import EXAMPLE_MODEL, create_temporary_directory, time_call, write_mosaic

import acinus
from acinus.tissue import detect_tissue
from acinus.viewer.schemas.base import RequestModel
from acinus.viewer.schemas.canvas import StrokeRequest
from acinus.viewer.schemas.classes import ClassUpdateRequest
from acinus.viewer.schemas.jobs import AnalyzeRequest, JobStatus, ServerStatus, TrainRequest
from acinus.viewer.schemas.previews import PreviewImage, PreviewRequest

SLIDE_SIDE_PX = 32768
REQUEST_TIMEOUT_S = 600
POLL_INTERVAL_S = 0.1
TILE_SIZE_PX = 256
TILE_LEVEL_COUNT = 8
TILE_REQUEST_COUNT = 600
# As many as a browser has in flight.
CONCURRENT_REQUEST_COUNT = 4
CLASS_NAMES = ("first", "second")
STROKE_COUNT = 20
STROKE_POINT_COUNT = 60
STROKE_STEP_MEAN_PX = 3
STROKE_STEP_SD_PX = 4
BRUSH_RADIUS_PX = 12
# Half the width and height, in slide pixels, of a 1000 × 750 px viewport at 1 µm/px.
VIEWPORT_HALF_SIZE_PX = np.array([1000, 750])
PREVIEW_REPEAT_COUNT = 6
TRAINING_MINUTES = 3


class ViewerClient:
    """Times requests to a viewer of one slide, at random points on the slide's tissue."""

    def __init__(self, http_client: httpx.Client, slide_path: Path) -> None:
        self._http_client = http_client
        self._rng = np.random.default_rng(0)
        self.slide_key = self.send_get("state").json()["slides"][0]["key"]
        with acinus.open_slide(slide_path) as slide:
            tissue = detect_tissue(slide)
            self._tissue_points_px = (
                np.argwhere(tissue.mask)[:, ::-1] * tissue.mask_um_per_px / slide.um_per_px
            )

    def send_get(self, route: str) -> httpx.Response:
        """Send a GET request, and raise an error unless it succeeds."""
        return self._http_client.get(route).raise_for_status()

    def send_post(self, route: str, request: RequestModel | None = None) -> httpx.Response:
        """Send a POST request, and raise an error unless it succeeds."""
        body = None if request is None else request.model_dump(mode="json")
        return self._http_client.post(route, json=body).raise_for_status()

    def sample_tissue_point(self) -> np.ndarray:
        """Return a random (x, y) point on the tissue, in slide pixels."""
        return self._rng.choice(self._tissue_points_px)

    def time_tiles(self, route_prefix: str, query: str = "") -> list[float]:
        """Return the seconds taken by each of many concurrent requests for tiles at random zoom levels."""
        levels = self._rng.integers(0, TILE_LEVEL_COUNT, TILE_REQUEST_COUNT)
        points_px = self._rng.choice(self._tissue_points_px, TILE_REQUEST_COUNT).astype(int)
        tile_indices = (points_px // TILE_SIZE_PX) >> levels[:, None]
        routes = []
        for level, (column, row) in zip(levels, tile_indices, strict=True):
            routes.append(f"{route_prefix}/{level}/{column}/{row}{query}")
        with ThreadPoolExecutor(CONCURRENT_REQUEST_COUNT) as pool:
            return list(pool.map(lambda route: time_call(self.send_get, route), routes))

    def time_slide_tiles(self) -> list[float]:
        """Return `time_tiles` for the slide's image."""
        return self.time_tiles(f"canvas/{self.slide_key}/tiles")

    def time_stroke(self, stroke_index: int, start_px: np.ndarray) -> float:
        """Return the seconds to save a random brush stroke. Its class alternates with `stroke_index`."""
        steps_px = self._rng.normal(STROKE_STEP_MEAN_PX, STROKE_STEP_SD_PX, (STROKE_POINT_COUNT, 2))
        request = StrokeRequest(
            tool="brush",
            label=CLASS_NAMES[stroke_index % len(CLASS_NAMES)],
            points_px=(start_px + steps_px.cumsum(axis=0)).tolist(),
            radius_px=BRUSH_RADIUS_PX,
        )
        return time_call(self.send_post, f"canvas/{self.slide_key}/stroke", request)

    def time_strokes(self) -> list[float]:
        """Return the seconds taken to save each of `STROKE_COUNT` strokes."""
        return [self.time_stroke(index, self.sample_tissue_point()) for index in range(STROKE_COUNT)]

    def time_preview(self, center_px: np.ndarray) -> tuple[float, float]:
        """Return the seconds until the first preview image of a viewport, and until the complete one."""
        bounds_px = np.r_[center_px - VIEWPORT_HALF_SIZE_PX, center_px + VIEWPORT_HALF_SIZE_PX].astype(int)
        request = PreviewRequest(slide_key=self.slide_key, viewport_bounds_px=bounds_px.tolist())
        times_s = []
        while True:
            start_time = time.perf_counter()
            response = self.send_post("preview", request)
            times_s.append(time.perf_counter() - start_time)
            if PreviewImage.model_validate(response.json()).is_complete:
                return times_s[0], sum(times_s)

    def wait_until(self, condition: Callable[[JobStatus], bool]) -> None:
        """Poll the current job until it meets `condition`, and exit if it fails."""
        while True:
            job = ServerStatus.model_validate(self.send_get("status").json()).job
            assert job is not None
            if job.state == "failed":
                raise SystemExit(f"the {job.task} job failed: {job.error}")
            if condition(job):
                return
            time.sleep(POLL_INTERVAL_S)


def is_finished(job: JobStatus) -> bool:
    """Return whether `job` has ended."""
    return job.state not in ("running", "stopping")


def has_started_training(job: JobStatus) -> bool:
    """Return whether `job` has reached its training step, or has ended."""
    return is_finished(job) or any("Training" in step_name for step_name in job.progress_by_step)


def print_latency(description: str, times_s: Sequence[float]) -> None:
    """Print the median and 95th percentile of `times_s`."""
    median_ms, percentile_95_ms = 1000 * np.percentile(times_s, [50, 95])
    print(f"{description}: median {median_ms:.0f} ms, 95th percentile {percentile_95_ms:.0f} ms", flush=True)


def print_preview_times(description: str, first_image_s: float, complete_s: float) -> None:
    """Print a result of `ViewerClient.time_preview`."""
    print(f"{description}: {first_image_s:.1f} s, complete in {complete_s:.1f} s", flush=True)


def benchmark_idle(client: ViewerClient) -> None:
    """Print the latencies while no job runs."""
    print_latency("tiles", client.time_slide_tiles())
    print_latency("strokes", client.time_strokes())
    print_preview_times(
        "first preview, from a cold start", *client.time_preview(client.sample_tissue_point())
    )
    times_after_pan_s = []
    times_after_stroke_s = []
    for index in range(PREVIEW_REPEAT_COUNT):
        center_px = client.sample_tissue_point()
        times_after_pan_s.append(client.time_preview(center_px))
        client.time_stroke(index, center_px)
        times_after_stroke_s.append(client.time_preview(center_px))
    print_preview_times("slowest preview after panning", *np.max(times_after_pan_s, axis=0))
    print_preview_times("slowest preview after a stroke", *np.max(times_after_stroke_s, axis=0))


def benchmark_during_training(client: ViewerClient) -> None:
    """Print the latencies during a training job, and then cancel it."""
    client.send_post("job", TrainRequest(task="train", minutes=TRAINING_MINUTES))
    client.wait_until(has_started_training)
    print_latency("tiles during training", client.time_slide_tiles())
    print_latency("strokes during training", client.time_strokes())
    print_preview_times("preview during training", *client.time_preview(client.sample_tissue_point()))
    client.send_post("cancel")
    client.wait_until(is_finished)


def benchmark_analysis(client: ViewerClient) -> None:
    """Print the time of an analysis job, and the latency of its class map's tiles."""
    start_time = time.perf_counter()
    client.send_post("job", AnalyzeRequest(task="analyze", model=EXAMPLE_MODEL))
    client.wait_until(is_finished)
    print(f"analysis: {time.perf_counter() - start_time:.1f} s")
    times_s = client.time_tiles(f"results/{client.slide_key}/classes", f"?analysis={EXAMPLE_MODEL}")
    print_latency("map tiles", times_s)


def read_server_url(server: subprocess.Popen[str]) -> str:
    """Return the URL in the first line that `acinus view` prints."""
    assert server.stdout is not None
    line = server.stdout.readline()
    url_match = re.search(r"http\S+", line)
    if url_match is None:
        raise SystemExit(f"expected a URL from acinus view, got {line!r}")
    return url_match[0]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with create_temporary_directory() as directory:
        slide_path = write_mosaic(directory, SLIDE_SIDE_PX)
        command = [sys.executable, "-m", "acinus", "view", str(directory), "--no-browser"]
        start_time = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = read_server_url(server)
                print(f"start: {time.perf_counter() - start_time:.1f} s")
                with httpx.Client(base_url=url, trust_env=False, timeout=REQUEST_TIMEOUT_S) as http_client:
                    client = ViewerClient(http_client, slide_path)
                    for class_name in CLASS_NAMES:
                        client.send_post("classes", ClassUpdateRequest(action="add", name=class_name))
                    benchmark_idle(client)
                    benchmark_during_training(client)
                    benchmark_analysis(client)
            finally:
                server.terminate()


if __name__ == "__main__":
    main()

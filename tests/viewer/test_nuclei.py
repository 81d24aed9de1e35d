"""Detecting and reviewing nuclei, through the page and through its routes."""

import pytest
from playwright.sync_api import expect

import acinus
from acinus.study.nucleus_review import NucleiReview
from tests.helpers import write_tiff
from tests.karyometry.synthetic_nuclei import make_nuclei_image
from tests.viewer.browser_actions import click_button, open_main_page, open_step, run_job_from_button
from tests.viewer.http_client import draw_square, get_slide_keys, run_job


@pytest.fixture
def client(slide_directory, start_viewer):
    """A client of a viewer whose slide a.tif has 60 nuclei."""
    write_tiff(slide_directory / "a.tif", make_nuclei_image(6, 10)[0], 0.5)
    return start_viewer(slide_directory)


def test_gallery_dialog_saves_decisions_and_resumes_at_unreviewed_page(
    slide_directory, client, browser_context, tmp_path
):
    page = open_main_page(browser_context, client.viewer.url)
    open_step(page, "Analyse")
    click_button(page, "Nuclei")
    run_job_from_button(page, "Only this one", "Finding nuclei finished")
    expect(page.locator("#nuclei-count")).to_have_text("60 found.")
    page.screenshot(path=tmp_path / "contours.png")

    click_button(page, "Review")
    dialog = page.locator("#gallery-dialog")
    thumbnails = dialog.locator(".thumbnails button")
    expect(thumbnails).to_have_count(40)
    # The second click on thumbnail 1 withdraws its rejection.
    for index in (0, 1, 2, 1):
        thumbnails.nth(index).click()
    expect(dialog).to_contain_text("0 kept, 2 rejected")
    expect(thumbnails.locator("img").first).to_have_js_property("naturalWidth", 56)
    page.screenshot(path=tmp_path / "gallery.png")
    click_button(page, "Keep the rest")
    expect(dialog).to_contain_text("38 kept, 2 rejected. Page 2 of 2")

    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()
    click_button(page, "Review")
    expect(thumbnails).to_have_count(20)
    (slide_result,) = acinus.open_study(slide_directory / "study").nuclei()
    decisions = [decision for *_, decision in NucleiReview.from_slide_result(slide_result).nuclei]
    assert sorted(decisions) == [-1] * 2 + [1] * 38


def test_nuclei_job_within_annotations_requires_annotations(client):
    job = run_job(client, task="nuclei", within_annotations=True)
    assert "outline some lesions" in job["error"]


def test_nuclei_routes_serve_result_within_annotations_and_reject_stale_review(
    slide_directory, client, start_viewer
):
    slide_key = get_slide_keys(client)["a.tif"]
    url = f"nuclei/{slide_key}"
    draw_square(client, slide_key, "pink", 0, 0, 128)
    params = {"analysis": run_job(client, task="nuclei", within_annotations=True)["result"]}
    groups = client.get(url, params=params).json()["groups"]
    assert [(group["lesion_class"], group["nucleus_count"]) for group in groups] == [("pink", 16)]

    viewport = {"left": 0, "top": 0, "right": 64, "bottom": 96}
    assert len(client.get(f"{url}/outlines", params=params | viewport).json()) == 6

    stale_review = params | {"result_id": "old", "decision_by_nucleus_id": {"1": -1}}
    assert "found again" in client.post(f"{url}/review", json=stale_review).json()["error"]

    state = start_viewer(slide_directory / "study").get("state").json()
    assert state["nuclei_analyses"] == ["nuclei-outlined"]
    assert state["recipe"]["needs_selection"] is False


def test_gallery_route_advances_past_reviewed_nuclei(client):
    url = f"nuclei/{get_slide_keys(client)['a.tif']}"
    params = {"analysis": run_job(client, task="nuclei")["result"]}
    result_id = client.get(url, params=params).json()["result_id"]
    first_page = client.get(f"{url}/gallery", params=params | {"group": 0}).json()
    decisions = {nucleus["id"]: 1 for nucleus in first_page["nuclei"]}
    assert (first_page["page_index"], first_page["page_count"], len(decisions)) == (0, 2, 40)

    review = params | {"result_id": result_id, "decision_by_nucleus_id": decisions}
    assert client.post(f"{url}/review", json=review).is_success
    second_page = client.get(f"{url}/gallery", params=params | {"group": 0}).json()
    assert {nucleus["id"] for nucleus in second_page["nuclei"]} == set(range(1, 61)) - set(decisions)
    assert client.get(url, params=params).json()["groups"][0]["accepted_count"] == 40

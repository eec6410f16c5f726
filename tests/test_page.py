"""The report in a real browser."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from running import Outcome
from running import ovnni as command

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [
    pytest.mark.xdist_group("trunk"),
    pytest.mark.skipif(not CHROMIUM, reason="needs Chromium"),
]


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)
        page, trouble = browser.new_page(viewport={"width": 380, "height": 800}), []
        page.set_default_timeout(0)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", trouble.append)
        yield page
        browser.close()
    assert trouble == []


def test_the_slider_shows_what_calibrate_then_does(page, trunk_run, tmp_path):
    def shown(results):
        keys = [("", "known_kept"), ("", "accuracy_kept"), ("held_out", "outliers_accepted")]
        return [f"{results['kernel_ovnni', *key]:.1%}" for key in keys]

    page.goto((trunk_run.out / "report.html").as_uri())
    assert page.locator("output").all_inner_texts() == shown(trunk_run.results)
    page.locator("input[type=range]").focus()
    for _ in range(25):
        page.keyboard.press("ArrowLeft")
    assert page.locator(".slider code").inner_text() == "ovnni calibrate MODEL --keep 0.7 --out NEW"
    command("calibrate", trunk_run.out, "--keep", 0.7, "--out", "new")
    command("evaluate", "new", trunk_run.out.parent / "pets/test", "--out", "out")
    assert page.locator("output").all_inner_texts() == shown(
        Outcome(0, "", tmp_path / "out").results
    )


@pytest.mark.parametrize("run", ["trunk_run", "small_pixel_run"])
def test_galleries_show_their_pictures_and_names_on_a_narrow_screen(page, run, request):
    page.goto((request.getfixturevalue(run).out / "report.html").as_uri())
    assert page.locator(".card .near").count() > 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    names = " ".join(page.locator(".card .file").all_inner_texts())
    assert ("<img src=x onerror=alert(1)>.png" if run == "trunk_run" else "images/test") in names

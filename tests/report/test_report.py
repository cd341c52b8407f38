"""The report, in a real browser."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import SMALL_NODE, labels_of, mixed_table
from playwright.sync_api import sync_playwright

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
NAMES = {
    "size": "面积 $a$ & $\\b{",
    "colour": "<img src=x onerror=alert(1)>",
    "town": "مدينة</svg>",
}
X, SIGNAL = mixed_table()


@pytest.fixture(scope="module")
def page():
    if BROWSER is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER).new_page(
            viewport={"width": 375, "height": 700}
        )


@pytest.mark.parametrize(
    ("flags", "heading"),
    [
        (f"--target answer --drop y {SMALL_NODE}", "One of NODE's trees"),
        ("--target y --drop answer --model deep-forest --set n_trees=5", "The cascade's growth"),
        (
            "--target y --drop answer --model tabnet --set max_epochs=9 --set n_bags=1",
            "Where TabNet looks",
        ),
        ("--target answer --drop y --model tab-pet --set max_epochs=9 --set n_bags=1", "Attention"),
    ],
)
@pytest.mark.filterwarnings("default:Left out")
def test_a_report_fits_a_phone_needs_no_network_and_keeps_names_as_text(run, page, flags, heading):
    labels = labels_of(SIGNAL).replace("yes", "<b>yes</b>")
    X.rename(columns=NAMES).assign(answer=labels, y=SIGNAL, id=X.index).to_csv("t.csv", index=False)
    run(f"fit t.csv {flags} --report r.html")
    requests, address = [], Path("r.html").resolve().as_uri()
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)

    assert requests == [address]
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.eval_on_selector_all(
        ".wide", "all => all.every(x => x.scrollWidth < 1.15 * x.clientWidth)"
    )
    assert page.locator("img, b, script").count() == 0
    assert {"Check these first", "How good it is", "How the table was read", heading} <= set(
        page.locator("h2, h3").all_inner_texts()
    )
    assert set(NAMES.values()) <= set(page.locator("td").all_inner_texts())
    assert NAMES["size"] in page.locator("svg text").all_text_contents()
    assert page.locator("th", has_text="baseline").count() == 1
    assert Path("r.html").stat().st_size < 2_000_000

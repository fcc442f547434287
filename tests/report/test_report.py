"""The report, in a real browser."""

import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

import sbcray
from benchmarks import blind_spots, toys
from tests.conftest import need, run

HOSTILE = "</td></pre><img src=http://127.0.0.1:9/x><script>document.title='run'</script>"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    need(chromium, "Chromium")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet)


def opened(browser, results, path):
    results.report(path)
    page, requests = browser.new_page(viewport={"width": 375, "height": 700}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    return page


class Hostile(sbcray.Backend):
    def fit(self, data, rng):
        if rng.uniform() < 0.1:
            raise ValueError(HOSTILE)
        return sbcray.Fit.of_independent({HOSTILE: rng.normal(3, 1, 99)}, diagnostics={HOSTILE: 1})

    def describe(self):
        return {"program": f"// {HOSTILE}\nmodel {{}}"}


@pytest.mark.slow
@pytest.mark.ci
def test_labels_errors_and_source_stay_text_on_a_phone(browser, tmp_path):
    results = run(
        lambda rng: ({HOSTILE: rng.normal()}, {}), {HOSTILE: Hostile(), "b": Hostile()}, 40
    )
    page = opened(browser, results, tmp_path / "report.html")
    assert page.title() == "SBC: fail"
    assert page.locator("script").count() == 0
    assert page.locator("h2").all_inner_texts() == [
        "Findings",
        "Plots",
        "Fit health",
        "Backends compared",
        "To reproduce",
    ]
    assert page.locator("strong").first.bounding_box()["y"] < 200
    for selector in ("td", "th", "pre", "h3", "li"):
        assert any(HOSTILE in text for text in page.locator(selector).all_inner_texts()), selector
    assert "Seed 1; 40 simulations" in page.inner_text("body")


@pytest.mark.slow
@pytest.mark.ci
def test_a_thousand_quantities_make_a_small_report_that_prints(browser, tmp_path):
    def backend(data, rng):
        return {"z": rng.normal(1, 1, (99, 1000))}

    results = run(lambda rng: ({"z": rng.normal(size=1000)}, {}), backend, 40, keep_draws=False)
    page = opened(browser, results, tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 2e6
    assert "most suspect of 1,000 quantities" in page.inner_text("body")
    page.set_viewport_size({"width": 720, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(e => e.scrollWidth <= e.clientWidth)"
    )


def test_results_with_no_ranks_still_make_a_report(browser, tmp_path):
    page = opened(
        browser, run(toys.normal, toys.exact, 3).where("sim > 5"), tmp_path / "report.html"
    )
    assert "Dropped 3 simulations" in page.inner_text("body")


def test_the_report_holds_every_plot_that_its_text_points_to(tmp_path):
    def apart(data, rng):
        return sbcray.Fit({"mu": rng.normal([[[-3]], [[3]]], 1, (2, 100, 2))})

    backends = {"pair": blind_spots.marginals_alone, "apart": apart}
    results = run(blind_spots.correlated, backends, 50)
    results.report(tmp_path / "report.html")
    page, named = (tmp_path / "report.html").read_text(), re.findall(r"plot\.(\w+)", str(results))
    assert set(named) == {"rank_hist", "pairs"}
    assert 'alt="rank_hist of mu[0] &amp; mu[1]"' in page
    assert 'alt="pairs of the worst fit of apart"' in page

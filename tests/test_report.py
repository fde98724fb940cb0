"""The HTML report: what it holds, and what a real browser shows of it."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import nearfit as nf
from nearfit.cli.main import app

_RANDOM = np.random.default_rng(0)
X = np.sort(_RANDOM.uniform(0, 10, 120))
Y = np.sin(X) + _RANDOM.normal(0, 0.3, X.size)
TABLE = {
    "x": X,
    "y": Y,
    "z": _RANDOM.normal(size=X.size),
    "w": _RANDOM.uniform(0.2, 3, X.size),
    "day": np.datetime64("2020-01-01") + 3 * np.arange(X.size),
    "site": np.array(["north", "south"] * (X.size // 2)),
    "cured": np.where(_RANDOM.logistic(5, 1.5, X.size) < X, "yes", "no"),
}
HOSTILE = "</script><img src=x onerror=alert(1)><!--\"'$title"


@pytest.fixture(autouse=True)
def without_learning_curves(request, monkeypatch):
    """Each refits the model 150 times, and one test of them is enough."""
    if request.function is not test_every_kind_of_fit_has_a_page:
        monkeypatch.setattr("nearfit.report.page.sections._MOST_TO_REFIT", 0)


@pytest.fixture(scope="module")
def browser():
    """Its absence is a failure where NEARFIT_NEEDS_BROWSER is set."""
    give_up = pytest.fail if os.environ.get("NEARFIT_NEEDS_BROWSER") else pytest.skip
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        give_up("the report's browser tests need Playwright: pip install playwright")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        give_up("the report's browser tests need chromium on the PATH: apt install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a fit's report, or a file. The page must raise no error, break no policy and request nothing."""
    problems = []

    def open_page(fit, **options):
        path = fit if isinstance(fit, Path) else written(fit, tmp_path)
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith((path.as_uri(), "data:")) or problems.append(request))
        page.goto(path.as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert problems == []


def written(fit, folder):
    fit.report(folder / "fit.html")
    return folder / "fit.html"


def scenes_in(path):
    return json.loads(re.search(r'id="scenes">(.*?)</script>', path.read_text(encoding="utf-8"))[1])


def loaded(fit, folder):
    fit.save(folder / "fit.nearfit")
    return nf.load(folder / "fit.nearfit")


def numbers_in(text):
    return [float(number) for number in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", text)]


def dots_of(page):
    """[(x, y), row], in pixels."""
    script = "all => all.map(dot => [dot.cx.baseVal.value, dot.cy.baseVal.value])"
    return np.array(page.locator("#fit-chart .dots").evaluate_all(script)).T


def drawn(page, selector):
    """The x and y of a line's points in the data's units, for a page whose dots are X and Y."""
    dots = dots_of(page)
    pixels = np.reshape(numbers_in(page.locator(f"#fit-chart {selector}").get_attribute("d")), (-1, 2)).T
    return [np.polyval(np.polyfit(dots[k], values, 1), pixels[k]) for k, values in enumerate((X, Y))]


def test_the_slider_changes_the_curve_and_a_column_named_script_is_text(show, tmp_path):
    data, path = tmp_path / "data.csv", tmp_path / "command.html"
    np.savetxt(data, np.c_[X, Y], delimiter=",", header="<script>,y", comments="")
    app(["lwr", str(data), "-x", "<script>", "-y", "y", "--report", str(path)], standalone_mode=False)
    page, fit = show(path), nf.lwr(X, Y)
    assert page.inner_text("h1") == page.title() == "y on <script>"
    assert "<script>" in page.locator("#fit-chart text").all_text_contents()
    along, own = drawn(page, ".curve")
    np.testing.assert_allclose(own, fit.predict(along), atol=2e-3)

    for key, place, verdict in ("Home", 0, "overfits"), ("End", -1, "underfits"):
        page.press("#slider", key)
        selection, (along, curve) = fit.selection, drawn(page, ".curve")
        other = nf.lwr(X, Y, tau=selection.candidates[place], neighbors=fit.neighbors)
        assert np.abs(curve - own).max() > 0.2
        assert np.quantile(np.abs(curve - other.predict(along)), 0.95) < 2e-3  # steep stretches magnify a pixel
        assert [page.inner_text(f"#{name}") for name in ("setting", "verdict", "training", "validation")] == [
            f"tau {other.tau:.4g}",
            verdict,
            f"{selection.training_error[place]:.5g}",
            f"{selection.validation_error[place]:.5g}",
        ]
        assert page.locator("#fit-chart .band").count() == 0
    page.click("#reset")
    np.testing.assert_array_equal(drawn(page, ".curve")[1], own)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nf.lwr(X, Y, tau=0.3, neighbors=20, weights=TABLE["w"]),
        lambda: nf.lowess(X, Y, span=0.3),
        lambda: nf.loess(X, Y, span=0.4, surface="direct"),
    ],
    ids=["lwr", "lowess", "loess"],
)
def test_pointing_shows_the_librarys_value_band_weights_and_local_fit(show, make):
    page = show(fit := make())
    assert not page.locator("#fit-chart .local").is_visible()
    page.hover("#fit-chart", position={"x": 250, "y": 100})
    assert page.locator("#fit-chart .local").is_visible()
    query, *shown = numbers_in(page.inner_text("#reading"))
    band = fit.interval([query])
    assert 2 < query < 4
    np.testing.assert_allclose(shown, np.r_[band.fit, band.lower, band.upper], atol=6e-4)

    discs = re.findall(r"M(\S+) (\S+)m-(\S+)", page.get_attribute("#fit-chart .weights", "d"))
    dots, marks = dots_of(page), np.array(discs, float).T
    areas, weights = np.zeros(X.size), fit.weights_at(query)
    areas[[np.hypot(*(dots.T - mark[:2]).T).argmin() for mark in marks.T]] = marks[2] ** 2
    np.testing.assert_allclose(areas / areas.max(), weights / weights.max(), atol=6e-3)

    along, local = drawn(page, ".local")
    np.testing.assert_allclose(local, np.polyval(fit.local_coef([query])[0, ::-1], along - query), atol=2e-3)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_local_likelihood_is_drawn_on_the_scale_of_y(family, tmp_path):
    fit = nf.lwr(X, TABLE["cured"] == "yes", tau=1.0, family=family)
    (scene,), middle = scenes_in(written(fit, tmp_path)), 80
    step, query = scene["steps"][scene["own"]], float(scene["queries"]["names"][middle])
    zero, one = min(scene["dots"]["y"]), max(scene["dots"]["y"])
    line = (np.array(step["windows"]["lines"][middle]) - zero) / (one - zero)
    intercept, slope = fit.local_coef([query])[0]
    odds = np.exp(intercept + slope * np.linspace(-3, 3, line.size))
    np.testing.assert_allclose(line, odds / (1 + odds) if family == "binomial" else odds, atol=1e-4)
    assert scene["errors"]["y"]["title"] == "mean deviance"


def test_keys_and_touch_move_the_query_on_a_narrow_screen(show):
    fit = nf.lwr("y ~ day", TABLE, tau="20d")
    page = show(fit, viewport={"width": 360, "height": 700}, has_touch=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.inner_text("#setting") == "tau 20 days"
    page.press("#fit-chart", "Home")
    assert page.inner_text("#reading").startswith(f"At day = 2020-01-01 the fit is {fit.fitted[0]:.3f}")
    page.press("#fit-chart", "ArrowRight")
    assert "2020-01-03" in page.inner_text("#reading")
    page.tap("#fit-chart", position={"x": 325, "y": 100})
    assert f"{TABLE['day'][-1]} the fit is {fit.fitted[-1]:.3f}" in page.inner_text("#reading")


def test_groups_can_be_chosen_and_their_labels_are_text(show):
    labels = np.where(TABLE["site"] == "north", HOSTILE, "south")
    groups = nf.polynomial({"<script>": X}, {HOSTILE: Y}, by={"<b>": labels})
    page = show(groups)
    assert page.locator("#group option").all_text_contents() == [HOSTILE, "south"]
    assert page.inner_text("h1") == f"{HOSTILE} on <script>, by <b>"
    assert HOSTILE in page.inner_text("#summary")
    page.select_option("#group", "south")
    query, value, *_ = numbers_in(page.inner_text("#reading"))
    assert value == pytest.approx(groups["south"].predict([query])[0], abs=6e-4)
    assert page.inner_text("#setting") == f"degree {groups['south'].degree}"


def test_without_scripts_a_picture_of_the_fit_remains(show):
    page = show(nf.logistic({HOSTILE: X}, np.where(TABLE["cured"] == "yes", HOSTILE, "!")), java_script_enabled=False)
    assert page.get_by_alt_text(f"The fit of y on {HOSTILE}").is_visible()
    assert not page.locator("#explorer").is_visible()
    assert page.locator("#summary td", has_text=HOSTILE).count() == 2  # its coefficient and its odds ratio


# How to fit; the slider's parameter, "" for a curve without a slider, or None for no curve; and the diagnostics.
KINDS = {
    "line": (lambda _: nf.linear(X, Y, ridge="auto"), "degree", "Residuals Shape Automatic Learning"),
    "local formula": (lambda _: nf.loess("y ~ np.log(x)", TABLE, span="auto"), "span", "Residuals Learning"),
    "global formula": (lambda _: nf.linear("y ~ x + np.sin(x)", TABLE), "", "Residuals Shape Learning"),
    "categories": (lambda _: nf.logistic("cured ~ x + C(site)", TABLE), None, "Residuals Training Learning"),
    "surface": (lambda _: nf.lwr("y ~ x + z", TABLE), None, "Residuals Automatic Learning"),
    "perceptron": (lambda _: nf.perceptron(X, X > 5), None, "Training Learning"),
    "two rows": (lambda _: nf.linear([1, 2], [3, 5]), "", "Residuals Learning"),
    "saved": (lambda folder: loaded(nf.polynomial(X, Y), folder), "", "Automatic"),
    "saved groups": (lambda folder: loaded(nf.linear("y ~ x + z + w", TABLE, by="site"), folder), None, ""),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_fit_has_a_page(kind, tmp_path):
    make, parameter, diagnostics = KINDS[kind]
    path = written(make(tmp_path), tmp_path)
    sliders = [(scene["errors"] or {"parameter": ""})["parameter"] for scene in scenes_in(path)]
    assert sliders == ([] if parameter is None else [parameter])
    text = path.read_text(encoding="utf-8")
    assert re.findall(r"<figcaption><b>(\w+)", text) == diagnostics.split()
    assert ("hold individual rows" in text) == (not kind.startswith("saved"))


def test_a_given_degree_is_scored_beyond_the_automatic_range(tmp_path):
    fit = nf.polynomial(X, Y, degree=14)
    (scene,) = scenes_in(written(fit, tmp_path))
    assert scene["errors"]["settings"] == [str(degree) for degree in range(15)]
    assert (scene["own"], scene["errors"]["verdicts"][14]) == (14, "overfits")
    assert scene["errors"]["validation"]["texts"][14] == f"{fit.press / X.size:.5g}"


def test_a_given_bandwidth_has_the_errors_that_compare_finds(tmp_path):
    fit = nf.lwr(X, Y, tau=0.7)
    (scene,), ranking = scenes_in(written(fit, tmp_path)), nf.compare(fit)
    for name in "training", "validation":  # the search passes over lone points, and `compare` does not
        assert float(scene["errors"][name]["texts"][scene["own"]]) == pytest.approx(ranking[name][0], rel=0.03)


def test_an_outlier_does_not_drown_the_errors_of_a_robust_fit(tmp_path):
    (scene,) = scenes_in(written(nf.lowess(X, np.where(np.arange(X.size) == 50, 1e9, Y)), tmp_path))
    assert scene["errors"]["verdicts"][scene["own"]] == "underfits"
    assert scene["dots"]["label"] == "120 rows (1 outlier not shown)"


def test_the_page_does_not_tell_the_order_of_the_rows(tmp_path):
    first, second = (scenes_in(written(nf.linear(X[::step], Y[::step]), tmp_path))[0] for step in (1, -1))
    assert first["dots"] == second["dots"]


def test_a_million_rows_stay_under_three_megabytes(tmp_path):
    random = np.random.default_rng(1)
    x = random.normal(size=1_000_000)
    fit = nf.lwr(x, np.sin(2 * x) + random.normal(size=x.size), tau=0.1, degree=2, weights=random.uniform(1, 2, x.size))
    (scene,) = scenes_in(path := written(fit, tmp_path))
    assert path.stat().st_size < 3_000_000
    assert scene["dots"]["label"] == "5,000 of 1,000,000 rows"
    assert scene["errors"]["settings"][scene["own"]] == "0.1"
    assert float(scene["errors"]["validation"]["texts"][scene["own"]]) == pytest.approx(1, rel=0.01)  # the noise


def test_a_failure_leaves_the_old_page(tmp_path, monkeypatch):
    (path := tmp_path / "fit.html").write_text("old")
    monkeypatch.setattr("nearfit.report.page.sections.summary", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        nf.linear(X, Y).report(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")

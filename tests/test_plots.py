import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure
from problems import problem

import nearfit as nf
from nearfit.report.plots import plot_whole
from nearfit.report.words import Band

X, Y, *_ = problem("uniform", 300)


def drawn(fit, kind="fit", **options):
    ax = Figure().subplots()
    assert fit.plot(ax, kind, **options) is ax
    ax.figure.draw_without_rendering()
    return ax


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_data_curve_and_band():
    fit = nf.lwr(X, Y)
    ax = drawn(fit)
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), np.c_[X, Y])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), fit.predict(ax.lines[0].get_xdata()))
    assert legend(ax)[-1] == "95% band for the true curve"


def test_new_axes():
    ax = nf.lowess(X, Y).plot()
    assert legend(ax)[1:] == ["lowess, span 0.667, robust 3", "95% band for the curve at this smoothness"]
    pyplot.close(ax.figure)


@pytest.mark.parametrize("kind", ["fit", "residuals", "weights"])
def test_dates_are_dates_and_names_are_text(kind):
    days = pd.Series(pd.date_range("2020-01-01", periods=300, tz="Europe/Paris"), name=r"$\bad{$")
    ax = drawn(nf.lwr(days, Y, tau="30d"), kind)
    assert dates.num2date(np.mean(ax.get_xlim())).year == 2020
    assert ax.get_xlabel() == days.name


@pytest.mark.parametrize(("first", "sign"), [(2**62, "-"), (-(2**62), "+")])
def test_vast_integers_are_drawn_from_their_origin(first, sign):
    ax = drawn(nf.linear(first + np.arange(300), Y))
    name, shown_sign, origin = ax.get_xlabel().split()
    assert (name, shown_sign) == ("x", sign)
    origin = int(origin.replace(",", "")) * np.sign(first).item()
    assert [origin + int(each) for each in ax.collections[0].get_offsets()[:, 0]] == list(range(first, first + 300))
    assert np.ptp(ax.get_xlim()) < 400


@pytest.mark.filterwarnings("error:Glyph")
def test_names_get_a_font_that_has_their_characters():
    name = "\N{HIRAGANA LETTER NO}"  # not in the default font, but in another that comes with Matplotlib
    frame = pd.DataFrame({name: X, name * 2: Y, "site": [name, "b"] * 150})
    for fit in nf.linear(frame[name], frame[name * 2]), nf.linear(frame[name], Y, by=frame["site"]):
        (ax := fit.plot(Figure().subplots())).figure.draw_without_rendering()
        assert ax.get_xlabel() == name


def test_groups_are_drawn_with_the_band_that_was_asked_for():
    fits = nf.linear(X, Y, by=np.arange(X.size) % 2)
    ax = plot_whole(fits, Figure().subplots(), Band(0.5, "prediction"))
    along, heights = ax.collections[-1].get_paths()[0].vertices.T
    middle = np.unique(along)[100]
    band = fits[1].interval([middle], 0.5, "prediction")
    np.testing.assert_allclose(np.sort(heights[along == middle]), np.r_[band.lower, band.upper])
    assert len(plot_whole(fits, Figure().subplots(), Band(kind="none")).collections) == len(ax.collections) - 2


def test_selection():
    fit = nf.lwr(X, Y)
    training, validation, chosen = drawn(fit, "selection").lines
    np.testing.assert_array_equal(training.get_ydata(), fit.selection.training_error)
    np.testing.assert_array_equal(validation.get_ydata(), fit.selection.validation_error)
    assert chosen.get_xdata()[0] == fit.tau
    with pytest.raises(ValueError, match="no selection"):
        nf.lwr(X, Y, tau=1).plot(kind="selection")


def test_one_query():
    fit = nf.lwr(X, Y, tau=0.3)
    _, local, query = drawn(fit, "weights", at=0.5).lines
    np.testing.assert_allclose(query.get_xydata()[0], [0.5, *fit.predict(0.5)])
    np.testing.assert_allclose(np.polyfit(*local.get_data(), 1)[0], fit.derivative(0.5))


def test_many_rows_are_a_density_and_outliers_are_counted():
    x = np.random.default_rng(0).normal(size=100_000)
    y = np.r_[1e9, np.sin(x[1:]) + np.cos(1e4 * x[1:])]
    ax = drawn(nf.lowess(x, y, span=0.1))
    assert isinstance(ax.collections[0], QuadMesh)
    assert ax.collections[0].get_array().sum() == 99_999
    assert "1 outlier not shown" in legend(ax)[0]


def test_surfaces():
    x = np.random.default_rng(0).uniform(size=(300, 3))
    plane = nf.loess(x[:, :2], x[:, 0] + 2 * x[:, 1])
    lines = drawn(plane).collections[1]
    for level, path in zip(lines.levels[2:-2], lines.get_paths()[2:-2], strict=True):
        np.testing.assert_allclose(path.vertices @ [1, 2], level, atol=1e-9)
    np.testing.assert_allclose(drawn(plane, "weights", at=[0.2, 0.7]).lines[0].get_xydata(), [[0.2, 0.7]])
    fit = nf.loess(x, Y)
    along, curve = fit.plot(Figure().subplots())[1].lines[0].get_data()
    others = np.quantile(x, 0.5, axis=0, method="nearest")
    np.testing.assert_allclose(curve, fit.predict([[others[0], each, others[2]] for each in along]))
    np.testing.assert_allclose(drawn(fit, "residuals").collections[0].get_offsets(), np.c_[fit.fitted, fit.residuals])


def test_degrees_side_by_side():
    x = np.linspace(-2, 2, 40)
    y = x**3 + np.random.default_rng(0).normal(size=40)
    panels = nf.polynomial(x, y, degree=3).plot(Figure().subplots(), "degrees")
    titles = [panel.get_title().splitlines()[0].removeprefix("polynomial, ") for panel in panels]
    assert titles == ["degree 1: underfits", "degree 3: best", "degree 12: overfits"]
    np.testing.assert_allclose(np.polyfit(*panels[0].lines[0].get_data(), 1), np.polyfit(x, y, 1))


def test_errors_of_a_comparison():
    ranking = nf.compare(nf.linear(X, Y), nf.lwr(X, Y))
    np.testing.assert_array_equal(
        [line.get_xdata() for line in ranking.plot(Figure().subplots()).lines], [ranking.training, ranking.validation]
    )


def test_quantiles_of_residuals():
    fit = nf.linear(X, Y)
    leverages = (fit.interval().se / fit.sigma) ** 2
    points = drawn(fit, "qq").collections[1].get_offsets()
    np.testing.assert_allclose(points[:, 1], np.sort(fit.residuals / fit.sigma / np.sqrt(1 - leverages)))


@pytest.mark.parametrize("model", [nf.logistic, nf.perceptron])
def test_the_decision_boundary(model):
    x = np.random.default_rng(0).normal(size=(100, 2))
    fit = model(x, np.where(x @ [1, 2] + (model is nf.logistic) * Y[:100] * 3 > 0.5, "$a", "$b"))
    boundary = drawn(fit).collections[1].get_paths()[0].vertices
    assert np.abs(fit.coef[0] + boundary @ fit.coef[1:]).max() < 0.02 * np.abs(fit.coef[1:]).sum()
    np.testing.assert_array_equal(
        drawn(fit, "history").lines[0].get_ydata(), getattr(fit.history, "loglik", fit.history)
    )


def test_learning_curves_meet_at_the_noise():
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    training, validation = (line.get_ydata() for line in drawn(nf.linear(x, x + noise), "learning").lines)
    assert training[0] < validation[0]
    np.testing.assert_allclose([training[-1], validation[-1]], 1, atol=0.15)


def test_only_the_kinds_that_a_fit_has():
    with pytest.raises(ValueError, match="kind must be one of 'fit', 'residuals', 'selection', 'learning', 'qq', not"):
        nf.linear(X, Y).plot(kind="weights")


def test_formulas_are_drawn_along_the_users_columns():
    frame = pd.DataFrame({"x": X, "y": Y, "site": ["_a", "b", "b"] * 100})
    fit = nf.linear("y ~ x + I(x**3)", frame)
    along, curve = drawn(fit).lines[0].get_data()
    np.testing.assert_allclose(curve, fit.predict({"x": along}))
    assert [
        label.get_text() for label in nf.linear("y ~ x + site", frame).plot(Figure().subplots())[1].get_xticklabels()
    ] == ["_a", "b"]
    assert legend(nf.lwr("y ~ x", frame, by="site").plot(Figure().subplots())) == [" _a", " b"]

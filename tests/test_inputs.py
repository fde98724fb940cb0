"""Containers, dates and options."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from numpy.testing import assert_allclose

import nearfit as nf

X = np.arange(40)
Y = np.sin(X / 6) + 0.2 * np.cos(7 * X)
DAYS = pd.date_range("2024-03-01", periods=40)
FIT = nf.lwr(X, Y, tau=3)


@pytest.mark.parametrize(
    "x",
    [
        range(40),
        [Decimal(int(each)) for each in X],
        pd.Series(X, index=X[::-1]),
        pd.Series(X, dtype="Int64"),
        pd.Index(X),
        pd.DataFrame({"a": X}),
        pl.Series(X),
        pl.DataFrame({"a": X}),
        pa.array(X),
        pa.chunked_array([X[:9], X[9:]]),
        pa.table({"a": X}),
        DAYS,
        pd.Series(DAYS),
        pd.Series(DAYS.tz_localize("UTC").tz_convert("Europe/Paris")),
        DAYS.tz_localize("Asia/Tokyo"),
        pd.Series(DAYS - DAYS[0]),
        list(DAYS.date),
        list(DAYS.to_pydatetime()),
        pd.Series(DAYS.strftime("%Y-%m-%d")),
        pl.Series(list(DAYS.date)),
        pa.array(list(DAYS.date)),
    ],
    ids=lambda x: f"{type(x).__module__}.{type(x).__name__}",
)
def test_every_container_gives_the_same_fit(x):
    fit = nf.lwr(x, Y, tau=3)
    np.testing.assert_allclose(fit.fitted, FIT.fitted, atol=1e-13)
    np.testing.assert_allclose(fit.predict(x), FIT.fitted, atol=1e-13)


@pytest.mark.parametrize(
    "x",
    [
        [None, *range(1, 40)],
        np.ma.masked_equal(X, 0),
        pd.Series([pd.NA, *range(1, 40)], dtype="Int64"),
        pd.Series([pd.NA, *range(1, 40)], dtype="Float64"),
        pd.Series([pd.NA, *range(1, 40)], dtype=object),
        pl.Series([None, *range(2**62, 2**62 + 39)]),
        pa.array([None, *range(1, 40)]),
        pd.Series([pd.NaT, *DAYS[1:]]),
        [None, *DAYS.date[1:]],
    ],
)
def test_every_kind_of_missing_value(x):
    with pytest.raises(ValueError, match="1 missing or infinite value, the first at row 0"):
        nf.lwr(x, Y, tau=3)
    fitted = nf.lwr(x, Y, tau=3, missing="drop").fitted
    np.testing.assert_allclose(fitted, [np.nan, *nf.lwr(X[1:], Y[1:], tau=3).fitted], atol=1e-13)


@pytest.mark.parametrize(
    "tau", [3, "3d", "72 hours", "4320min", dt.timedelta(3), np.timedelta64(72, "h"), pd.Timedelta("3D"), [3]]
)
def test_durations(tau):
    assert nf.lwr(DAYS, Y, tau=tau).tau == pytest.approx(3)


@pytest.mark.parametrize(
    "new", ["2024-03-06", dt.date(2024, 3, 6), np.datetime64("2024-03-06T00", "h"), pd.Timestamp("2024-03-06")]
)
def test_new_dates_in_any_form(new):
    fit = nf.lwr(DAYS, Y, tau="3d")
    assert fit.predict(new) == pytest.approx(FIT.fitted[5:6])
    assert fit.derivative(new) == pytest.approx(FIT.derivative(5))


def test_a_new_date_without_a_zone_is_in_that_of_the_data():
    fit = nf.lwr(pd.Series(DAYS.tz_localize("Asia/Tokyo")), Y, tau="3d")
    assert fit.predict("2024-03-06") == pytest.approx(FIT.fitted[5:6])
    assert fit.predict("2024-03-05T15:00Z") == pytest.approx(FIT.fitted[5:6])


def test_names_come_from_the_columns():
    frame = pd.DataFrame({"day": X, "sales": Y})
    fit = nf.lwr(frame.day, frame.sales, tau=3)
    assert fit.summary().startswith("lwr of sales on day")
    assert repr(fit).startswith("<lwr fit of sales on day, 40 rows: tau=3")
    np.testing.assert_allclose(fit.predict(frame[["sales", "day"]]), FIT.fitted)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nf.lwr(X, Y, tau="3d"), "is a duration, but x holds plain numbers"),
        (lambda: nf.lwr(DAYS, Y, tau="3m"), "unknown unit"),
        *(
            (lambda tau=tau: nf.lwr(DAYS, Y, tau=tau), "tau must be a finite number")
            for tau in ("1e308y", 10**400, np.timedelta64("NaT", "M"), [[1], [1, 2]])
        ),
        (lambda: nf.lwr(DAYS, Y, tau=np.timedelta64(1 - 2**63, "Y")), "tau must be a number above 0"),
        (lambda: nf.lwr(X, Y, degree=4), "degree must be a whole number from 0 to 3"),
        (lambda: nf.lwr(X, Y, kernel="box"), "kernel must be one of 'gaussian'"),
        (lambda: nf.lwr(X, Y, neighbors=0), "neighbors must be"),
        (lambda: nf.lwr(X, Y, robust=True), "robust must be a whole number"),
        (lambda: nf.lwr(X, Y, missing="skip"), "missing must be"),
        (lambda: nf.lwr(X, Y, weights=-np.ones(40)), "40 negative values, the first at row 0"),
        (lambda: nf.lwr(X, Y, weights=np.zeros(40)), "no observations"),
        (lambda: nf.lwr(X, Y, weights=[1, 2]), "x has 40 rows but weights has 2"),
        (lambda: nf.lowess(np.c_[X, X], Y), "one predictor, but x has 2"),
        (lambda: nf.lwr(X, np.c_[Y, Y]), "y must be one column"),
        (lambda: nf.lwr(X, DAYS), "y must hold numbers"),
        (lambda: nf.lwr(X, Y * 1j), "complex"),
        (lambda: nf.lwr([1, "two"], [1, 2]), "x holds 'two' at row 1, which is not a number"),
        (lambda: nf.lwr([-1e308, 1e308], [1, 2]), "x holds values beyond"),
        (lambda: nf.lowess(X, Y, span=0), "span must be a number above 0"),
        (lambda: nf.lowess(X, Y, delta=-1), "delta must not be negative"),
        (lambda: FIT.predict([np.nan]), "new x has 1 missing"),
        (lambda: FIT.predict(DAYS), "x holds numbers, but the new points are dates"),
        (lambda: FIT.interval(level=95), "level must be a number above 0 and below 1"),
        (lambda: FIT.interval(kind="wide"), "kind must be one of"),
        (lambda: FIT.interval(weights=2), 'need kind="prediction"'),
        (lambda: FIT.weights_at([1, 2]), "one point"),
        (lambda: nf.lwr(X, Y, degree=0).derivative(), "degree 0 has no slope"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("fit", [FIT, nf.lowess(X, Y), nf.lowess(X, Y, delta=3)])
def test_no_new_points(fit):
    assert fit.predict([]).shape == fit.flags([]).shape == fit.interval([]).lower.shape == (0,)
    assert fit.local_coef([]).shape == (0, 2)


def test_a_fit_is_immutable():
    with pytest.raises(AttributeError):
        FIT.tau = 4
    with pytest.raises(ValueError, match="read-only"):
        FIT.fitted[0] = 4


@pytest.mark.parametrize(("count", "unit", "days"), [(2, "3M", 182.625), (36, "h", 1.5), (864 * 10**14, "ps", 1)])
def test_numpys_durations_in_any_unit(count, unit, days):
    assert nf.lwr(DAYS, Y, tau=np.timedelta64(count, unit)).tau == pytest.approx(days, rel=1e-15)


def test_big_integers_with_gaps_in_a_list_keep_every_digit():
    x = [None, *(2**62 + step for step in range(1, 40))]
    np.testing.assert_allclose(nf.linear(x, 2 * np.arange(40), missing="drop").coef[1], 2)


INDIA = dt.timezone(dt.timedelta(hours=5, minutes=30), "IST")


@pytest.mark.parametrize("container", [lambda times: times, list, pd.Series, pd.DatetimeIndex.to_pydatetime])
@pytest.mark.parametrize("zone", [INDIA, tz.tzoffset(None, -12_600), tz.gettz("Europe/Paris"), "America/Lima"])
def test_every_container_keeps_a_zone(container, zone):
    fit = nf.linear(container(DAYS.tz_localize(zone)), X)
    assert_allclose(fit.predict(DAYS), fit.fitted, atol=1e-9)


@pytest.mark.parametrize("container", [lambda times: [each.isoformat() for each in times], pa.array])
def test_text_and_arrow_arrays_keep_a_zone(container):
    assert_allclose(nf.linear(container(DAYS.tz_localize(INDIA)), X).predict(DAYS), X, atol=1e-9)


@pytest.mark.parametrize("spell", [str, lambda time: time])
@pytest.mark.parametrize("step", [1, -1])
def test_times_with_and_without_a_zone_do_not_mix(spell, step):
    with pytest.raises(ValueError, match=r"x has a time zone at row \d but none at row \d"):
        nf.linear([*map(spell, [DAYS[0].tz_localize(INDIA), DAYS[1]])][::step], [1, 2])


def test_groups_of_times_with_a_zone(tmp_path):
    hours = pd.date_range("2024-10-27", periods=5, freq="h", tz="Europe/Paris")  # 02:00 comes twice
    frame = pd.DataFrame({"hour": hours.repeat(8), "x": X % 8, "y": X})
    fits = nf.linear("y ~ x", frame, by="hour")
    fits.save(tmp_path / "model")
    for each in fits, nf.load(tmp_path / "model"):
        assert_allclose(each.predict(frame.assign(hour=frame.hour.dt.tz_convert("Asia/Tokyo"))), X, atol=1e-9)
        assert_allclose(each.predict({"hour": hours[[1, 4]].tz_localize(None), "x": [0, 0]}), [8, 32])
        assert_allclose(each[hours[1]].predict([0]), [8])
        with pytest.raises(ValueError, match="which was not fitted"):
            each.predict({"hour": ["2024-10-27 02:00"], "x": [0]})


def test_labels_in_another_spelling_match_one_to_one():
    fits = nf.linear("y ~ x", {"x": X % 10, "y": X, "k": np.repeat(["007", "7", "08", "a"], 10)}, by="k")
    assert_allclose(fits.predict({"k": ["7", "007", "8.0"], "x": [1, 1, 1]}), [11, 1, 21])
    for labels in ["07", "a"], ["8", "08"], ["8", "8.0"], ["A", "7"]:
        with pytest.raises(ValueError, match="which was not fitted"):
            fits.predict({"k": labels, "x": [1, 1]})

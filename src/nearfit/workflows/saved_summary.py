"""The summary of an `lwr` fit to chunks, as a member of a model file."""

from typing import Any

import numpy as np

from nearfit.data.options import positive_number, whole_number
from nearfit.data.sample import Sample
from nearfit.local.robust import MOST_PASSES
from nearfit.local.summarised.bins import Bins, Moments
from nearfit.local.summarised.fit import SummarisedFit
from nearfit.local.summarised.inference import Robust
from nearfit.local.summarised.summary import Plan, Summary, Units
from nearfit.workflows.members import finite, floats, listing, number

Record = dict[str, Any]


def summary_record(summary: Summary) -> Record:
    record = {name: getattr(summary, name) for name in ("x", "columns", "grain", "magnitudes", "outline")}
    bins = {"totals": summary.bins.totals, "moments": [each._asdict() for each in summary.bins.moments]}
    return record | {"units": summary.plan.units._asdict(), "bins": bins}


def _read_plan(settings: Record, units: Record, predictors: int) -> Plan:
    taus = listing([settings["tau"]] if predictors == 1 else settings["tau"], lambda each: positive_number(each, "tau"))
    neighbors = settings["neighbors"] and whole_number(settings["neighbors"], "neighbors", 1)
    centre, spread = finite(np.array([number(units["centre"]), number(units["spread"])], np.float64), 2).tolist()
    scales = (positive_number(units[name], "a unit") for name in ("y", "weight"))
    degree = whole_number(settings["degree"], "degree", 0, 3 if predictors == 1 else 2)
    return Plan(floats(np.array(taus), predictors), neighbors or None, degree, Units(centre, abs(spread), *scales))


def _read_bins(record: Record, plan: Plan, sample: Sample) -> Bins:
    totals, width = record["totals"], plan.tau.size + 1
    count = finite(totals, 1 if len(totals) == 1 else 1 + len(Robust._fields), totals.shape[-1]).shape[1]

    def read(each: Record) -> Moments:
        weight, mean = finite(each["weight"], count), finite(each["mean"], width, count)
        return Moments(weight, mean, floats(each["scatter"], width, width, count))

    moments = tuple(listing(record["moments"], read))
    if not 0 < len(moments) <= 2 or min(totals[0].min(), *(each.weight.min() for each in moments)) <= 0:
        raise ValueError("a bin has no rows")
    return Bins(plan.boxes, plan.units.y, np.array(sample.limits), totals, moments)


def read_summarised(record: Record, settings: Record, sample: Sample) -> SummarisedFit:
    predictors, points = whole_number(len(sample.axes), "the number of predictors", 1, 3), record["x"].shape[-1]
    plan, x = _read_plan(settings, record["units"], predictors), finite(record["x"], predictors, points)
    outline = finite(record["outline"], predictors, record["outline"].shape[-1]) if plan.neighbors else x[:, :0]
    if not points or (plan.neighbors and not outline.size):
        raise ValueError("its summary has no points")
    if predictors == 1 and not all(np.all(np.diff(each[0]) > 0) for each in (x, outline)):
        raise ValueError("its points are out of order")
    grain = finite(record["grain"], points) if predictors == 1 else np.empty(0)
    columns, magnitudes = floats(record["columns"], 2, points), floats(record["magnitudes"], 2)
    summary = Summary(plan, x, columns, grain, magnitudes, outline, _read_bins(record["bins"], plan, sample))
    return SummarisedFit.of(sample.without_rows(), summary, whole_number(settings["robust"], "robust", 0, MOST_PASSES))

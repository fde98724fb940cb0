"""Turns the distinct spellings in a column of text into labels.

A word for "missing" may be a real label, such as NA for Namibia, and so may a label that differs from another in
letter case alone. Both are kept, with a note, unless the two classes of an outcome show what is meant.
"""

import contextlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearfit.cli.spellings import EMPTY_WORDS

_NEVER_LABELS = "", "#N/A", "<NA>", "NaN", "NaT", "\\N"  # only programs write these


class Labels(NamedTuple):
    names: np.ndarray  # in declared order, or else ascending
    codes: np.ndarray  # for each spelling, its place among the names, or -1 if it is empty
    notes: list[str]  # follow the column's name


def _two_classes(labels: list[str]) -> list[str]:
    """The labels under the mildest change that leaves two of them, if one does."""
    filled = ["" if label.lower() in EMPTY_WORDS else label for label in labels]
    choices = labels, filled, [label.lower() for label in filled], [label.lower() for label in labels]
    return next((choice for choice in choices if len(set(choice) - {""}) == 2), labels)


def read_labels(spellings: list[str], two_classes: bool, declared: Sequence[str] = ()) -> Labels:
    labels = [spelling.strip().replace("\r\n", "\n").replace("\r", "\n") for spelling in spellings]
    labels = ["" if label in _NEVER_LABELS else label for label in labels]
    if two_classes:
        labels = _two_classes(labels)
    label_of, notes = dict(zip(spellings, labels, strict=True)), []
    names = [name for name in dict.fromkeys([*map(label_of.get, declared), *sorted(set(labels))]) if name]
    if doubtful := [name for name in names if name.lower() in EMPTY_WORDS and not two_classes]:
        notes.append(f"has the label {doubtful[0]!r}, which is kept; pass --empty {doubtful[0]!r} if it marks no value")
    spelled = Counter(map(str.lower, names))
    if twins := sorted((name for name in names if spelled[name.lower()] > 1), key=str.lower):
        notes.append(f"has the labels {twins[0]!r} and {twins[1]!r}, which are kept apart")
    places = {name: place for place, name in enumerate(names)}
    return Labels(np.array(names, object), np.array([places.get(label, -1) for label in labels], np.int32), notes)


def as_numbers_if_distinct(labels: Labels) -> Labels:
    """So that the levels 2 and 10 are in order, but 1 and 01 stay apart. True and false are 1 and 0."""
    if sorted(truths := [name.lower() for name in labels.names]) == ["false", "true"]:
        return labels._replace(names=np.array(truths) == "true")
    for kind in np.int64, np.float64:
        with contextlib.suppress(ValueError, OverflowError):
            numbers = labels.names.astype(kind)
            if 0 < np.unique(numbers).size == numbers.size and np.all(np.abs(numbers) < 2**53):
                return labels._replace(names=numbers)
    return labels

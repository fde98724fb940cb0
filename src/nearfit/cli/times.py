"""How people write dates and durations, as SQL expressions on a cell's text.

The examples of a column show which layouts it uses, and DuckDB's `strptime` reads the cells that have those layouts.
"""

import calendar
import datetime as dt
import functools
import re
from collections import Counter
from typing import NamedTuple

from nearfit.cli.database import literal
from nearfit.cli.source import Reading
from nearfit.cli.spellings import tidy, where
from nearfit.data.columns import zone_name

_MOST_LAYOUTS = 60
_ZEROS = str.maketrans("123456789", "0" * 9)
_WORDS = (
    {"sept": "%bt"}
    | {name.lower(): "%B" for name in calendar.month_name}
    | {name.lower(): "%b" for name in calendar.month_abbr}
    | {name.lower(): "%A" for name in calendar.day_name}
    | {name.lower(): "%a" for name in calendar.day_abbr}
    | {word: word for word in ("st", "nd", "rd", "th", "of", "at", "T")}
)
_ZONE_HOURS = {  # CST, IST and BST each stand for several zones
    **{"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9},
    **{"AEST": 10, "AEDT": 11, "EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
}
_CLOCK = re.compile(
    r"(?<![\d:])\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>[.,]\d{1,9})?)?(?P<half> ?[AaPp][Mm])?"
    rf"(?P<zone> ?(?P<name>{'|'.join(_ZONE_HOURS)})?"
    r"((?P<sign>[-+])(?P<hours>[01]?\d)(:?(?P<minutes>[0-5]\d))?)?)(?![\w:])",
    re.ASCII,
)
_CENTURIES = "(1[6-9]|2[01])"
_COMPACT = re.compile(rf"{_CENTURIES}\d\d(?P<date>\d\d(\d\d)?)(?P<time>[T _]?\d\d(:?\d\d){{0,2}})?", re.ASCII)
_SPELLED = {"Y": "YYYY", "m": "MM", "d": "DD", "H": "hh", "M": "mm", "S": "ss"}
# strptime puts two-digit years from 1969 to 2068. Those far ahead may as well lie a century back.
_SHORT_YEARS = "|".join(f"{year % 100:02}" for year in range(1969, dt.date.today().year + 11))
_SHAPES = {"Y": r"\d{4}", "y": f"(?:{_SHORT_YEARS})", "f": r"\d{1,6}", "n": r"\d{7,9}"}
_SHAPES |= dict.fromkeys("aAbBp", "[A-Za-z]+")


class _Layout(NamedTuple):
    format: str
    offset: int | None = None  # minutes ahead of UTC


def _clock_layout(clock: re.Match[str]) -> _Layout:
    format = ("%I:%M" if clock["half"] else "%H:%M") + ":%S" * bool(clock["seconds"])
    if fraction := clock["fraction"]:
        format += fraction[0] + ("%n" if len(fraction) > 7 else "%f")
    format += (clock["half"][:-2] + "%p" if clock["half"] else "") + clock["zone"]
    if clock["sign"]:
        return _Layout(format, int(clock["sign"] + "1") * (60 * int(clock["hours"]) + int(clock["minutes"] or 0)))
    return _Layout(format, 60 * _ZONE_HOURS[clock["name"]] if clock["name"] else None)


def _number_roles(date: str, order: str) -> str:
    """What each number in a date stands for, as strptime's letters; nothing if the date is not in this order."""
    shape = "".join("Y" if len(number) == 4 else "n" if len(number) < 3 else "?" for number in re.findall(r"\d+", date))
    if "%b" in date.lower():  # a month's name leaves no doubt. Spreadsheets write a month as Jan-24.
        return {"nY": "dY", "Yn": "Yd", "Y": "Y", "nn": "dy", "n": "y" * date.startswith("%b-")}.get(shape, "")
    orders = {
        "plain": {"Ynn": "Ymd", "Yn": "Ym", "nY": "mY"},
        "year-first": {"nnn": "ymd"},
        "day-first": {"nnY": "dmY", "nnn": "dmy"},
        "month-first": {"nnY": "mdY", "nnn": "mdy"},
    }
    return "" if re.fullmatch(r"\d+[., ]\d+", date) else orders[order].get(shape, "")


def _layout(example: str, order: str) -> _Layout | None:
    clock = _CLOCK.search(example)
    date = example.replace(clock[0], "@") if clock else example
    if len(example) > 60 or not re.fullmatch(r"[-/., A-Za-z0-9]+(@ \d{4}|@)?", date) or (not clock and "@" in date):
        return None
    date = re.sub("[A-Za-z]+", lambda word: _WORDS.get(word[0]) or _WORDS.get(word[0].lower(), "?"), date)
    if "?" in date or not (roles := _number_roles(date, order)):
        return None
    format = re.sub(r"\d+", "%{}", date).format(*roles)
    time = _clock_layout(clock) if clock else _Layout("")
    return time._replace(format=format.replace("@", time.format))


def _has_shape(text: str, format: str, digits: str) -> str:
    """strptime alone would take 24 for a four-digit year, and "epoch" for a date."""
    shape = re.sub("%(.)", lambda letter: _SHAPES.get(letter[1], digits), re.sub("([.+])", r"[\1]", format))
    matches = f"regexp_full_match({text}, {literal(shape)})"
    # ISO dates are the usual ones in large files, and LIKE is far quicker.
    iso = f"{text} LIKE '____-__-__%' AND {text} >= '1'"
    return f"CASE WHEN {iso} THEN true ELSE {matches} END" if format.startswith("%Y-%m-%d") else matches


def _by_layouts(text: str, layouts: list[_Layout], digits: str) -> Reading:
    unit = "ns" if any("%n" in layout.format for layout in layouts) else "us"
    parts = []
    for each in text, tidy(text):
        for format, offset in layouts:
            value = f"epoch_{unit}(try_strptime({each}, {literal(format)}))"
            if offset:
                value += f" - ({offset * 60 * (10**9 if unit == 'ns' else 10**6)})"
            parts.append(where(_has_shape(each, format, digits), value))
    return Reading("date", f"coalesce({', '.join(parts)})", unit)


def dates(text: str, examples: list[str], order: str) -> list[Reading]:
    """`order` is "plain", for dates that show their own, or "day-first", "month-first" or "year-first"."""
    # Only in a time can a digit's value matter, as part of an offset. Dates without one share a few shapes.
    zeroed = (example if ":" in example else example.translate(_ZEROS) for example in examples)
    counts = Counter(filter(None, map(functools.cache(functools.partial(_layout, order=order)), zeroed)))
    layouts = [layout for layout, _ in counts.most_common(_MOST_LAYOUTS)]
    # A time without a zone has no place among times with one.
    kinds = ([layout for layout in layouts if (layout.offset is None) == naive] for naive in (True, False))
    return [_dates(text, alike, order) for alike in kinds if alike]


def _dates(text: str, layouts: list[_Layout], order: str) -> Reading:
    reading, offsets = _by_layouts(text, layouts, r"\d\d?"), {layout.offset or 0 for layout in layouts}
    notes = ["has several offsets from UTC, so its times are written in UTC"] * (len(offsets) > 1)
    if layouts[0].offset is not None:
        offset = dt.timedelta(minutes=offsets.pop() if len(offsets) == 1 else 0)
        reading = reading._replace(zone=zone_name(dt.timezone(offset)))
    if short := [layout.format for layout in layouts if "%y" in layout.format]:
        reading = reading._replace(remedy="; if its century is in doubt, save the years with four digits")
        if order != "year-first" and re.match("%[dm][-/.]%[dm]", short[0]):
            notes.append("has two-digit years, taken to come last; pass --dates year-first if they come first")
    return reading._replace(note=", and ".join(notes))


def in_zone(texts: list[str], zone: dt.tzinfo) -> list[str]:
    """Times that DuckDB has spelt in UTC, as local time and offset."""
    import pandas as pd

    return [*map(str, pd.to_datetime(texts, utc=True, format="ISO8601").tz_convert(zone))]


def _compact(text: str, format: str, condition: str) -> Reading:
    reading = _by_layouts(text, [_Layout(format), _Layout(format + ".0")], r"\d\d")  # pandas adds .0 if any is missing
    spelled = re.sub("%(.)", lambda letter: _SPELLED[letter[1]], format)
    remedy = "; pass --dates never if they are numbers"
    return reading._replace(
        value=where(f"regexp_matches({text}, '{condition}')", reading.value),
        note=f"holds dates written as {spelled}{remedy}",
        remedy=remedy,
    )


def compact_dates(text: str, examples: list[str], orders: list[str]) -> list[Reading]:
    """Such as 19580329, in the commonest layout among the examples, or 29031958 in each of the orders."""
    examples = [example.removesuffix(".0") for example in examples]
    formats = Counter(
        "%Y%m%d"[: len(match["date"]) + 2] + re.sub(r"\d\d", "%{}", match["time"] or "").format(*"HMS")
        for match in filter(None, map(_COMPACT.fullmatch, examples))
    )
    readings = [_compact(text, format, f"^[^0-9-]*{_CENTURIES}") for format, _ in formats.most_common(1)]
    if any(re.fullmatch(r"\d{3,4}(19|20)\d\d", example) for example in examples):
        padded = rf"regexp_replace({tidy(text)}, '^(\d{{7}}(\.0)?)$', '0\1')"  # as a number, it loses a leading zero
        year_last = {"day-first": "%d%m%Y", "month-first": "%m%d%Y"}
        readings += [_compact(padded, year_last[order], r"^\d{4}(19|20)") for order in orders if order in year_last]
    return readings


def durations(text: str, examples: list[str], may_be_labels: bool) -> Reading | None:
    """Such as 36:00:00, or `1 days 12:00:00` from pandas. A time of day counts from midnight."""
    pattern = r"(?:(-?\d{1,6}) days?(?:,? \+?|$))?(-?\d{1,9}:\d\d(?::\d\d(?:\.\d+)?)?)?"
    matching = [example for example in examples if re.fullmatch(pattern, example)]
    if not any(":" in example or not may_be_labels for example in matching):  # "7 days" may name a treatment
        return None
    days, clock = (f"regexp_extract({tidy(text)}, '^{pattern}$', {group})" for group in (1, 2))
    value = f"epoch_us(try_cast(if({days} = '', '', {days} || ' days ') || {clock} AS INTERVAL))"
    short = any(example.count(":") == 1 for example in matching)
    return Reading("duration", value, note="holds times such as 12:30, which are read as hours and minutes" * short)

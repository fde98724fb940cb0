"""Decides how to read each column. Where cells can be read in two ways, it asks rather than guesses.

A column gets the first reading that suits all its cells. That is decided on examples: the first rows, and then any
later rows that refute the plan. So a file is usually scanned once, and the place of an odd cell changes nothing.
"""

import functools
from typing import Any, Literal, NamedTuple

from duckdb import DuckDBPyConnection

from nearfit.cli import spellings, times
from nearfit.cli.database import literals
from nearfit.cli.labels import Labels, as_numbers_if_distinct, read_labels
from nearfit.cli.source import Field, Reading, Source
from nearfit.cli.spellings import is_empty, tidy, where
from nearfit.data.axis import Axis
from nearfit.data.columns import ISO_DATE, MOST_LABELS, MOST_TERM_LABELS, too_many_labels

FIRST_EXAMPLES = 1000  # rows
_COMMONEST = 1000  # spellings, from which a column of text shows its layouts of dates

Role = Literal["number", "predictor", "outcome", "term", "category", "group"]  # a category is a term in C(…) alone


class Conventions(NamedTuple):
    decimal: str | None = None  # "." or ","
    dates: str = "auto"  # or "day-first", "month-first", "year-first", "never"
    empty: tuple[str, ...] = ()  # more spellings of an empty cell


class Choice(NamedTuple):
    """How one column is read."""

    field: Field
    reading: Reading
    rival: Reading | None = None  # suits the examples just as well
    labels: Labels | None = None

    @property
    def value(self) -> str:
        """NULL wherever a cell would change the choice."""
        return where(f"{self.rival.value} IS NOT NULL", self.reading.value) if self.rival else self.reading.value

    @property
    def refuted(self) -> str:
        return _unread(self.field, self.value)


def _unread(field: Field, value: str) -> str:
    return f"CASE WHEN {value} IS NULL THEN NOT {is_empty(field.text)} END"


def _labels(field: Field, role: Role, texts: list[str]) -> Labels:
    if field.stored and field.stored.zone:
        texts = times.in_zone(texts, Axis(field.name, zone=field.stored.zone).time_zone())
    labels = read_labels(texts, role == "outcome", field.categories or ())
    if field.categories is None and role != "group" and labels.names.size:
        place, part = (-1, "event") if role == "outcome" else (0, "reference level")
        labels.notes.append(
            "has categories whose order cannot be read unless pyarrow is installed; they are sorted, which makes "
            f"{labels.names[place]!r} the {part}"
        )
    return as_numbers_if_distinct(labels) if role == "category" and not field.is_text else labels


class _Suited(NamedTuple):
    readings: list[Reading]  # one, or two rivals, or none if the column is text
    marks: str = ""  # their decimal marks, if they depend on one


class Cells:
    """The wanted cells of a file, as the view `cells`."""

    def __init__(
        self, connection: DuckDBPyConnection, source: Source, roles: list[Role], conventions: Conventions
    ) -> None:
        self._connection, self._source, self._roles, self._conventions = connection, source, roles, conventions
        self._labelled: dict[int, Choice] = {}
        query = source.query
        if conventions.empty:
            emptied = (
                f"if({tidy(field.text)} IN {literals(conventions.empty)}, NULL, c{j}) AS c{j}"
                for j, field in enumerate(source.fields)
            )
            query = f"SELECT * REPLACE ({', '.join(emptied)}) FROM ({query})"
        connection.execute(f"CREATE VIEW cells AS {query}; CREATE TABLE examples AS FROM cells LIMIT {FIRST_EXAMPLES}")

    def plan(self) -> list[Choice]:
        """A choice for each column that suits the examples."""
        suited = [self._suited(field, role) for field, role in zip(self._source.fields, self._roles, strict=True)]
        proven = {marks for _, marks in suited if len(marks) == 1}
        plan = []
        for j, (field, (readings, marks)) in enumerate(zip(self._source.fields, suited, strict=True)):
            if len(marks) == 2 and len(proven) == 1:  # another column shows the file's decimal mark
                readings = [readings[marks.index(min(proven))]]
            elif len(marks) == 2 and self._source.separator != ";" and "," not in "".join(self._examples(field)):
                # 1.234 is in doubt only where there is some sign of decimal commas.
                readings = [readings[0]._replace(value=where(f"NOT contains({field.text}, ',')", readings[0].value))]
            plan.append(Choice(field, *readings) if readings else self._as_labels(j))  # type: ignore[arg-type]
        return plan

    def learn(self, plan: list[Choice]) -> bool:
        """Add to the examples some rows that refute the plan, and say whether there were any."""
        refuted = " OR ".join(choice.refuted for choice in plan)
        return bool(self._rows(f"INSERT INTO examples FROM cells WHERE {refuted} LIMIT 100")[0][0])

    def settle(self, plan: list[Choice]) -> None:
        """Refuse a plan that no cell refutes if a rival reads the same cells otherwise."""
        for field, reading, rival, _ in plan:
            if rival and (cell := self._first(field, f"{reading.value} <> {rival.value}")):
                if reading.kind == "number":
                    raise ValueError(f"{cell} can be read in two ways; pass --decimal . or --decimal ,")
                raise ValueError(f"{cell} can be read day first or month first; pass --dates day-first or month-first")

    def place(self, row: int) -> str:
        """In words, of a row counted from 0."""
        return f"row {self._source.sheet_rows[row]} of the sheet" if self._source.sheet_rows else f"row {row + 1:,}"

    def _rows(self, query: str) -> list[Any]:
        return self._connection.execute(query).fetchall()

    def _first(self, field: Field, condition: str) -> str | None:
        """Names the first cell that meets the condition."""
        numbered = "SELECT *, row_number() OVER () - 1 AS place FROM cells"
        for row, text in self._rows(f"SELECT place, {field.text} FROM ({numbered}) WHERE {condition} LIMIT 1"):
            return f"{text.strip()[:60]!r} in column {field.name!r}, {self.place(row)},"
        return None

    def _examples(self, field: Field, table: str = "examples") -> list[str]:
        query = f"SELECT {tidy(field.text)} FROM {table} WHERE NOT {is_empty(field.text)}"
        return [text for (text,) in self._rows(query)]

    def _share_read(self, field: Field, reading: Reading, table: str = "examples", weight: str = "1") -> float:
        query = f"SELECT sum(({reading.value} IS NOT NULL)::INT * {weight}) / sum({weight}) FROM {table}"
        return float(self._rows(f"{query} WHERE NOT {is_empty(field.text)}")[0][0] or 0)

    def _refusal(self, field: Field, reading: Reading, wanted: str = "") -> ValueError:
        wanted = wanted or ("a number" if reading.kind == "number" else f"a {reading.kind} like the others")
        return ValueError(f"{self._first(field, _unread(field, reading.value))} is not {wanted}{reading.remedy}")

    def _numbers(self, field: Field, examples: list[str]) -> dict[str, Reading]:
        """By decimal mark."""
        return {mark: spellings.marked_number(field, mark, examples) for mark in self._conventions.decimal or ".,"}

    def _orders(self, role: Role) -> list[str]:
        """In which the column may write dates."""
        asked = self._conventions.dates
        if role not in ("predictor", "term") or asked == "never":
            return []
        return ["plain", "day-first", "month-first"] if asked == "auto" else ["plain", asked]

    def _times(self, field: Field, role: Role, examples: list[str]) -> list[Reading]:
        if not (orders := self._orders(role)):
            return []
        dates = dict.fromkeys(reading for order in orders for reading in times.dates(field.text, examples, order))
        return [*dates, *filter(None, [times.durations(field.text, examples, may_be_labels=role == "term")])]

    def _stays_text(self, field: Field, role: Role) -> bool:
        """Where labels are allowed, a column that the file types as text means what it does in Python."""
        if field.is_text and role == "outcome":  # which may also be shares or measurements
            distinct = f"(SELECT DISTINCT {field.text} AS cell FROM cells)"
            return bool(self._rows(f"SELECT count(*) <= 2 FROM {distinct} WHERE NOT {is_empty('cell')}")[0][0])
        if field.is_text and role == "term":
            return field.categories != () or not all(map(ISO_DATE.match, self._examples(field)[:1]))
        return False

    def _suited(self, field: Field, role: Role) -> _Suited:
        """The first readings that suit all the examples."""
        share = functools.cache(functools.partial(self._share_read, field))

        def suits(reading: Reading) -> bool:
            return share(reading) == 1

        if role in ("category", "group") or self._stays_text(field, role):
            return _Suited([])
        if not (examples := self._examples(field)):
            return _Suited([Reading(field.stored.kind if field.stored else "number", "NULL::BIGINT")])
        compact = times.compact_dates(field.text, examples, orders) if (orders := self._orders(role)) else []
        if any(share(reading) > 0.5 for reading in compact):  # a mistyped date must not turn the rest into numbers
            readings = compact
        elif field.stored and (field.stored.kind == "number" or role in ("predictor", "term")):
            readings = [field.stored]
        else:
            whole, boolean = spellings.plain_numbers(field)
            if plain := next(filter(suits, [whole, boolean]), None):
                return _Suited([plain])
            numbers = self._numbers(field, examples)
            if marked := {mark: reading for mark, reading in numbers.items() if suits(reading)}:
                return _Suited(list(marked.values()), "".join(marked))
            readings = [*self._times(field, role, examples), *numbers.values(), boolean]
            if role in ("outcome", "term") and not any(map(suits, readings)):
                return _Suited([])
        if suited := list(filter(suits, readings)):
            return _Suited(suited[:2])
        best = max(readings, key=share)
        raise self._refusal(field, best, "a number or a date" if orders and not share(best) and not best.remedy else "")

    def _check_mostly_text(self, field: Field, tally: str) -> None:
        """A stray cell must not turn numbers or dates into categories."""
        examples = self._examples(field, f"(FROM {tally} ORDER BY size DESC, {field.text} LIMIT {_COMMONEST})")
        readings = [*self._numbers(field, examples).values(), *self._times(field, "term", examples)]
        share = functools.partial(self._share_read, field, table=tally, weight="size")
        if share(Reading("number", f"coalesce({', '.join(f'{each.value}::DOUBLE' for each in readings)})")) > 0.5:
            raise self._refusal(field, max(readings, key=share))

    def _as_labels(self, j: int) -> Choice:
        """Unlike the other readings, this one takes a pass over the whole file."""
        if j in self._labelled:
            return self._labelled[j]
        field, role, tally = self._source.fields[j], self._roles[j], f"tally{j}"
        self._rows(f"CREATE TABLE {tally} AS SELECT COLUMNS('^[cn]{j}$'), count(*) AS size FROM cells GROUP BY ALL")
        texts = f"SELECT DISTINCT coalesce({field.text}, '') FROM {tally}"
        most = MOST_TERM_LABELS if role == "term" else MOST_LABELS
        too_many = self._rows(f"SELECT count(*) FROM ({texts})")[0][0] > most
        if role == "term" and not self._stays_text(field, role):
            # Of too many spellings, some are enough to show that they are numbers or dates.
            self._check_mostly_text(field, f"(FROM {tally} LIMIT {_COMMONEST})" if too_many else tally)
        if too_many:
            raise too_many_labels(f"column {field.name!r}", most)
        self._rows(f"CREATE TYPE spelling{j} AS ENUM ({texts} UNION SELECT '')")
        if field.stored and field.stored.kind == "duration":  # as text, 120:00:00 would come before 24:00:00
            in_order = self._rows(f"SELECT {field.text} FROM {tally} ORDER BY {field.stored.value}")
            field = field._replace(categories=tuple(text for (text,) in in_order))
        labels = _labels(field, role, self._rows(f"SELECT enum_range(NULL::spelling{j})")[0][0])
        if not labels.names.size and self._rows(f"FROM {tally} LIMIT 1"):
            raise ValueError(f"column {field.name!r} is empty")
        reading = Reading("label", f"enum_code(coalesce({field.text}, '')::spelling{j})")
        return self._labelled.setdefault(j, Choice(field, reading, labels=labels))

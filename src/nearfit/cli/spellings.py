"""How people write numbers and empty cells, as SQL expressions on a cell's text.

Where an expression has a quick part for plain cells, the full part gives the same value for those cells.
"""

import re

from nearfit.cli.database import literal, literals
from nearfit.cli.source import Field, Reading

EMPTY_WORDS = (
    *("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "missing", "\\n"),
    *("", "-", "--", "–", "—", ".", "..", "?"),
)
_NUMBERS = {  # by decimal mark: what a number looks like, and how it becomes a plain one
    ".": (r"([1-9]\d{0,2}((,\d{2,3})*,\d{3}|([ '’]\d{3})+)|\d*)(\.\d*)?", "translate({}, ', ''’', '')"),
    ",": (r"([1-9]\d{0,2}([. '’]\d{3})+|\d*)(,\d*)?", "translate({}, ',. ''’', '.')"),
}
_UNIT = re.compile("[$€£¥₹%]")


def tidy(text: str) -> str:
    """With plain minus signs and spaces, and no spaces around it."""
    return f"trim(translate({text}, '\u2212\u00a0\u202f\u2009\t\r\n', '-      '))"


def is_empty(text: str) -> str:
    return f"({text} IS NULL OR lower({tidy(text)}) IN {literals(EMPTY_WORDS)})"


def where(condition: str, value: str) -> str:
    return f"CASE WHEN {condition} THEN {value} END"


def _quick_number(text: str, mark: str) -> str:
    """Of a cell without thousands marks. DuckDB would also read 2024_01 and +-1."""
    barred, plain = (["_", "+-"], text) if mark == "." else (["_", "+-", "."], f"replace({text}, ',', '.')")
    holds_any = " OR ".join(f"contains({text}, '{each}')" for each in barred)
    return where(f"NOT ({holds_any})", f"try_cast({plain} AS DOUBLE)")


def plain_numbers(field: Field) -> list[Reading]:
    """The readings that need no decimal mark. Whole numbers stay so, because floats would round long ones."""
    text, tidied = field.text, tidy(field.text)
    whole = [where(rf"regexp_full_match({each}, '[-+]?\d+')", f"try_cast({each} AS BIGINT)") for each in (text, tidied)]
    boolean = f"CASE lower({tidied}) WHEN 'true' THEN true WHEN 'false' THEN false END"
    return [Reading("number", f"coalesce({', '.join(whole)})"), Reading("number", boolean)]


def marked_number(field: Field, mark: str, examples: list[str]) -> Reading:
    """Numbers with this decimal mark, and with the first currency or percent sign among the examples."""
    text, bare = field.text, tidy(field.text)
    unit = found[0] if (found := _UNIT.search("".join(examples))) else None
    if unit:
        bare = rf"regexp_replace({bare}, '^([-+(]?) ?[{unit}] ?| ?[{unit}](\)?)$', '\1\2')"
    # Accountants' minus signs, (1.50) and 1.50-. Without a mark, (1) may be a footnote and 65- a range.
    bare = rf"regexp_replace({bare}, '^\((.*[.,].*)\)$|^(.*[.,].*)-$', '-\1\2')"
    pattern, plain = _NUMBERS[mark]
    matches = f"regexp_full_match({bare}, {literal(f'[-+]?{pattern}([eE][-+]?[0-9]+)?')})"
    if unit == "%":  # as a spreadsheet holds them. A bare number among them could be either, so it is not read.
        parts = [where(f"contains({text}, '%') AND {matches}", f"try_cast({plain.format(bare)} || 'e-2' AS DOUBLE)")]
    else:
        parts = [_quick_number(text, mark), where(matches, f"try_cast({plain.format(bare)} AS DOUBLE)")]
    value = f"coalesce({', '.join(filter(None, [field.stored_number, *parts]))})"
    return Reading("number", value, note="holds percentages, which are divided by 100" * (unit == "%"))

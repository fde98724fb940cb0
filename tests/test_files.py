"""Reading files as people save them, and writing tables."""

import csv
import datetime as dt
import io
import re
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from nearfit.cli import cells, delimited
from nearfit.cli.options import check_targets
from nearfit.cli.output import write_table
from nearfit.cli.tables import Conventions, read_table
from nearfit.core.files import replacing
from nearfit.data.columns import Column

DAYS = [dt.datetime(2021, 3, 1) + dt.timedelta(days=5 * step) for step in range(40)]
SALES = np.round(1500 * np.sin(np.arange(40)) + 0.25, 2).tolist()
SITES = ["007", "São Paulo", "NA", "a, b"] * 10
WANTED = {"date": "predictor", "net sales": "number", "site": "group"}
CLEAN = [DAYS, SALES, SITES]
TABLE = pd.DataFrame(dict(zip(WANTED, CLEAN, strict=True)))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, wanted=WANTED, encoding="utf-8", sheet=None, **conventions):
    """Of a path, or of text that is saved first."""
    if isinstance(content, str):
        Path("[odd]'s.csv").write_bytes(content.encode(encoding))
        content = Path("[odd]'s.csv")
    return read_table(content, wanted, Conventions(**conventions), encoding, sheet)


def listed(column):
    values = column.values if column.labels is None else column.labels[column.values]
    if values.dtype.kind in "Mm":
        values = values.astype(f"{values.dtype.kind}8[us]")
    absent = np.zeros(values.size, bool) if column.absent is None else column.absent
    return [None if gone or value != value else value for value, gone in zip(values.tolist(), absent, strict=True)]


def contents(table):
    return [listed(column) for column in table.columns]


def one(texts, role, **conventions):
    """The table of a file with one wanted column."""
    rows = io.StringIO()
    csv.writer(rows).writerows([("x", "other"), *((each, 0) for each in texts)])
    return read(rows.getvalue(), {"x": role}, **conventions)


def text(date="%Y-%m-%d", number="{}".format, separator=",", quoting=csv.QUOTE_MINIMAL):
    rows = io.StringIO()
    body = zip((f"{day:{date}}" for day in DAYS), map(number, SALES), SITES, strict=True)
    csv.writer(rows, delimiter=separator, lineterminator="\n", quoting=quoting).writerows([WANTED, *body])
    return rows.getvalue()


def marked(marks):
    return lambda number: f"{number:,.2f}".translate(str.maketrans(",.", marks))


FORMS = {
    "clean": text(),
    "tabs": text(separator="\t"),
    "bars": text(separator="|"),
    "decimal commas": text("%d.%m.%Y", marked(".,"), ";"),
    "quoted decimal commas": text(number=marked("\u202f,")),
    "thousands": text(number=marked(",.")),
    "swiss thousands": text(number=marked("’.")),
    "currency": text(number=lambda number: f"${number:,}" if number > 0 else f"(${-number:,})"),
    "minus signs": text(number=lambda number: f"{number:+E}".replace("-", "\u2212")),
    "byte-order mark": "\ufeff" + text(quoting=csv.QUOTE_ALL),
    "windows": text().replace("\n", "\r\n"),
    "old mac": text().replace("\n", "\r"),
    "mixed line ends": text().replace("\n", "\r\n", 9),
    "no last line end": text().rstrip(),
    "spaces": text(separator=";").replace(";", " ; "),
    "spaces around quotes": text(separator=";", quoting=csv.QUOTE_ALL).replace(";", "  ;  "),
    "title": "Net sales,,\nsite\n,\n\n" + text(),
    "title with another line end": "Sales\r\n" + text(),
    "title with quotes": '"Best" sales of 5" pipes\n' + text(),
    "empty rows": text().replace("\n2021-04", "\n,,\n\n2021-04") + ",,\n",
    "rows of spaces": text().replace("\n2021-04", "\n  \n,\n2021-04"),
    "trailing separators": text().replace("\n", ",\n"),
    "many columns": text().replace("\n", "," * 2000 + "\n"),
    "other names": text().replace("date,net sales", " Date,NET_SALÉS"),
    "day first": text("%d/%m/%Y"),
    "month first": text("%m/%d/%y %I:%M %p"),
    "year first": text("%Y/%m/%d %H:%M:%S.%f"),
    "month names": text("%A, %B %d, %Y"),
    "short month names": text("%d-%b-%y").upper().replace("SÃO PAULO", "São Paulo").replace("A, B", "a, b"),
    "compact": text("%Y%m%d"),
    "compact with a time": text("%Y%m%dT%H%M%S"),
    "compact, year last": text("%d%m%Y").replace("\n0", "\n"),
    "compact with a clock": text("%Y%m%d %H:%M"),
    "short offset": text("%Y-%m-%d 02:00 GMT+2"),
    "utc": text("%Y-%m-%dT%H:%M:%SZ"),
    "offset": text("%Y-%m-%dT05:30:00+05:30"),
    "day first with an offset": text("%d/%m/%Y 02:00 +0200"),
    "zone name": text("%a, %d %b %Y 01:00:00 CET"),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_as_people_save_it(form):
    assert contents(read(FORMS[form])) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_when_named(encoding):
    assert contents(read(text(), encoding=encoding)) == CLEAN
    with pytest.raises(ValueError, match="--encoding"):
        read(Path("[odd]'s.csv"))


TYPED = {
    "pandas": lambda path: TABLE.to_parquet(path),
    "polars": lambda path: pl.from_pandas(TABLE).with_columns(pl.col("date").cast(pl.Date)).write_parquet(path),
    "parquet of text": lambda path: TABLE.astype(str).to_parquet(path),
    "parquet of decimals": lambda path: TABLE.assign(
        **{"net sales": [Decimal(str(each)) for each in SALES]}
    ).to_parquet(path),
    "compact parquet": lambda path: TABLE.assign(date=TABLE.date.dt.strftime("%Y%m%d").astype(int)).to_parquet(path),
    "excel": lambda path: TABLE.to_excel(path, engine="xlsxwriter", startrow=3, startcol=2),
    "excel of text": lambda path: TABLE.astype(str).to_excel(path, engine="xlsxwriter"),
    "compact excel": lambda path: TABLE.assign(date=TABLE.date.dt.strftime("%Y%m%d").astype(float)).to_excel(
        path, engine="xlsxwriter"
    ),
    "text": lambda path: path.write_text(text(), encoding="utf-8"),
}


@pytest.mark.parametrize("form", TYPED)
def test_each_format_under_any_name_and_on_standard_input(form, monkeypatch):
    TYPED[form](path := Path("*[1].data"))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert contents(read(path)) == contents(read(Path("-"))) == CLEAN


@pytest.mark.parametrize("form", ["pandas", "excel"])
def test_a_damaged_file(form):
    TYPED[form](path := Path("cut"))
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(ValueError, match=r"^cut: [^\n]+$"):
        read(path)


HOUR, NOON = dt.timedelta(hours=1), dt.datetime(2024, 9, 1, 12)


@pytest.mark.parametrize(
    ("role", "texts", "values", "note"),
    [
        ("number", ["1", "NA", " n/a", "NaN", "-", "#N/A", "", "null"], [1, *[None] * 7], ""),
        ("number", [str(2**62 + 1), ""], [2**62 + 1, None], ""),
        ("number", ["TRUE", "false"], [True, False], ""),
        ("number", ["1.234", "2.500"], [1.234, 2.5], ""),
        ("number", ["1,234", "0,500"], [1.234, 0.5], ""),
        ("number", ["12,34,567", "1.50-"], [1234567, -1.5], ""),
        ("number", ["7%", "12.3 %"], [0.07, 0.123], "divided by 100"),
        ("number", ["19580329"], [19580329], ""),
        ("predictor", ["195803", "195804"], [dt.datetime(1958, 3, 1), dt.datetime(1958, 4, 1)], "YYYYMM;"),
        ("predictor", ["19580329", "19589999", "12"], [19580329, 19589999, 12], ""),
        ("predictor", ["Sept 1st, 2024 at 12:00pm", "2024-09-01 12:00", "Sep-24"], [NOON, NOON, NOON - 12 * HOUR], ""),
        ("predictor", ["01/01/2024", "02/02/2024"], [dt.datetime(2024, 1, 1), dt.datetime(2024, 2, 2)], ""),
        ("predictor", ["21-03-01"], [dt.datetime(2001, 3, 21)], "--dates year-first"),
        ("predictor", ["2024-09-01 14:00+02", "2024-09-01 11:00-01:00"], [NOON, NOON], "several offsets"),
        ("predictor", ["36:00:00", "1 days 01:00:00", "-1 days +23:00:00"], [36 * HOUR, 25 * HOUR, -HOUR], ""),
        ("predictor", ["2 days"], [48 * HOUR], ""),
        ("term", ["2 days"], ["2 days"], ""),
        ("term", ["1.5", "NA"], [1.5, None], ""),
        ("term", ["2024-09-01T12:00"], [NOON], ""),
        ("term", ["b", "1", "", "a ", "#N/A"], ["b", "1", None, "a", None], ""),
        ("term", ["1_1", "1_2", "May"], ["1_1", "1_2", "May"], ""),
        ("term", ["mild", "none"], ["mild", "none"], "--empty 'none'"),
        ("group", ["007", "7", " 7.0"], ["007", "7", "7.0"], ""),
        ("group", ["EU", "NA"], ["EU", "NA"], "--empty 'NA'"),
        ("group", ["aa", "Aa"], ["aa", "Aa"], "kept apart"),
        ("outcome", ["0", "1", "NA"], [0, 1, None], ""),
        ("outcome", ["+", "-"], ["+", "-"], ""),
        ("outcome", ["some", "none"], ["some", "none"], ""),
        ("outcome", ["Yes", "no", "NA", "yes"], ["yes", "no", None, "yes"], ""),
        ("outcome", ["A", "a"], ["A", "a"], "kept apart"),
    ],
)
def test_cells_by_role(role, texts, values, note):
    table = one(texts, role)
    assert contents(table) == [values]
    assert [note in each for each in table.notes] == [True] * bool(note)
    if (labels := table.columns[0].labels) is not None:
        assert labels.tolist() == sorted(set(values) - {None})


@pytest.mark.parametrize(
    ("role", "texts", "message"),
    [
        ("number", ["1", "1.5", "1_0"], "'1_0' in column 'x', row 3, is not a number"),
        ("number", ["1", "0x10"], "row 2, is not a number"),
        ("number", ["1.5", "+-1"], "row 2, is not a number"),
        ("number", ["1.5", "2.5", "3,5"], "row 3, is not a number"),
        ("number", ["$1", "€2"], "row 2, is not a number"),
        ("number", ["1%", "2%", "3"], "row 3, is not a number"),
        ("number", ["1", "1e999"], "infinite value in row 2"),
        ("number", ["5", "1,234"], "'1,234' in column 'x', row 2, can be read in two ways; pass --decimal"),
        ("predictor", ["01/02/2024"], "--dates day-first or month-first"),
        ("predictor", ["13/02/2024", "14/02/2024", "02/15/2024"], "row 3, is not a date"),
        ("predictor", ["13/02/2024", "14/02/2024", "2024-01-02"], "row 3, is not a date"),
        ("predictor", ["2021-02-28", "2021-02-30"], "row 2, is not a date"),
        ("predictor", ["2021-02-28", "  21-02-28"], "row 2, is not a date"),
        ("predictor", ["2021-02-28", "epoch"], "row 2, is not a date"),
        ("predictor", ["2021-02-28 10:00Z", "2021-02-28 11:00Z", "2021-02-28 12:00"], "row 3, is not a date"),
        ("predictor", ["01021999"], "--dates day-first or month-first"),
        ("predictor", ["2024-Q1"], "is not a number or a date"),
        ("predictor", ["3/29/58"], "four digits"),
        ("predictor", ["19580228", "19580229", "19580301"], "row 2, is not a date like the others; pass --dates never"),
        ("term", ["1", "1", "2", "<1"], "'<1' in column 'x', row 4, is not a number"),
        ("term", ["2024-01-01", "soon", "2024-01-02"], "row 2, is not a date"),
        ("term", ["2024-01-02 10:00Z", "2024-01-02"], "is not a date"),
        ("group", ["", " "], "column 'x' is empty"),
    ],
)
def test_cells_that_are_refused(role, texts, message):
    with pytest.raises(ValueError, match=message):
        one(texts, role)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the file is empty"),
        ("x,yield\n1,2\n", "there is no column 'y'; the nearest names are 'yield'"),
        ("x,Y,Y\n1,2,3\n", "2 columns are named 'y'"),
        ("x,y\n1,2\n\n3,4,,5\n", "row 2 has more cells than the header, such as '5'"),
        ('x,y,z\n1,2,a\n3,4,"b\n5,6,c\n', "row 2 has a quote that is not closed"),
        ('x,y,z\n1,2,"a\n3,4,"b"\n', "row 1 has a quote that is not closed"),
        ("x;y\n1;1.234\n", "pass --decimal"),
    ],
)
def test_tables_that_are_refused(content, message):
    with pytest.raises(ValueError, match=message):
        read(content, {"x": "predictor", "y": "number"})


def test_input_past_the_limits(monkeypatch):
    monkeypatch.setattr(cells, "MOST_LABELS", 2)
    with pytest.raises(ValueError, match="over 2 different labels"):
        one("abc", "group")
    with pytest.raises(ValueError, match="a line is over 16,000,000 characters"):
        read("x" * 16_000_001)


def test_what_settles_a_doubt():
    assert contents(one(["1,234"], "number", decimal=",")) == [[1.234]]
    assert contents(one(["1,234"], "number", decimal=".")) == [[1234]]
    assert contents(read("x\ty\n1.234\t0,5\n", {"x": "number", "y": "number"})) == [[1234], [0.5]]
    for dates, day in {"day-first": (2003, 2, 1), "month-first": (2003, 1, 2), "year-first": (2001, 2, 3)}.items():
        assert contents(one(["01/02/03"], "predictor", dates=dates)) == [[dt.datetime(*day)]]
    assert contents(one(["19580329"], "predictor", dates="never")) == [[19580329]]
    assert contents(one(["a", "NA", "it's"], "term", empty=("NA", "it's"))) == [["a", None, None]]
    assert contents(one(["1.5", " -999"], "number", empty=("-999",))) == [[1.5, None]]


def outcome(reader):
    """What a reader gives, or that it refuses."""
    try:
        table = reader()
    except ValueError:
        return "refused"
    return contents(table), table.notes, [(column.values.dtype, column.zone) for column in table.columns]


FAMILIES = [
    ["7", "1.5", "1.234", "1,234", "0,5", "1e3", "$2", "5%", "1_0", "true"],
    ["01/01/2024", "01/02/2024", "13/02/2024", "2/13/2024", "1/2/2024 10:30", "2 Jan 2024", "1/2/24"],
    [
        "2024-01-02",
        "2024-01-02 10:00Z",
        "2024-01-02 10:00+01:00",
        "2024-01-02 10:00:00.000000001",
        "2024-01-02 10:00:00.5",
    ],
]


@given(
    st.sampled_from(FAMILIES).flatmap(
        lambda family: st.lists(st.sampled_from([*family, "", "NA"]), min_size=2, max_size=3)
    ),
    st.sampled_from(["predictor", "term", "outcome"]),
)
def test_the_examples_change_nothing(texts, role):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "FIRST_EXAMPLES", 1)
        from_one_row = outcome(lambda: one(texts, role))
    assert from_one_row == outcome(lambda: one(texts, role))


CELLS = st.sampled_from(["a", "", " ", "b c", '"d,e"', ' "f"', '  "g" ', '"h\ni"', '5"', '"j""k"', '""', '"l'])
ENDS = st.sampled_from(["\n"] * 6 + ["\r\n", "\r"])


@given(
    st.sampled_from(["", "Title\n", '"Title"\n\n']),
    st.lists(st.tuples(st.lists(CELLS, min_size=1, max_size=3), ENDS), max_size=3),
)
def test_scanning_in_place_gives_what_repairing_gives(title, rows):
    content = title + "x,y\nm,n\n" + "".join(",".join(row) + end for row, end in rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_WIDEST_SCAN", 0)
        repaired = outcome(lambda: read(content, {"x": "group", "y": "group"}))
    assert repaired == outcome(lambda: read(content, {"x": "group", "y": "group"}))


@pytest.mark.parametrize(
    ("last", "result"),
    [
        ("1/13/2024,2.5\n", 2.5),
        ("1/13/2024\r\n", None),
        ("1/13/2024,x", "row 50,001, is not"),
        ("1/13/2024,1,2", "row 50,001 has"),
    ],
)
def test_an_odd_last_row(last, result):
    content, wanted = "x,y\n" + "1/2/2024,1\n" * 50_000 + last, {"x": "predictor", "y": "number"}
    if isinstance(result, str):
        with pytest.raises(ValueError, match=result):
            read(content, wanted)
    else:
        x, y = contents(read(content, wanted))
        assert (x[0], y) == (dt.datetime(2024, 1, 2), [1] * 50_000 + [result])


def workbook(**sheets):
    with xlsxwriter.Workbook("book.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                for place, cell in enumerate(row):
                    if str(cell).startswith("#"):
                        sheet.write_formula(number, place, "=1/0", None, cell)
                    elif cell == "merged":
                        sheet.merge_range(number, place, number + 1, place, cell)
                    elif cell is not None:
                        sheet.write(number, place, cell)
            if name == "hidden":
                sheet.hide()
    return Path("book.xlsx")


def test_cells_of_a_workbook():
    rows = [["Title"], ["x", "g"], [1.234, 7], [], ["2,5", "007"], ["#N/A", True], [3, "merged"], [4]]
    table = read(workbook(data=rows), {"x": "number", "g": "group"})
    assert contents(table) == [[1.234, 2.5, None, 3, 4], ["7", "007", "TRUE", "merged", "merged"]]
    with pytest.raises(ValueError, match="'g' has the error #DIV/0! in row 9 of the sheet"):
        read(workbook(data=[*rows, [5, "#DIV/0!"]]), {"g": "group"})
    with pytest.raises(ValueError, match="'many' in column 'x', row 9 of the sheet, is not a number"):
        read(workbook(data=[*rows, ["many"]]), {"x": "number"})


def test_the_choice_of_a_sheet():
    path = workbook(notes=[["x"]], first=[["x", "y"], [1, 2]], hidden=[["x", "y"], [3, 4]], blank=[])
    assert contents(read(path, {"x": "number", "y": "number"})) == [[1], [2]]
    assert contents(read(path, {"x": "number"}, sheet="Hidden")) == [[3]]
    with pytest.raises(ValueError, match="'notes', 'first' all have these columns; choose with --sheet"):
        read(path, {"x": "number"})
    with pytest.raises(ValueError, match="there is no sheet 'frist'; the nearest names are 'first'"):
        read(path, {"x": "number"}, sheet="frist")


def test_typed_parquet_columns_as_labels():
    frame = pd.DataFrame({"a": [1.0, np.nan], "b": [True, False], "c": DAYS[:2], "d": pd.Categorical(["z", None])})
    frame.to_parquet("in.parquet")
    table = read(Path("in.parquet"), dict.fromkeys("abcd", "group"))
    assert contents(table) == [["1", None], ["true", "false"], ["2021-03-01", "2021-03-06"], ["z", None]]
    with pytest.raises(ValueError, match="'2021-03-01' in column 'c', row 1, is not a number"):
        read(Path("in.parquet"), {"c": "number"})


TIMES = np.array(["2021-03-28T00:30", "NaT", "2021-03-28T01:30:00.000000001"], "M8[ns]")
WRITTEN = [
    Column('a "b"; --', np.array([0.1, np.nan, 1e-300])),
    Column("whole", np.array([2**62 + 1, 0, -3]), np.array([False, True, False])),
    Column("flag", np.array([True, False, True])),
    Column("day", TIMES.astype("M8[D]")),
    Column("time", TIMES),
    Column("fixed", TIMES, zone="-03:30"),
    Column("paris", TIMES.astype("M8[s]"), zone="Europe/Paris"),
    Column("span", np.array([90_061_500, "NaT", -1500], "m8[ms]")),
    Column("label", np.array([1, 0, 0]), np.array([False, True, False]), labels=np.array(["-5", 'it\'s,\n"a"'])),
]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.parquet"])
def test_written_columns_read_back(name):
    write_table(Path(name), WRITTEN)
    table = read(Path(name), {column.name: "term" for column in WRITTEN[:-1]} | {"label": "group"})
    assert contents(table) == list(map(listed, WRITTEN))
    np.testing.assert_array_equal([column.values for column in table.columns[4:6]], [TIMES, TIMES])
    zones = ["UTC", "Europe/Paris"] if "parquet" in name else ["-03:30", "UTC"]
    assert [column.zone for column in table.columns[4:7]] == [None, *zones]


def test_other_programs_see_zones_and_durations():
    write_table(Path("out.parquet"), WRITTEN)
    for frame in pd.read_parquet("out.parquet"), pl.read_parquet("out.parquet"):
        assert frame["paris"][2].isoformat() == "2021-03-28T03:30:00+02:00"
        assert frame["span"][0] == dt.timedelta(seconds=90_061.5)


@given(st.lists(st.text("=+-@'\",\t 5a$?", min_size=1, max_size=4) | st.sampled_from(["-5", "-1+1"]), min_size=1))
def test_no_text_becomes_a_formula(labels):
    column = Column("=A1", np.arange(len(labels)), labels=np.array(labels))
    write_table(Path("out.csv"), [column])
    write_table(Path("out.parquet"), [column])
    assert pd.read_parquet("out.parquet")["=A1"].tolist() == labels
    with Path("out.csv").open(newline="") as file:
        for (cell,), label in zip(csv.reader(file), ["=A1", *labels], strict=True):
            runs = re.match(r"\s*[-+=@]", label) and not re.fullmatch("[-+]+|[-+]5+", label)
            assert cell == "'" * bool(runs) + label


def test_nested_drafts_are_kept_or_lost_together():
    def write(second):
        with replacing(Path("a.csv")) as first_draft, replacing(Path("b.csv")) as second_draft:
            write_table(first_draft, WRITTEN)
            second(second_draft)

    def fail(draft):
        raise OSError(28, "No space left on device")

    Path("a.csv").write_text("old")
    with pytest.raises(OSError, match=r"No space left on device: 'b\.csv'"):
        write(fail)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"a.csv": "old"}
    write(Path.touch)
    assert {path.name: path.read_text()[:2] for path in Path().iterdir()} == {"a.csv": '"a', "b.csv": ""}


def test_an_input_is_known_under_any_name(monkeypatch):
    Path("in.csv").touch()
    Path("link.csv").symlink_to("in.csv")
    with Path("in.csv").open() as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        for source in "in.csv", "-":
            with pytest.raises(ValueError, match=r"--save link\.csv is an input file"):
                check_targets({"--out": Path("-"), "--save": Path("link.csv")}, [Path(source)])

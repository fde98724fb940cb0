"""DuckDB, as the command uses it."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from nearfit.core.threads import thread_count


@contextlib.contextmanager
def connect() -> Iterator[DuckDBPyConnection]:
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": thread_count()}) as connection:
        # Sharing subexpressions would compute the slow branch of a condition for every row.
        connection.execute(
            "SET TimeZone = 'UTC'; SET enable_progress_bar = false; SET disabled_optimizers = 'common_subexpressions'"
        )
        try:
            yield connection
        except RuntimeError as problem:
            if "interrupted" in str(problem):  # how DuckDB reports Ctrl-C
                raise KeyboardInterrupt from None
            raise


def literal(text: str | Path) -> str:
    """The only way by which users' text enters a query."""
    return "'" + str(text).replace("'", "''") + "'"


def literals(texts: Iterable[str]) -> str:
    return f"({', '.join(map(literal, texts))})"

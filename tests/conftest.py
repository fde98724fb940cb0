import signal
import sys

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

from nearfit.cli.main import main

matplotlib.use("agg")

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=600)
settings.load_profile("quick")


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    """Runs a command line, or a list of arguments, in an empty folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)  # would outlast the command

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["nearfit", *(line.split() if isinstance(line, str) else line)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capfd.readouterr()
        assert (stop.value.code or 0) == status, err
        # Which test is the first to need a kernel depends on the cache, and on the order of the tests.
        return out, "".join(each for each in err.splitlines(keepends=True) if "compiling for this" not in each)

    return run


# A background job starts with Ctrl-C ignored, and the tests of interrupts would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

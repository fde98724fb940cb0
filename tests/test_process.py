"""Threads, forks, interrupts, imports and the cache of compiled code."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from problems import problem

import nearfit as nf
from nearfit.core.progress import stepping
from nearfit.core.threads import in_parallel


def everything(size):
    x, y, *_ = problem("lognormal", size)
    fits = nf.lwr(x, y), nf.lowess(x, y, span=0.1), nf.loess(x, y, span=0.2)
    fits += (nf.loess(np.c_[x, np.cos(7 * x)][: size // 10], y[: size // 10]),)
    return np.concatenate([np.r_[fit.fitted, fit.interval().upper, fit.trace] for fit in fits])


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    results = []
    for threads in "1", "2", "7":
        monkeypatch.setenv("NEARFIT_THREADS", threads)
        results.append(everything(300_000))
    np.testing.assert_array_equal(results[1:], [results[0]] * 2)


def test_calls_from_several_threads():
    x = np.arange(400.0)
    y = np.sin(x / 40) + 0.2 * np.cos(7 * x)

    def fit(shift):
        return np.r_[nf.lowess(x, y + shift, span=0.1, robust=0).fitted, everything(20_000 + shift)[:9]]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fit, range(8)))
    np.testing.assert_array_equal(results, [fit(shift) for shift in range(8)])
    np.testing.assert_allclose(results[0][[0, 200, 399]], [0.02836887768, -0.9422819411, -0.5542801129], atol=1e-8)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_calls_after_a_fork():
    expected = everything(50_000)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(everything, [50_000]).get(60), expected)


def test_an_interrupt_cancels_the_waiting_tasks():
    done, interrupted = [], threading.Event()

    def work(task):
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        interrupted.wait(60)
        done.append(task)

    with pytest.raises(KeyboardInterrupt):
        in_parallel(work, range(10_000))
    interrupted.set()
    assert in_parallel(abs, [-1, -2]) == [1, 2]
    assert len(done) < 1000


def test_a_bad_thread_count(monkeypatch):
    monkeypatch.setenv("NEARFIT_THREADS", "many")
    with pytest.raises(ValueError, match="NEARFIT_THREADS"):
        in_parallel(abs, [1, 2])


def test_each_kernel_is_compiled_for_one_signature():
    everything(30_000)
    modules = [module for name, module in sys.modules.items() if name.startswith("nearfit.")]
    kernels = {each for module in modules for each in vars(module).values() if hasattr(each, "signatures")}
    assert len(kernels) > 10
    assert [each for each in kernels if len(each.signatures) > 1 and each.stats.cache_path] == []


def test_importing_and_help_load_nothing_heavy():
    code = "import sys, nearfit.cli.main; print({'numpy', 'numba', 'duckdb', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(("terminal", "delay", "shown"), [(True, 1e-9, True), (True, 1e3, False), (False, 1e-9, False)])
def test_progress_shows_only_for_long_work_on_a_terminal(terminal, delay, shown, monkeypatch, capsys):
    monkeypatch.setattr("nearfit.core.progress.DELAY", delay)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    for _ in stepping("waiting", range(2)):
        time.sleep(0.15)  # longer than the bar's interval between updates
    out, err = capsys.readouterr()
    assert (out, "waiting" in err, bool(err)) == ("", shown, shown)

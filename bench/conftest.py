"""Options and fixtures of the benchmarks, and the report that ends a run."""

from collections.abc import Generator
from pathlib import Path

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from contest import Contest
from inputs import Inputs
from report import Report

HERE = Path(__file__).parent
REPORT = pytest.StashKey[Report]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("fastload benchmarks").addoption
    add("--quick", action="store_true", help="tiny inputs, one round: shows only that rows work")
    add("--rounds", type=int, help="timed rounds a row (default: 5 to 25, what fits in 1.5 s)")
    add("--data-dir", type=Path, default=HERE / "data", help="where input files are kept")
    add("--results-dir", type=Path, default=HERE / "results", help="where the JSON goes")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[REPORT] = Report(quick=config.getoption("quick"))


@pytest.hookimpl(wrapper=True, tryfirst=True)  # Outermost, so it follows pytest-benchmark's table.
def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> Generator[None, None, None]:
    yield
    report = config.stash[REPORT]
    if report.rows or report.measurements:
        terminalreporter.write_line(f"\n{report.markdown()}\n")
        terminalreporter.write_line(f"Saved as {report.save(config.getoption('results_dir'))}")


@pytest.fixture(scope="session")
def inputs(pytestconfig: pytest.Config) -> Inputs:
    folder = pytestconfig.getoption("data_dir").resolve()
    quick = pytestconfig.getoption("quick")
    return Inputs(folder / "quick", shrink=100) if quick else Inputs(folder)


@pytest.fixture
def contest(benchmark: BenchmarkFixture, pytestconfig: pytest.Config) -> Contest:
    report = pytestconfig.stash[REPORT]
    return Contest(benchmark, report, pytestconfig.getoption("rounds") or int(report.quick))


@pytest.fixture
def report(pytestconfig: pytest.Config) -> Report:
    return pytestconfig.stash[REPORT]


@pytest.fixture(autouse=True)
def cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty index cache for each row, so that none profits from an earlier one."""
    monkeypatch.setenv("FASTLOAD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"

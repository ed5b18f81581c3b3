"""What a run measured, as Markdown and as JSON."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import machine

MISSED = "**missed**"


@dataclass
class Row:
    """Median times of one workload. The target holds against the fastest of `peers_ms`."""

    name: str
    workload: str
    fastload_ms: float
    peers_ms: dict[str, float]
    also_ms: dict[str, float]
    target: float | None
    floor_ms: float | None

    @property
    def peer(self) -> str:
        return min(self.peers_ms, key=self.peers_ms.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers_ms[self.peer] / self.fastload_ms

    def lines(self) -> Iterator[list[str]]:
        def beside(peer: str, ms: float, target: float | None, floor: float | None) -> list[str]:
            ratio = ms / self.fastload_ms
            mark = MISSED if target and ratio < target else "peer wins" if ratio < 1 else ""
            must = f"{target:g}x" if target else ""
            return [peer, _figure(ms), f"{ratio:.2f}x", must, _figure(floor), mark]

        fastest = beside(self.peer, self.peers_ms[self.peer], self.target, self.floor_ms)
        yield [self.workload, _figure(self.fastload_ms), *fastest]
        for peer, ms in self.also_ms.items():
            yield ["", "", *beside(peer, ms, None, None)]


@dataclass
class Measurement:
    what: str
    value: float
    unit: str
    limit: float | None = None
    detail: str = ""

    def line(self) -> list[str]:
        value = f"{_figure(self.value)} {self.unit}"
        if self.limit is None:
            return [self.what, value, "", self.detail, ""]
        mark = MISSED if self.value > self.limit else ""
        return [self.what, value, f"{_figure(self.limit)} {self.unit}", self.detail, mark]


@dataclass
class Report:
    quick: bool
    rows: list[Row] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)

    def note(
        self, what: str, value: float, unit: str, limit: float | None = None, detail: str = ""
    ) -> None:
        self.measurements.append(Measurement(what, value, unit, limit, detail))

    def markdown(self) -> str:
        rows = sorted(self.rows, key=lambda row: row.target is None)
        parts = [
            "Quick mode: inputs are far smaller than named, so figures mean nothing." * self.quick,
            _table(
                [
                    "Workload",
                    "fastload ms",
                    "Peer",
                    "Peer ms",
                    "Ratio",
                    "Must reach",
                    "Floor ms",
                    "",
                ],
                [line for row in rows for line in row.lines()],
            ),
            _table(
                ["Measurement", "Value", "Limit", "Detail", ""],
                [measurement.line() for measurement in self.measurements],
            ),
            f"Machine: {machine.describe()}",
            "Versions: " + ", ".join(" ".join(pair) for pair in machine.versions().items()),
        ]
        return "\n\n".join(filter(None, parts))

    def save(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{'quick' if self.quick else time.strftime('%Y%m%d-%H%M%S')}.json"
        setting = {"machine": machine.describe(), "versions": machine.versions()}
        path.write_text(json.dumps(setting | asdict(self), indent=1) + "\n")
        return path


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(head: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    if not lines:
        return ""
    widths = [max(3, *map(len, column)) for column in zip(head, *lines, strict=True)]
    rule = ["-" * width for width in widths]
    padded = (map(str.ljust, line, widths) for line in (head, rule, *lines))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)

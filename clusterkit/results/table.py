"""Rows of a result table, put back together from their pieces."""

import re

from msgspec import Struct

_TYPES = r"u?int\d*|char|half|float\d*|double|bfloat16|bf16|fp?8_?e\dm\d|bfloat8|bf8|fp8"
_CELL = r"(?:-?\d+(?:\.\d+)?(?:e[+-]\d+)?|N/A|-?nan|-?inf)\*?"
_LEAD = re.compile(
    rf"(?<![\w.])(\d{{1,20}})\s+(\d{{1,20}})\s+({_TYPES})(?:\s+(sum|prod|min|max|avg|mulsum|none))?((?:\s+{_CELL})*)"
)
_PIECE = re.compile(rf"(?:\s*\S+:\s|\s*\[\d+\]\s)?\s*({_CELL}(?:\s+{_CELL}){{3,}})")
_LARGEST = 1e300


class Half(Struct, gc=False):
    """Out of place or in place. `wrong` is None where nothing was checked."""

    time_us: float
    algbw: float
    busbw: float
    wrong: float | None


class Row(Struct, gc=False):
    size: int
    count: int
    type: str
    redop: str | None
    root: int | None
    halves: list[Half]

    @property
    def busbw(self) -> float:
        return max(half.busbw for half in self.halves)

    @property
    def time_us(self) -> float:
        return min(half.time_us for half in self.halves)


class RowReader:
    """Splits on white space, never on position, since old builds let numbers overflow their columns."""

    def __init__(self) -> None:
        self.heading: list[str] = []
        self.milliseconds = False
        self.is_readable = True  # whether all figures of the last row were numbers that a measurement can give
        self._lead: tuple[str, ...] | None = None
        self._cells: list[str] = []

    @property
    def size_in_progress(self) -> int | None:
        return int(self._lead[0]) if self._lead else None

    def set_heading(self, line: str) -> None:
        self.heading = line.split()
        self.milliseconds = "res" in self.heading

    def feed(self, line: str) -> Row | None:
        """Return the row that this line completes. An unfinished row is no row."""
        if lead := _LEAD.search(line):
            self._lead, self._cells = lead.groups()[:4], lead[5].split()
        elif self._lead and (piece := _PIECE.match(line)):
            self._cells += piece[1].split()
        else:
            return None
        cells = self._cells
        has_root = bool(cells) and (
            "root" in self.heading if self.heading else bool(re.fullmatch(r"-?\d{1,4}", cells[0]))
        )
        width = 8 if "i_min" in self.heading else 4
        halves = self.heading.count("busbw") or 2
        if len(cells) < has_root + halves * width:
            return None
        assert self._lead
        (size, count, kind, redop), self._lead = self._lead, None
        starts = range(has_root, has_root + halves * width, width)
        checks = [cells[at + 3] for at in starts if cells[at + 3] != "N/A"]
        self.is_readable = all(map(_is_figure, [*(cell for at in starts for cell in cells[at : at + 3]), *checks]))
        root = int(_number(cells[0])) if has_root else None
        return Row(int(size), int(count), kind, redop, root, [self._half(*cells[at : at + 4]) for at in starts])

    def _half(self, time: str, algbw: str, busbw: str, check: str) -> Half:
        # `error` and `res` hold a deviation, of which a little is healthy; only `#wrong` counts elements.
        counts = "#wrong" in self.heading if self.heading else not re.fullmatch(r"\de[+-]\d+\*?", check)
        wrong = None if check == "N/A" else _number(check) if counts else float(check.endswith("*"))
        return Half(_number(time) * (1000 if self.milliseconds else 1), _number(algbw), _number(busbw), wrong)


def _is_figure(cell: str) -> bool:
    return not cell.startswith("N/A") and 0 <= float(cell.rstrip("*")) < _LARGEST


def _number(cell: str) -> float:
    value = 0.0 if cell.startswith("N/A") else float(cell.rstrip("*"))
    return value if abs(value) < _LARGEST else 0.0  # JSON has no inf or nan

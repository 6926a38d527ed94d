"""A record in the format that was asked for."""

import os
from pathlib import Path

from clusterkit.errors import InputError, suggestion
from clusterkit.report import formats
from clusterkit.report.page import page
from clusterkit.results.compare import against
from clusterkit.results.record import PAGE, Run

_TEXTS = {"junit": formats.junit, "csv": formats.tidy_csv, "md": formats.markdown}
_BY_SUFFIX = {".xml": "junit", ".csv": "csv", ".md": "md"}


def render(run: Run, folder: Path, kind: str | None, out: Path | None, baseline: Run | None = None) -> str:
    kind = kind or _BY_SUFFIX.get(out.suffix if out else "", "html")
    run = against(baseline, run) if baseline else run
    if kind == "html":
        return page(run, os.path.relpath(folder, out.parent if out else "."), baseline)
    if kind not in _TEXTS:
        raise InputError(f"unknown format {kind!r}; {suggestion(kind, ['html', *_TEXTS])}")
    return _TEXTS[kind](run)


def write_page(run: Run, folder: Path, baseline: Run | None = None) -> Path:
    (folder / PAGE).write_text(page(run, ".", baseline), encoding="utf-8")
    return folder / PAGE

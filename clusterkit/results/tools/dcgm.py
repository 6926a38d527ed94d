"""The table of `dcgmi diag`. DCGM 3 writes `Fail - GPU: 1`, and DCGM 4 a line `GPU1: Fail`."""

import re

from clusterkit.results.judge import Finding
from clusterkit.results.tools.base import ToolReport

SIGN = re.compile(r"\| Diagnostic +\| Result")
_ROW = re.compile(r"\| ([^|\n]*)\| ([^|\n]*)\|")
_RESULT = re.compile(r"(?:GPU(?P<one>\d+): )?(?P<word>Pass|Fail|Skip|Warn)(?: - (?:GPUs?: (?P<some>[\d, ]+)|.*))?")
_REMARKS = ("Error", "Warning")
_LAST_LINE = re.compile(r"\+-+\+-+\+")


def read(text: str) -> ToolReport:
    report, test, remark = ToolReport(), "", ""
    results: dict[str, dict[str, list[str]]] = {}  # by the result's word and the test, the GPUs that it names
    messages: list[str] = []
    rows = list(_ROW.finditer(text))
    for label, cell in ((row[1].strip(), row[2].removesuffix("  ")) for row in rows):
        if result := _RESULT.fullmatch(cell.strip()):
            test, remark = label or test, ""
            gpus = re.findall(r"\d+", result["one"] or result["some"] or "")
            results.setdefault(result["word"], {}).setdefault(test, []).extend(gpus)
        elif label:
            remark = label if label.startswith(_REMARKS) else ""
            messages += [f"{label}: {cell}"] if remark else []
        elif remark:  # a message is cut wherever its cell ends
            messages[-1] += cell
    messages = [" ".join(message.split()) for message in messages]
    if "Fail" in results:
        report.failure = Finding("gpu-diagnostic", _listed("failed", results["Fail"]), evidence=messages[:8])
    elif "Pass" not in results:
        report.lacks("DCGM passed no test", messages[:8])
    elif not _LAST_LINE.search(text, rows[-1].end()):
        report.lacks("DCGM's table has no end")
    report.notes = [
        _listed(verb, results[word]) for word, verb in (("Skip", "skipped"), ("Warn", "warned in")) if word in results
    ]
    return report


def _listed(verb: str, tests: dict[str, list[str]]) -> str:
    named = (f"{test} on GPU {', '.join(gpus)}" if gpus else test for test, gpus in tests.items())
    return f"DCGM {verb} {'; '.join(named)}"

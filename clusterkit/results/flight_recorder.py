"""PyTorch's flight-recorder dumps: for one rank, its last collectives. They are pickles, or JSON."""

import io
import pickle
import re
from typing import Any, NoReturn

import msgspec

from clusterkit.errors import InputError
from clusterkit.results.job_log import DEFAULT_GROUP, Call, JobLog

_SAME_SIZE_ON_ALL = re.compile(r"all_?reduce|broadcast")


class _Entry(msgspec.Struct):
    process_group: tuple[str, str] | str = DEFAULT_GROUP
    collective_seq_id: int = 0
    profiling_name: str = ""
    input_sizes: list[list[int]] = []
    state: str = ""
    retired: bool = False
    is_p2p: bool = False


class _Dump(msgspec.Struct):
    entries: list[_Entry] = []
    pg_config: dict[str, dict[str, Any]] = {}


class _OnlyData(pickle.Unpickler):
    """A pickle runs code only through the classes and functions that it names, and a dump names none."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def is_dump(start: bytes) -> bool:
    return bool(
        re.match(rb"\x80[\x02-\x05]", start) or (start[:1] == b"{" and re.search(rb'"(entries|pg_config)":', start))
    )


def add_dump(job: JobLog, name: str, data: bytes, rank: int) -> None:
    try:
        loaded = msgspec.json.decode(data) if data[:1] == b"{" else _OnlyData(io.BytesIO(data)).load()
        dump = msgspec.convert(loaded, _Dump)
    except Exception as error:  # a damaged pickle raises nearly anything
        raise InputError(f"{name}: not a flight-recorder dump: {error}") from None
    for group_name, config in dump.pg_config.items():
        members = set(map(int, re.findall(r"\d{1,7}", str(config.get("ranks", "")))))
        job.group(group_name or DEFAULT_GROUP).members |= members
    for entry in dump.entries:
        group = job.group(entry.process_group if isinstance(entry.process_group, str) else entry.process_group[0])
        if not entry.is_p2p:
            group.reached[rank] = entry.collective_seq_id
        # Without timing, an entry that is done stays "scheduled", and is retired.
        if entry.state != "completed" and not entry.retired:
            size = str(entry.input_sizes) if _SAME_SIZE_ON_ALL.search(entry.profiling_name) else ""
            group.waiting.setdefault(rank, Call(entry.collective_seq_id, entry.profiling_name, size))

"""Doctor's findings in a record: as the first stage of a run, or alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from clusterkit import __version__
from clusterkit.facts.probe import Facts
from clusterkit.facts.summary import serial_numbers, summarise
from clusterkit.oncall.doctor import ANSWERS, REACHES
from clusterkit.remote.host import Host
from clusterkit.results import record
from clusterkit.results.record import Diagnosis, Run
from clusterkit.run import recording
from clusterkit.run.host_lists import unproven_hosts, write_host_lists
from clusterkit.secrets import mask


def add_as_stage(run: Run, found: Sequence[Diagnosis], facts: Mapping[str, Facts]) -> None:
    """Keep a resumed run's earlier failures too, since its cases have left those hosts out."""
    earlier = [each for each in run.doctor if each.singles_out and each.check != ANSWERS]
    # The cases will tell which end it is.
    found = [
        replace(each, level="warning") if (each.check, each.level) == (REACHES, "failed") else each for each in found
    ]
    _add(run, found, facts)
    run.doctor[:0] = [each for each in earlier if each not in run.doctor]


def write_alone(
    found: Sequence[Diagnosis], facts: Mapping[str, Facts], hosts: Sequence[Host], out: str
) -> tuple[Run, Path]:
    run = Run(plan="doctor", started=record.now(), finished=record.now(), version=__version__, cases=[])
    run.hosts = {name: summarise(each) for name, each in facts.items()}
    _add(run, found, facts)
    with recording.new_folder(run.plan, out) as folder:
        record.save(run, folder)
        write_host_lists(folder, hosts, run.bad_hosts, unproven_hosts(run, hosts, ()))
    return run, folder


def _add(run: Run, found: Sequence[Diagnosis], facts: Mapping[str, Facts]) -> None:
    run.doctor = [replace(each, evidence=mask(each.evidence)) for each in found]
    run.serial_numbers |= {name: numbers for name, each in facts.items() if (numbers := serial_numbers(each))}

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusterkit.errors import InputError
from clusterkit.hosts.choose import choose_hosts
from clusterkit.hosts.hostfile import parse_hosts
from clusterkit.hosts.names import fold


def read(text):
    return [(spec.name, spec.user, spec.port, spec.slots) for spec in parse_hosts(text, "hosts")]


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("a slots=8 max_slots=8\nb slots = 4 # spare", [("a", None, None, 8), ("b", None, None, 4)]),
        ("a:8 ifhn=a-ib", [("a", None, None, 8)]),
        ("a:22\nb:2222\nc:256", [("a", None, 22, None), ("b", None, 2222, None), ("c", None, None, 256)]),
        ("ann@a:8\nb:8 slots=2\nc port=8", [("a", "ann", 8, None), ("b", None, 8, 2), ("c", None, 8, None)]),
        ("a:2222 ann", [("a", "ann", 2222, None)]),
        ("n1 n2", [("n1", None, None, None), ("n2", None, None, None)]),
        ("n1 8", [("n1", None, None, 8)]),
        ("g[09-10],g20", [("g09", None, None, None), ("g10", None, None, None), ("g20", None, None, None)]),
        ("g[1,3]:4", [("g1", None, None, 4), ("g3", None, None, 4)]),
        ("b\na\nb\nb", [("b", None, None, 3), ("a", None, None, None)]),
        ("fd00::1\nann@[fd00::2]:2222", [("fd00::1", None, None, None), ("fd00::2", "ann", 2222, None)]),
        ("a:2201\na:2202", [("a:2201", None, 2201, None), ("a:2202", None, 2202, None)]),
    ],
)
def test_each_dialect_is_read(text, hosts):
    assert read(text) == hosts


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb slot=8", "hosts:2: unknown option 'slot'; did you mean 'slots'"),
        ("a hostname=10.0.0.1", "unknown option 'hostname'"),
        ("a rack=", "the label rack has no value"),
        ("a rack=1\na rack=2", "hosts:2: a is listed with two values of one label"),
        ("a slots=many", "hosts:1: slots must be a number"),
        ("-oProxyCommand", "is not a host name"),
        ("a;b", "is not a host name"),
        ("g[1-999999999]", "limit of 4096"),
        ("g[1-100]x[1-100]", "limit of 4096"),
        ("g[3-", "not a host"),
        ("# nothing", "names no host"),
    ],
)
def test_a_bad_line_is_named(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_file_from_windows_reads_as_a_clean_one():
    Path("my hosts").write_bytes("\ufeff# größer\r\na\tslots=2  \r\n\r\nb".encode())
    assert [(spec.name, spec.slots) for spec in choose_hosts("my hosts").specs] == [("a", 2), ("b", None)]


def test_hosts_come_from_the_first_place_that_has_them(monkeypatch):
    monkeypatch.setenv("CLUSTERKIT_LAB", "none")
    with pytest.raises(InputError, match="give --hosts"):
        choose_hosts(None, "p")
    Path("hostfiles").mkdir()
    Path("hostfiles/default").write_text("d")
    assert choose_hosts(None, "p").origin == "hostfiles/default"
    Path("hostfiles/p").write_text("p")
    assert choose_hosts(None, "p").origin == "hostfiles/p"
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert choose_hosts(None, "p").scheduler == "slurm"
    monkeypatch.setenv("CLUSTERKIT_HOSTS", "e1")
    assert choose_hosts(None, "p").specs[0].name == "e1"


def test_a_scheduler_takes_options_whose_values_hold_commas():
    choice = choose_hosts("slurm:gpu,exclude=n[1,3],n7,account=x")
    assert (choice.place, choice.options) == ("gpu", {"exclude": "n[1,3],n7", "account": "x"})


@given(st.sets(st.from_regex(r"\A[a-c]{1,2}(-[0-9])?[0-9]{1,3}\Z"), min_size=1, max_size=20))
def test_folded_names_read_back(names):
    assert {spec.name for spec in parse_hosts(fold(names), "")} == names


@given(st.text("ab1-:@[],= \n#.0/²", max_size=30))
def test_any_text_reads_back_from_its_lines_or_is_refused(text):
    try:
        specs = parse_hosts(text, "")
    except InputError as error:
        assert str(error).startswith(":")
    else:
        assert parse_hosts("\n".join(spec.line for spec in specs), "") == specs

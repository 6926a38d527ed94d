"""Other tools' lists of hosts, and picking from them."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusterkit.errors import InputError
from clusterkit.hosts.choose import choose_hosts, excluded
from clusterkit.hosts.host_lists import read_host_list
from clusterkit.hosts.hostfile import parse_hosts
from tests.support.cli import DATA, needs_data

INI = """
; the site
login ansible_host=10.0.0.9 ansible_password='a b'
[a]
gpu[08:10] rack=r1  # upper
[b]
gpu-[a:b]:2222 rack=r2 ansible_user=root
[gpu:children]
a
b
[gpu:vars]
ansible_user = ops
[all:vars]
ansible_user=nobody
api_token=abcdef
"""
YAML = """
all:
  vars: {ansible_user: nobody, api_token: abcdef}
  hosts:
    login: {ansible_host: 10.0.0.9}
  children:
    gpu:
      vars: {ansible_user: ops}
      children:
        a:
          hosts:
            gpu[08:10]:
          vars: {rack: r1}
        b:
b:
  hosts:
    gpu-[a:b]: {ansible_port: 2222, rack: r2, ansible_user: root, disks: [1, 2]}
"""


def read(text):
    Path("list").write_text(text)
    return read_host_list(Path("list"))


@pytest.mark.parametrize("text", [INI, YAML])
def test_an_inventory_gives_addresses_users_groups_and_labels(text):
    specs = read(text)
    assert [spec.line for spec in specs] == [
        "login address=10.0.0.9 user=nobody",
        *(f"gpu{number} user=ops groups=gpu+a rack=r1" for number in ("08", "09", "10")),
        *(f"gpu-{letter} user=root port=2222 groups=gpu+b rack=r2" for letter in "ab"),
    ]
    assert parse_hosts("\n".join(spec.line for spec in specs), "") == specs


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ('{"username": "{user-id}", "priv_key_file": "/k", "node_dict": {"10.0.0.1": {}}}', ["10.0.0.1 identity=/k"]),
        ("# c\nswitchname=s Nodes=n[1-2] # x\nSwitchName=top Switches=s", ["n1 switch=s", "n2 switch=s"]),
        ("10.0.0.1 n1.example n1\n10.0.0.2 n2", ["n1.example address=10.0.0.1", "n2 address=10.0.0.2"]),
        ("10.0.0.1 ubuntu\n10.0.0.2 ubuntu", ["10.0.0.1 user=ubuntu", "10.0.0.2 user=ubuntu"]),
    ],
)
def test_other_lists(text, lines):
    assert [spec.line for spec in read(text)] == lines


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("10.0.0.1 alpha\n10.0.0.2 beta", "whether alpha is a host or a user"),
        ("[a]\nn[3:1]", r"list:2: \[3:1\] is not a range"),
        ("[a]\nn[1:999999999]", "list:2: more than the limit"),
        ("[a]\nn ansible_host='{{ ip }}'", "host n: ansible_host is a template"),
        ("[a]\nn ansible_host=-oProxyCommand", "is not a host name"),
        ("[a]\nn ansible_ssh_common_args='-J b'", "name a bastion"),
        ("all:\n  hosts:\n  - n", "all.hosts should be a mapping"),
        ("all:\n  hosts: {n\n", "list:3: not valid YAML"),
        ('{"node_dict": {"n": {},}}', "list:1: not valid JSON"),
        ("SwitchName=a Nodes=n1\nSwitchName= Nodes=n2", "list:2: expected SwitchName=NAME"),
        ("n[1:2,]", "list:1: .* is not a host range, such as"),
    ],
)
def test_bad_lists_get_our_own_words(text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_groups_and_labels_pick_and_exclude(monkeypatch):
    specs = read(INI)

    def names(given):
        return [spec.name for spec in choose_hosts(given).specs]

    assert names("list:b") == names("list:@b") == names("list:rack=r2") == ["gpu-a", "gpu-b"]
    monkeypatch.setenv("CLUSTERKIT_HOSTS", "list")
    assert names("@b,rack=r1") == names("list:gpu[08-10],b") == names("@gpu")
    assert excluded("b,login", specs) == excluded("rack=r2 login", specs) == {"gpu-a", "gpu-b", "login"}
    for wrong, message in (("@gpus", "did you mean 'gpu'"), ("rack=r3", "no host has the label"), ("list:c", "lack")):
        with pytest.raises(InputError, match=message):
            names(wrong)


def test_the_hosts_task_contacts_nobody(ckit):
    Path("site.ini").write_text(INI)
    listed = ckit("hosts", "--hosts", "site.ini:a", "--exclude", "gpu09", "--json").json["hosts"]
    assert [(host["name"], host["labels"]) for host in listed] == [("gpu08", {"rack": "r1"}), ("gpu10", {"rack": "r1"})]


PIECES = [
    *"\n\n  []:=,{}\"'#-&*a1",
    "[g]",
    "[g:children]",
    ":vars]",
    " ansible_port=",
    "all:\n ",
    "hosts:",
    '"node_dict"',
]


@given(st.lists(st.sampled_from([*PIECES, "SwitchName=s Nodes=", "10.0.0.1 "]), max_size=12).map("".join))
def test_any_text_is_a_list_or_an_error_that_names_the_file(text):
    try:
        assert read(text)
    except InputError as error:
        assert str(error).startswith("list:")


@needs_data
def test_other_peoples_host_lists():
    for expectation in (DATA / "host-lists").glob("*.expected.json"):
        (path,) = set(expectation.parent.glob(expectation.name.replace("expected.json", "*"))) - {expectation}
        assert [spec.name for spec in read_host_list(path)] == json.loads(expectation.read_text())["hosts"]

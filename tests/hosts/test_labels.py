import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusterkit.errors import InputError
from clusterkit.hosts.hostfile import parse_hosts
from clusterkit.hosts.labels import from_slurm_topology, usual_racks, values_of
from clusterkit.plans.model import Case
from clusterkit.run import groups
from clusterkit.run.topology import Topology


def labels_in(text):
    return {spec.name: dict(spec.labels) for spec in parse_hosts(text, "hosts")}


def test_a_hostfiles_labels_are_read_and_written_back():
    text = "gpu[1-2] slots=8 rack=a switch = s1\ngpu[3-4] rack=a switch=s2"
    assert usual_racks(labels_in(text)) == {"gpu1": "s1", "gpu2": "s1", "gpu3": "s2", "gpu4": "s2"}
    assert labels_in("\n".join(spec.line for spec in parse_hosts(text, "hosts"))) == labels_in(text)


@pytest.mark.parametrize(
    "text", ["a rack=1\nb rack=2", "a,b rack=1", "a,b rack=1\nc,d rack=2\ne", "a,b row=1\nc,d row=2"]
)
def test_a_label_that_makes_no_racks_is_not_used_unasked(text):
    assert usual_racks(labels_in(text)) == {}


def test_a_label_that_is_asked_for_must_be_on_every_host():
    labels = labels_in("a,b topology.kubernetes.io/rack=1\nc")
    with pytest.raises(InputError, match="rack is missing on c"):
        values_of(labels, "rack")
    with pytest.raises(InputError, match="did you mean 'rack'"):
        values_of(labels, "rak")


def test_slurms_lowest_switches_and_blocks_are_labels():
    shown = """SwitchName=s0 Level=0 LinkSpeed=1 Nodes=gpu[1-2],login
SwitchName=top Level=1 LinkSpeed=1 Nodes=gpu[1-3],login Switches=s[0-1]
BlockName=b1 BlockIndex=0 Nodes=gpu3 BlockSize=1"""
    assert from_slurm_topology(shown) == {
        **{host: {"switch": "s0"} for host in ("gpu1", "gpu2", "login")},
        "gpu3": {"block": "b1"},
    }


@given(st.integers(2, 6), st.integers(1, 6), st.integers(2, 6))
def test_groups_across_equal_racks_cover_the_hosts_and_span_racks(racks, size, nodes):
    labels = {f"h{number}": {"rack": str(number // size)} for number in range(racks * size)}
    topology = Topology(Case(suite="s", name="c", binary="b", nodes=nodes, across="rack"), labels)
    (pool,) = topology.pools(list(labels), nodes)
    assert sorted(pool) == sorted(labels)
    if len(pool) % nodes == 0:
        assert not any(map(topology.misfit, groups.whole_groups(pool, nodes)))

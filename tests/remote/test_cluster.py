import threading
import time

from clusterkit.errors import HostLost
from clusterkit.remote.cluster import Cluster
from clusterkit.remote.host import Host
from clusterkit.remote.link import CommandLink


def test_hosts_can_be_dropped_while_another_thread_reads_them():
    cluster = Cluster([Host(name, CommandLink()) for name in "abc"])
    cluster.drop({"a": HostLost("gone")})
    for _ in cluster.dropped:
        cluster.drop({"b": HostLost("gone")})
    assert [host.name for host in cluster.live] == ["c"]
    cluster.close()


def test_a_schedulers_server_gets_a_bounded_number_of_requests_at_once():
    waiting, crowds = [], []

    class SlowToRefuse(CommandLink):
        def open(self, kept_behind=None):
            waiting.append(threading.get_ident())
            crowds.append(len(waiting))
            time.sleep(0.2)
            waiting.pop()
            raise HostLost("refused")

    cluster = Cluster([Host(f"n{number}", SlowToRefuse()) for number in range(150)], scheduler=object())
    assert len(cluster.each(Host.connect).errors) == 150
    assert 1 < max(crowds) <= 64
    cluster.close()

from pathlib import Path

import pytest

from clusterkit.errors import InputError
from clusterkit.facts import gpus, network, rdma
from clusterkit.facts.checks import check_node
from clusterkit.facts.probe import Facts, Reading, parse

H100 = parse(Path(__file__).with_name("h100.txt").read_text())
"""What the probes printed on a real H100 machine."""
PORT = "/sys/class/infiniband/ionic_0/ports/1"
PCI = "/sys/class/infiniband/ionic_0/device"
CARD = "/sys/class/drm/card1/device"
ROCE = {
    "rdma": f"{PORT}/state:4: ACTIVE\n{PORT}/phys_state:5: LinkUp\n{PORT}/rate:400 Gb/sec (4X NDR)\n{PORT}/link_layer:Ethernet\n"
    f"{PCI}/current_link_width:16\n{PCI}/max_link_width:16",
    "verbs": "devices=1",
    "port_errors": f"{PORT}/hw_counters/tx_rdma_ack_timeout:0",
    "gids": f"{PORT}/gid_attrs/types/0:IB/RoCE v1\n{PORT}/gid_attrs/types/1:RoCE v2",
    "uverbs": "opened",
    "acs": "ACSCtl: SrcValid- TransBlk-",
}
AMD = {
    "nvidia": "",
    "kfd": "gfx_target_version 0\ngfx_target_version 90402",
    "settings": "/proc/cmdline:iommu=pt\n/sys/class/net/eth0/carrier_down_count:0",
    "xgmi": "GPU[0]\t\t: XGMI Error count: 0 (No errors detected since last read)\n     GPU0  GPU1\nGPU0   0   XGMI",
    "amd_cards": f"{CARD}/current_link_width:16\n{CARD}/max_link_width:16\n{CARD}/vbios_version:1\n{CARD}/ras/aca_umc:ue: 0\n{CARD}/ras/aca_umc:ce: 7",
    "kernel_options": "CONFIG_PCI=y\nCONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y",
}


def facts(**texts):
    return Facts(H100 | {name: text if isinstance(text, Reading) else Reading(0, text) for name, text in texts.items()})


def problems(env=None, **texts):
    return {check.name: check.level for check in check_node(facts(**texts), env or {}) if check.level != "ok"}


def test_healthy_nodes_have_no_findings():
    assert gpus.gpus(H100) == [gpus.Gpu("nvidia", "NVIDIA H100 80GB HBM3", "90")]
    assert problems() == problems({"NCCL_IB_HCA": "ionic", "NCCL_IB_GID_INDEX": "1"}, **ROCE) == problems(**AMD) == {}
    assert problems(**AMD | ROCE) == {}


LINKS = "GPU 0: H100\n\t Link 0: 26.562 GB/s\n\t Link 1: 26.562 GB/s\nGPU 1: H100\n\t Link 0: 26.562 GB/s\n\t Link 1: <inactive>"
ONE_LINK = "GPU 0: H100\n\t Link 0: 26.562 GB/s"
BLACKWELL = (
    "GPU 0: B300\n\t Link 0: Symbol Errors: 0\n\t Link 0: Raw Errors Lane 0: 77\n\t Link 0: FEC Errors - 0: 123456"
)
FABRIC = "    Fabric\n        State    : Completed\n        Status   : Success\n--\n"
LINK_TYPES = "     GPU0  GPU1\nGPU0   0   XGMI"
ABI_WARNING = "libibverbs: Warning: Driver ionic does not support the kernel ABI of 4 (supports 1 to 1)"
NARROW = "\n/sys/class/infiniband/ionic_0/device/current_link_width:8\n/sys/class/infiniband/ionic_0/device/max_link_width:16"


@pytest.mark.parametrize(
    ("texts", "env", "name", "level"),
    [
        ({"nvidia": Reading(137, "")}, {}, "GPU driver", "failed"),
        ({"nvidia": Reading(18, "Failed to initialize NVML: Driver/library version mismatch")}, {}, "GPU driver", "failed"),
        ({"nvidia_users": "77, python3"}, {}, "GPUs idle", "warning"),
        ({"ecc": "0, Enabled, 2"}, {}, "ECC errors", "failed"),
        ({"ecc": "0, [N/A], [N/A]"}, {}, "ECC errors", "could-not-check"),
        ({"remapped": "00000000:00:06.0, Yes, No"}, {}, "row remapping", "failed"),
        ({"clocks": "0, 0x0000000000000048"}, {}, "throttling", "warning"),
        ({"gpu_pcie": "0, 8, 16, 96.00"}, {}, "GPU PCIe link", "failed"),
        ({"nvlink": LINKS, "nvlink_errors": BLACKWELL}, {}, "NVLink", "failed"),
        ({"nvlink": ONE_LINK, "nvlink_errors": BLACKWELL.replace("Symbol Errors: 0", "Symbol Errors: 4")}, {}, "NVLink errors", "warning"),
        ({"nvlink": ONE_LINK, "nvlink_errors": Reading(3, "not supported")}, {}, "NVLink errors", "could-not-check"),
        ({"fabric": FABRIC + FABRIC.replace("Success", "Insufficient Resources")}, {}, "fabric manager", "failed"),
        ({"fabric": "Fabric\n  State : In Progress\n  Status : N/A"}, {}, "fabric manager", "failed"),
        ({"kernel_log": "[   80.1] NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus."}, {}, "kernel log", "failed"),
        ({"kernel_log": Reading(1, "dmesg: read kernel buffer failed")}, {}, "kernel log", "could-not-check"),
        ({"space": "heading\nshm 65536 0 65536 0% /dev/shm"}, {}, "shared memory", "failed"),
        ({}, {"NCCL_SOCKET_IFNAME": "eno0"}, "plan's interface", "failed"),
        (ROCE, {"NCCL_IB_HCA": "=ionic_0,ionic_1"}, "plan's HCAs", "failed"),
        (ROCE, {"NCCL_IB_GID_INDEX": "3"}, "RoCE GID", "failed"),
        (ROCE | {"rdma": ROCE["rdma"].replace("4: ACTIVE", "1: DOWN")}, {}, "RDMA ports", "failed"),
        (ROCE | {"rdma": ROCE["rdma"] + NARROW}, {}, "NIC PCIe link", "warning"),
        (ROCE | {"uverbs": "cannot create /dev/infiniband/uverbs0: Operation not permitted"}, {}, "RDMA access", "failed"),
        (ROCE | {"limits": "memlock=8192"}, {}, "locked memory", "failed"),
        (ROCE | {"acs": "ACSCtl: SrcValid+"}, {}, "PCIe ACS", "warning"),
        (ROCE | {"port_errors": f"{PORT}/counters/link_downed:3"}, {}, "port errors", "warning"),
        (ROCE | {"port_errors": f"{PORT}/hw_counters/req_tx_retry_excd_err:3"}, {}, "port errors", "warning"),
        (ROCE | {"port_errors": ""}, {}, "port errors", "could-not-check"),
        (ROCE | {"rdma": ROCE["rdma"].partition(f"\n{PCI}")[0]}, {}, "NIC PCIe link", "could-not-check"),
        (ROCE | {"verbs": f"{ABI_WARNING}\ndevices=0"}, {}, "RDMA provider", "failed"),
        (ROCE | {"verbs": Reading(127, "")}, {}, "RDMA provider", "could-not-check"),
        (AMD | {"settings": AMD["settings"].replace("iommu=pt", "quiet")}, {}, "IOMMU", "warning"),
        (AMD | {"xgmi": AMD["xgmi"].replace("No errors", "Multiple errors")}, {}, "XGMI errors", "failed"),
        (AMD | {"xgmi": LINK_TYPES}, {}, "XGMI errors", "could-not-check"),
        (AMD | {"xgmi": LINK_TYPES, "amd_cards": f"{AMD['amd_cards']}\n{CARD}/ras/aca_xgmi_wafl:ue: 2"}, {}, "XGMI errors", "failed"),
        (AMD | {"xgmi": AMD["xgmi"] + "   PCIE"}, {}, "XGMI links", "warning"),
        (AMD | {"amd_cards": AMD["amd_cards"].replace("ue: 0", "ue: 1")}, {}, "ECC errors", "failed"),
        (AMD | {"amd_cards": AMD["amd_cards"].replace("aca_umc:ue: 0", "umc_err_count:ue: 1")}, {}, "ECC errors", "failed"),
        (AMD | {"amd_cards": AMD["amd_cards"].replace("ue: 0", "Query currently inaccessible")}, {}, "ECC errors", "could-not-check"),
        (AMD | {"amd_cards": AMD["amd_cards"].replace("link_width", "x")}, {}, "GPU PCIe link", "could-not-check"),
        (AMD | ROCE | {"kernel_options": "CONFIG_PCI=y"}, {}, "GPUDirect RDMA", "warning"),
        (AMD | ROCE | {"kernel_options": ""}, {}, "GPUDirect RDMA", "could-not-check"),
    ],
)  # fmt: skip
def test_each_fault_is_one_finding(texts, env, name, level):
    assert problems(env, **texts) == {name: level}


def test_an_old_or_harmless_xid_is_left_alone():
    log = "[   10.0] NVRM: Xid (PCI:0:0): 79, x\n[99990.0] NVRM: Xid (PCI:0:0): 13, x"
    assert problems(kernel_log=log, uptime="100000.0", settings="/sys/class/net/a/carrier_down_count:0") == {}


def test_amd_targets_are_read_without_rocm():
    versions = "".join(f"gfx_target_version {version}\n" for version in (0, 90010, 90500, 120001))
    assert [gpu.target for gpu in gpus.gpus(facts(nvidia="", kfd=versions))] == ["gfx90a", "gfx950", "gfx1201"]


def host(**addresses):
    networks = {name: bytes([0, *map(int, ip.split(".")[2::-1])]).hex().upper() for name, ip in addresses.items()}
    routes = "".join(f"{name}\t{net}\t00000000\t0001\t0\t0\t0\t00FFFFFF\n" for name, net in networks.items())
    local = "".join(f"  |-- {ip}\n     /32 host LOCAL\n" for ip in addresses.values())
    return Facts(routes=Reading(0, f"via \n{routes}{local}"))


def test_the_shared_network_is_one_on_which_hosts_differ():
    hosts = {"a": host(docker0="172.17.0.1", eth0="192.0.2.1"), "b": host(docker0="172.17.0.1", ens1="192.0.2.2")}
    assert network.shared_network(hosts, None).selector == "192.0.2.0/24"
    routed = {"a": host(eth0="192.0.2.1"), "b": host(eth0="198.51.100.1")}
    assert network.shared_network(routed, None).selector == "eth0"
    with pytest.raises(InputError, match="no interface eth0 with an IPv4 address on b"):
        network.shared_network(hosts, "eth0")


def test_the_fabric_leaves_out_storage_ports_and_counts_a_bonds_members():
    def port(device, layer):
        folder = f"/sys/class/infiniband/{device}/ports/1"
        return f"{folder}/state:4: ACTIVE\n{folder}/rate:200 Gb/sec\n{folder}/link_layer:{layer}\n"

    mixed = facts(rdma=port("a", "InfiniBand") + port("b", "InfiniBand") + port("storage", "Ethernet"))
    assert [each.device for each in rdma.fabric(mixed)] == ["a", "b"]
    members = "/sys/class/infiniband/mlx5_bond_0/device/net/e0/master/bonding/slaves:e0 e1"
    assert rdma.fabric(facts(rdma=port("mlx5_bond_0", "Ethernet"), bonds=members))[0].gigabits == 400


def test_only_a_rack_of_nvlink_has_a_domain():
    def domain(uuid):
        return gpus.link_domain(facts(fabric=FABRIC.replace("--", f"  CliqueId : 7\n  ClusterUUID : {uuid}")))

    assert (domain("00000000-0000"), domain("0a000000-0000")) == (None, "0a000000-0000/7")


def test_only_the_gpus_that_slurm_granted_count():
    assert len(gpus.gpus(facts(nvidia="H100, 9.0, 580, 0\n" * 8, visible="CUDA_VISIBLE_DEVICES=2,3"))) == 2

# All-reduce on two of Oracle Cloud's 8 x H100 nodes, with the NCCL and tests of Oracle's image and its RoCE settings.
name: oci-h100
gpu: nvidia
container:
  image: ord.ocir.io/hpc_limited_availability/nccl-tests:pytorch-24.02-nccl-2.20.5-1
  privileged: true
kubernetes:
  gpus: 8
  tolerations: [{key: nvidia.com/gpu, operator: Exists}]
nodes: 2
ranks_per_node: 8
mpi_args: -mca coll ^hcoll -mca coll_hcoll_enable 0 --bind-to numa
env:
  NCCL_DEBUG: WARN
  NCCL_CUMEM_ENABLE: 0
  NCCL_IGNORE_CPU_AFFINITY: 1
  # The sixteen fabric ports; mlx5_2 and mlx5_11 are left out.
  NCCL_IB_HCA: =mlx5_0,mlx5_1,mlx5_3,mlx5_4,mlx5_5,mlx5_6,mlx5_7,mlx5_8,mlx5_9,mlx5_10,mlx5_12,mlx5_13,mlx5_14,mlx5_15,mlx5_16,mlx5_17
  NCCL_CROSS_NIC: 2
  NCCL_IB_GID_INDEX: 3
  NCCL_IB_QPS_PER_CONNECTION: 16
  NCCL_IB_SPLIT_DATA_ON_QPS: 0
  NCCL_IB_SL: 0
  NCCL_IB_TC: 41
  NCCL_IB_TIMEOUT: 22
  RX_QUEUE_LEN: 8192
  IB_RX_QUEUE_LEN: 8192
  # Start-up traffic stays on the ordinary network.
  NCCL_SOCKET_IFNAME: eth0
  NCCL_SOCKET_NTHREADS: 16
  UCX_TLS: tcp
  UCX_NET_DEVICES: eth0
  HCOLL_ENABLE_MCAST_ALL: 0
suites:
  - name: bandwidth
    cases:
      - name: all_reduce_perf
        binary: /workspace/nccl-tests/build/all_reduce_perf
        args: -b 8 -f 2 -g 1 -e 4G -c 1
        cwd: /workspace

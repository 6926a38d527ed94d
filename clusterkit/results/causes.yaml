# Why runs fail. A sign is text that a log line holds, or [text, a pattern that the same line must match too];
# the pattern's `host` group, if any, names the host.
#
# weight    the heaviest cause wins, then the earliest (default 2). 1 is a symptom, which often follows from another.
# blame     reporter (default): the one host that printed it. named: only a host that the line names.
# finishes  the run goes on after it, so it explains a failure only when nothing else does.
# leads_to  causes that follow from this one, which then wins over them.
# fatal     fails a case of any kind, though its ranks exit 0. Other signs fail only a benchmark or a log that way.
# survivable      a whole table after it shows that it did no harm, as after a loop that waits for sshd.
# ends_the_job    it counts only if no error came just before it.
# fault     whose it is: job (default), which takes in its set-up; hardware; or either.
# lies_with_host  no plan can cause it, so a host is blamed even if the case had no other to compare it with.

# Launch
ssh-auth:
  meaning: the launcher could not log in unattended
  signs: [["Permission denied (", '(?:@(?P<host>[\w.-]+): )?Permission denied \((?:publickey|gssapi)'], Host key verification failed]
  survivable: true
  advice: Try `ssh -o BatchMode=yes` from the launching host, with the job's user and port.
ssh-unreachable:
  meaning: a host could not be reached over SSH
  fault: either
  signs:
    - [Could not resolve hostname, 'hostname (?P<host>[\w.-]+)']
    - ["ssh: connect to host", 'to host (?P<host>\S+)']
  blame: named
  survivable: true
  advice: Check the hostfile, DNS and port, and that sshd is up there.
mpi-daemon-missing:
  meaning: Open MPI's daemon is not installed where mpirun expects it
  signs: [["orted: ", 'orted: (?:command not found|not found|No such file|Command not)'], ["prted: ", 'prted: (?:command not found|not found|No such file|Command not)']]
  advice: Install Open MPI at one path on every host, or name its prefix with `mpi:` in the plan.
mpi-not-enough-slots:
  meaning: more ranks were asked for than the hosts have slots
  signs: [There are not enough slots available]
  advice: Write slots=N in the hostfile, or HOST:N in the host list.
mpi-binding:
  meaning: the ranks cannot be mapped or bound as the MPI options ask
  signs: [A request was made to bind to that would result, A request was made to bind that would require, requested more processes than the ppr]
  advice: Run fewer ranks a node, or use `--bind-to none`.
mpi-run-as-root:
  meaning: mpirun refused to run as root
  signs: [has detected an attempt to run as root]
  advice: Pass --allow-run-as-root, or run as another user.
binary-missing:
  meaning: the program is not on a host
  signs: [unable to launch the specified application, unable to find the specified executable, ["execve(): ", No such file]]
  advice: Run `build`, or check the path on every host with `exec`.
library-missing:
  meaning: a shared library could not be loaded
  signs: [error while loading shared libraries]
  advice: Run ldd on the program on that host, and add the library's folder to LD_LIBRARY_PATH for the ranks.
wrong-library:
  meaning: the ranks loaded another library than the one that the plan built
  advice: Look for a run path in the program (readelf -d) and for /etc/ld.so.preload; or leave that build out of the plan.
preload-failed:
  meaning: a preloaded library was not loaded, so the run did not test it
  signs: [from LD_PRELOAD cannot be preloaded]
  fatal: true
  advice: Check the path in LD_PRELOAD, and run ldd on that library.
pmix-init:
  meaning: MPI could not start
  signs: [An error occurred in MPI_Init, Fatal error in PMPI_Init, Fatal error in MPI_Init, Fatal error in internal_Init, "OPAL ERROR: Not initialized", direct launched using "srun"]
  weight: 1
  advice: Launch with the MPI that the program was linked to; under Slurm, see `srun --mpi=list` and use --mpi=pmix.
mpi-wrong-interface:
  meaning: MPI's own TCP connections failed
  signs:
    - unable to complete a TCP connection
    - unexpected process identifier
    - failed to TCP connect to a peer
    - Unable to connect to the peer
    - Destination is unreachable
  blame: named
  advice: Name a routable interface with `interface:` (btl_tcp_if_include, oob_tcp_if_include, UCX_NET_DEVICES), and check firewalls.
mpi-conflicting-settings:
  meaning: Open MPI was given two settings that exclude each other
  signs: [mutually-exclusive MCA variables]
  weight: 2.5
  blame: named
  advice: The message names both and their sources; remove one from the plan, the image or openmpi-mca-params.conf.
hosts-unreachable:
  meaning: TCP does not pass between the hosts
  fault: hardware
  advice: Open the high TCP ports between them, or name another network with `interface:`. `triage` finds a dead link.
equal-hostnames:
  meaning: two hosts have one name, by which the benchmark would place their ranks on the same GPUs
  advice: Give each host a name of its own, and check that none is listed twice.
mpi-several-addresses:
  meaning: MPI dropped a connection from a peer whose interface has several addresses
  signs: [but it is from an IP address that is]
  blame: named
  advice: Name another with `interface:`, or use Open MPI 5, or one with UCX and no `pml` or `btl` in the plan.
mpi-component-missing:
  meaning: this Open MPI lacks a component that was asked for
  signs: [["Component: ", '^Component: +\w+\s*$']]
  survivable: true
  advice: Compare the MPI options with what `ompi_info` lists on every host.
ranks-run-alone:
  meaning: each rank ran by itself, so nothing was communicated
  signs: [singletons will be started]
  fatal: true
  advice: Rebuild the tests from clean with MPI=1, and launch with the MPI that they link.

# Build
build-unsupported-arch:
  meaning: the toolkit does not support this GPU target
  signs: [Unsupported gpu architecture, invalid target ID, unsupported HIP gpu architecture]
  advice: Use a toolkit that supports the GPU, or another target with --arch.
build-missing-header:
  meaning: the compiler did not find MPI's or the library's header
  signs: [["fatal error: ", '\b(?:mpi|nccl|rccl)\.h''?:? (?:No such file|file not found)']]
  advice: Install the development package, or point MPI_HOME or NCCL_HOME at the folder that holds include/.
no-kernel-image:
  meaning: the program was built for another GPU
  signs: [no kernel image is available, invalid device function, named symbol not found, hipErrorNoBinaryForGpu]
  advice: Rebuild the library and the tests for every GPU model in the job; `build` without --arch does.

# GPU and driver
driver-too-old:
  meaning: the CUDA runtime is newer than the host's driver
  signs: [CUDA driver version is insufficient, compiled with an unsupported toolchain]
  advice: Compare nvidia-smi with nvcc --version; upgrade the driver or use an older image.
gpu-driver-unavailable:
  meaning: the process cannot reach the GPU driver
  fault: hardware
  signs: [Failed to open libnvidia-ml.so, [hipErrorInvalidDevice, 'hipErrorInvalidDevice\b'], no CUDA-capable device, no ROCm-capable device, Driver/library version mismatch]
  lies_with_host: true
  advice: Run nvidia-smi or rocm-smi where the ranks run; `doctor` compares the container with its host.
fabric-manager:
  meaning: the NVSwitch fabric manager is not running, or differs from the driver
  fault: hardware
  signs: [system not yet initialized]
  lies_with_host: true
  advice: Install nvidia-fabricmanager in the driver's version, then start and enable it.
nvls-setup:
  meaning: NVLink multicast could not be set up
  fault: hardware
  signs: [[nvls.cc, 'Cuda failure|Failed to bind']]
  lies_with_host: true
  advice: Confirm with NCCL_NVLS_ENABLE=0, then reboot the host.
imex-not-ready:
  meaning: multi-node NVLink lacks its IMEX service or channel
  fault: hardware
  signs: [[MNNVL (cliqueSize, available but not]]
  lies_with_host: true
  advice: Check `nvidia-imex-ctl -N` and /dev/nvidia-caps-imex-channels on every host.
too-many-ranks:
  meaning: a host has fewer GPUs than its ranks need
  signs: [invalid device ordinal, Invalid number of GPUs, number of requested GPUs]
  advice: Use -g 1 with one rank a GPU, and count the GPUs with `doctor`; one may have dropped out.
duplicate-gpu:
  meaning: two ranks share one GPU
  signs: [Duplicate GPU detected, Multiple Ranks are using the same GPU]
  advice: Check the ranks a node, the visible devices, and that no host is listed under two names.
gpu-busy:
  meaning: a GPU is in exclusive mode and taken
  signs: [busy or unavailable]
  lies_with_host: true
  advice: List the GPU's processes and its compute mode; `--mca pml ob1` keeps MPI off the GPU.
gpu-out-of-memory:
  meaning: a GPU ran out of memory
  signs: [[out of memory, '(?i)(?:cuda|hip) (?:failure|error|out of)'], CUBLAS_STATUS_ALLOC_FAILED]
  advice: Look for leftover processes on the GPU. Else use a smaller batch, or in a test lower -e; it needs three buffers.
gpu-xid:
  meaning: the GPU reported a hardware fault
  fault: hardware
  signs:
    - ["NVRM: Xid", 'Xid \([^)]*\): (?!(?:13|31|43|45)\b)\d+']
    - caused by previous Xid
    - fallen off the bus
    - uncorrectable NVLink error
    - uncorrectable ECC
    - GPU reset begin
  weight: 3
  lies_with_host: true
  advice: Drain the host, and keep its kernel log for the vendor.
illegal-memory-access:
  meaning: a GPU kernel touched memory that it must not
  fault: either
  signs: [an illegal memory access was encountered, Memory access fault by GPU]
  advice: Try a newer library, drop -D across hosts, and look for an Xid in the kernel log.
cuda-launch-failure:
  meaning: a GPU kernel failed
  signs: [unspecified launch failure, an illegal instruction was encountered, misaligned address, CUBLAS_STATUS_EXECUTION_FAILED]
  fault: either
  advice: Look for an Xid in that host's kernel log. If it is always one GPU, suspect the GPU; else the kernel's code.
device-assert:
  meaning: a GPU kernel's assertion failed, as for an index out of range
  signs: [device-side assert triggered]
  advice: Repeat the step with CUDA_LAUNCH_BLOCKING=1, and check the labels and token ids of its batch.
topology-detection:
  meaning: the library could not make sense of how the host's devices are connected
  signs: [Failed to find reverse path, Could not find a path for pattern, "XML Import Channel", "Attribute busid of node"]
  advice: In a virtual machine, give its vendor's NCCL_TOPO_FILE; in a container, mount the host's /sys.
rocm-iommu:
  meaning: the IOMMU is not in pass-through mode, which can hang peer traffic
  signs: ['Missing "iommu=pt"']
  finishes: true
  lies_with_host: true
  advice: Boot with iommu=pt.
rocm-runtime-setting:
  meaning: a ROCm runtime variable does not suit this driver
  signs: [HSA_NO_SCRATCH_RECLAIM=1 must be set, hipIpcGetMemHandle failed, 'Missing "HSA_FORCE_FINE_GRAIN_PCIE=1"']
  weight: 1
  advice: Set the variable that the line names in the plan's env; for IPC, look at HSA_ENABLE_IPC_MODE_LEGACY.

no-virtual-memory:
  meaning: RCCL cannot use virtual memory, which symmetric buffers and the device API need
  signs: [cuMem support requires, disabling cuMem]
  finishes: true
  advice: Use an image with ROCm 7.12 or later, and a driver to match.
no-algorithm:
  meaning: NCCL has no algorithm for this collective among those allowed
  signs: [no algorithm/protocol available]
  blame: named
  advice: Unset NCCL_ALGO and NCCL_PROTO, or choose what these GPUs support; NVLS needs an NVSwitch.

# Host and container
memlock:
  meaning: RDMA could not lock memory
  signs: [[Call to ibv_, 'ibv_(?:reg_mr|reg_mr_iova2|create_cq|create_qp) failed(?:\s*$|.*Cannot allocate memory)']]
  advice: Raise the locked-memory limit where the ranks run; `doctor` shows it.
memory-registration:
  meaning: the NIC could not register GPU memory
  signs:
    - [Call to ibv_, 'ibv_reg_mr(?:_iova2)? failed.*(?:Bad address|Invalid argument)']
    - [ibv_reg_dmabuf_mr, 'failed(?!.*not supported)']
  advice: Check the peer-memory module or DMA-BUF with `doctor`; NCCL_NET_GDR_LEVEL=0 confirms it.
gdr-registration:
  meaning: the NIC or its driver does not support DMA-BUF for GPU memory
  signs: [[ibv_reg_dmabuf_mr, 'failed.*not supported']]
  advice: Set NCCL_DMABUF_ENABLE=0 and load the peer-memory module, or upgrade the kernel and the NIC's driver.
host-out-of-memory:
  meaning: a host, or the job's share of it, ran out of memory
  signs:
    - oom_kill event
    - oom-kill event
    - ["Out Of Memory", 'srun: error']
    - "out of memory: Killed process"
    - "Out of memory: Killed process"
    - OOMKilled
    - [running low on memory, 'killed due to']
    - [killed due to memory pressure, '\b[1-9]\d* Workers \(tasks / actors\) killed(?:.* IP: (?P<host>[\d.]+))?']
    - ["exceeds the memory usage threshold", 'node \(IP: (?P<host>[\d.]+)']
    - std::bad_alloc
    - "DefaultCPUAllocator: can't allocate memory"
  weight: 2.5
  advice: Ask for more memory, or use fewer data-loader workers. If it grows with each step, look for a leak.
container-start:
  meaning: the container did not start
  signs: [container start failed, "couldn't start container", failed to import docker image, OCI runtime create failed]
  advice: Read the engine's lines. If it is one host, run `doctor` there; a GPU hook that fails means its driver.
  fault: either
shm-too-small:
  meaning: /dev/shm is too small or full
  signs: [failed to extend /dev/shm/, posix_fallocate failed, Error while creating shared memory segment]
  advice: Check `df /dev/shm` where the ranks run; a container needs the host's IPC or --shm-size=1g.
disk-full:
  meaning: a disk is full
  fault: either
  signs: [No space left on device, Disk quota exceeded]
  weight: 1
  lies_with_host: true
  survivable: true
  advice: Free space on that host; `build --prune` removes old builds.
version-mismatch:
  meaning: the ranks load different libraries or settings
  signs: [Mismatched NCCL version detected, "Message truncated : received", "message truncated : receiving"]
  blame: named
  advice: Compare the library and the NCCL_ variables on each host.

# Network
socket-no-interface:
  meaning: NCCL found no usable network interface
  signs: [no socket interface found, "Socket creation failed : Address family", "NET/Socket : no interface found", with family 0 is neither AF_INET]
  advice: Make NCCL_SOCKET_IFNAME name an interface that exists where the ranks run.
socket-connect:
  meaning: NCCL could not open a TCP connection to a peer
  fault: either
  signs: [["onnect to ", '(?i)connect to \S+<\d+> (?:failed|returned)'], ["socketPollConnect: ", 'No route to host|timed out|refused']]
  weight: 1.5
  blame: named
  advice: Set NCCL_SOCKET_IFNAME to an interface that all hosts share, and open the firewall. "Refused" may only mean that the peer died.
gloo-connect:
  meaning: Gloo could not connect the ranks
  signs: [connectFullMesh failed, Unable to find address for]
  advice: Set GLOO_SOCKET_IFNAME to an interface that all hosts share; a host whose name resolves to loopback needs it.
rendezvous-failed:
  meaning: the ranks did not all meet at the start
  signs: [RendezvousTimeoutError, client socket has timed out, clients joined, server socket has failed to listen]
  weight: 1.3
  blame: named
  advice: Check that every host started, and MASTER_ADDR and its port, which another job may hold.
ofi-completion-error:
  meaning: libfabric (EFA or Slingshot) could not complete a transfer; the fault is at either end or between them
  signs: [["completed with error", 'NET/OFI']]
  fault: either
  blame: named
  advice: Run `triage`. On EFA, check that the security group allows all traffic within itself.
slingshot-no-vni:
  meaning: the job has no Slingshot VNI
  signs: [Failed to find valid default rgroup and vni]
  advice: Start it by srun with --network=single_node_vni,job_vni, or enable the default CXI service.
nic-fault:
  meaning: a NIC's port went down, or the NIC failed
  signs:
    - ["async event", '(?i)async event ?: (?:port error|.*fatal|.*catastrophic)']
    - ["async fatal event", '(?i)port error|device fatal|catastrophic']
    - [mlx5_core, 'health compromised|Fatal error \d+ detected']
  weight: 2.5
  fault: hardware
  lies_with_host: true
  advice: Read this host's kernel log and port counters, and check the cable and the switch port.
socket-fallback:
  meaning: NCCL used TCP, not RDMA
  finishes: true
  advice: Check NCCL_IB_HCA and /dev/infiniband where the ranks run. NCCL_NET=IB makes this an error; NCCL_NET=Socket says that it is meant.
transport-mismatch:
  meaning: some hosts use RDMA and others TCP
  fault: either
  signs: [[wrong type, 'wrong type \d+ != \d+']]
  blame: named
  advice: Compare the "Using network" line of each host, and mend RDMA on the odd one.
no-hca:
  meaning: NCCL_IB_HCA selects no RDMA port that is active
  advice: Name the devices that the hosts have. To use TCP, set NCCL_NET=Socket.
net-plugin-missing:
  meaning: the network that NCCL_NET names did not load
  signs: [["Error: network ", 'network \S+ not found'], Failed to initialize any NET plugin]
  advice: Check the plugin's path, or that the RDMA devices are visible.
rdma-provider-abi:
  meaning: the RDMA provider library does not match the host's driver
  signs: [does not support the kernel ABI, "Warning: couldn't load driver", no userspace device-specific driver found]
  finishes: true
  leads_to: [net-plugin-missing, transport-mismatch]
  advice: Install the host's provider library in the image, and check with ibv_devinfo there.
gdr-disabled:
  meaning: GPUDirect RDMA is off, so data goes through host memory
  finishes: true
  advice: Load nvidia-peermem; on AMD, try NCCL_DMABUF_ENABLE=1.
ib-gid-index:
  meaning: the RoCE GID is wrong or has no route
  signs: [[ibv_modify_qp failed, 'Invalid argument|Network is unreachable|No such device|No data available']]
  advice: Unset NCCL_IB_GID_INDEX, or choose the RoCE v2 entry that show_gids lists on every host.
ib-qp-timeout:
  meaning: two NICs cannot reach each other
  fault: hardware
  signs: [[ibv_modify_qp failed, Connection timed out]]
  blame: named
  advice: Run `triage`; try NCCL_CROSS_NIC=0, or narrow NCCL_IB_HCA.
ib-retry-exceeded:
  meaning: RDMA sends were never acknowledged; the fault is at either end or between them
  fault: hardware
  signs: [[Got completion, '(?:error |status=)12\b|RETRY_EXC_ERR\(12\)|vendor[ _]err[ =]129\b'], "Failed status 12: wr_id"]
  blame: named
  advice: Run `triage` and read both ends' port counters. At once, it is routing or the GID; later, a link or congestion.
ib-protection-acs:
  meaning: PCIe ACS or the IOMMU breaks GPUDirect RDMA
  fault: hardware
  signs: [[Got completion, '(?:error |status=)4\b|LOC_PROT_ERR|vendor[ _]err[ =]81\b'], "Failed status 4: wr_id"]
  weight: 2.5
  lies_with_host: true
  advice: Confirm with NCCL_NET_GDR_LEVEL=0, and turn off ACS (SrcValid+ in lspci -vvv) on bare metal.
ib-remote-access:
  meaning: a peer's NIC refused access to its memory
  fault: either
  signs: [[Got completion, '(?:error |status=)10\b|REM_ACCESS_ERR'], "Failed status 10: wr_id"]
  blame: named
  advice: Read the peer's log and kernel log, since the fault is there; try NCCL_NET_GDR_LEVEL=0.
ib-async-error:
  meaning: a NIC reported a fatal error on a queue pair or on itself
  fault: hardware
  signs: [async fatal event on]
  weight: 1.5
  lies_with_host: true
  advice: Read this host's kernel log and port counters.
ib-flushed:
  meaning: RDMA work was thrown away after an earlier error, which may be another rank's
  fault: either
  signs: [[Got completion, '(?:error |status=)5\b|WR_FLUSH_ERR'], "Failed status 5: wr_id"]
  weight: 1
  blame: named
  advice: Look for the first error in every host's log.
remote-peer-lost:
  meaning: a peer went away; the host that says so is usually a victim
  fault: either
  signs:
    - remote process exited or there was a network error
    - [Connection closed by remote peer, 'remote peer(?: (?P<host>[\w.-]+)<)?']
    - Connection closed by peer
    - ["Connection reset by peer", 'gloo']
  weight: 1
  blame: named
  advice: Read the peer's log and kernel log; --rerun-failed repeats the case with debug output.
collective-timeout:
  meaning: a collective did not end in time
  signs:
    - Watchdog caught collective operation timeout
    - ["Timed out waiting", 'for (?:recv|send) operation']
    - [" monitoredBarrier", '(?:failed to pass|successfully reached|timed out in) monitoredBarrier']
  weight: 1.2
  fault: either
  blame: named
  advice: The first to complain is seldom guilty. Next time, run `inspect` while it hangs, or keep the dumps of TORCH_NCCL_DUMP_ON_TIMEOUT=1, and give `explain` their folder.
collective-mismatch:
  meaning: the ranks called different collectives
  signs: [Detected mismatch between collectives, op.preamble.length <= op.nbytes]
  blame: named
  advice: Look for a branch that only some ranks take, or for uneven data. TORCH_DISTRIBUTED_DEBUG=DETAIL shows the first one.
program-error:
  meaning: the program raised an exception
  weight: 1.6
  advice: Read that rank's traceback.
rank-killed:
  meaning: a rank was killed by SIGKILL, most often for memory
  weight: 1.8
  advice: Look for "Killed process" in that host's kernel log.
worker-died:
  meaning: a worker or a node of Ray died, and Ray does not know why
  fault: either
  signs:
    - [A worker died or was killed, 'Worker IP address: (?P<host>[\d.]+)']
    - [has been marked dead, 'address: (?P<host>[\d.]+)']
  weight: 1.4
  blame: named
  advice: Look for "Killed process" in that host's kernel log, and for a crash in the worker's own log.
rank-crashed:
  meaning: a rank crashed
  fault: either
  signs: [Segmentation fault, Bus error, Illegal instruction, Floating point exception]
  weight: 1.8
  leads_to: [mpi-wrong-interface]
  advice: Read that rank's backtrace and its host's kernel log. If it is always one host, suspect the host; else the software.
rank-stopped:
  meaning: a rank is stopped
  advice: Find out who stopped it. `kill -CONT PID` on its host lets the job go on.
rank-in-kernel:
  meaning: a rank is stuck in the kernel
  fault: either
  advice: Look at that host's kernel log, its GPU driver and its network file systems. Such a process may survive SIGKILL.
rank-missing:
  meaning: a rank has ended, and the others wait for it
  fault: either
  advice: Give the job's log to `explain`, and look for "Killed process" in that host's kernel log.
rank-elsewhere:
  meaning: a rank sleeps outside the call in which the others wait
  advice: Read its stack. If a step may take longer than it was watched, watch for longer with `inspect --seconds`.
rank-busy:
  meaning: the others wait for a rank that is at work
  advice: If that is a checkpoint or an evaluation, it will end. To see whether it does, watch for longer with `inspect --seconds`.
rank-behind:
  meaning: NCCL's RAS report singles out a rank
  fault: either
  advice: Read its stack, and look for a branch that only it takes. If there is none, run `doctor` on its host.
all-ranks-wait:
  meaning: every rank waits, and no data moves
  fault: either
  advice: Suspect the network or a GPU, and run `doctor`, then `triage` once the job has ended. Ranks that send and receive in the wrong order look the same.
node-lost:
  meaning: a host stopped answering
  fault: hardware
  signs: [["Remote daemon: ", 'on node (?P<host>[\w.:-]+)']]
  blame: named
  lies_with_host: true
  advice: Check the host's power, link and kernel log.

# Result
wrong-results:
  meaning: the collective returned wrong values
  fault: either
  advice: Never use this result. Repeat it, then switch off NVLS, GPUDirect and the network plugin in turn; `triage` finds a corrupting host.
low-bandwidth:
  meaning: the result is correct, but slower than expected
  fault: either
  advice: Run `doctor` for silent fallbacks and `triage` for a slow host or link.
packet-loss:
  meaning: packets were lost on the way
  fault: hardware
  advice: Read the error counters of the NIC and of its switch port, and try another cable.
hang:
  meaning: the output stopped, with no error
  fault: either
  signs: [[Test timeout (, 'Test timeout \(\d+s\)']]
  lies_with_host: true
  weight: 1
  blame: named
  advice: Read the hang report beside the log, and run `triage` to find the host or link.
incomplete-results:
  meaning: the program ended without all the results that were asked for
  advice: Read the log; an unknown flag makes nccl-tests print its usage and exit 0.
impossible-results:
  meaning: the table holds figures that no measurement gives
  advice: Never use this result. Look for a library that lacks the kernel, ranks that share a host, or a broken clock.
wrong-placement:
  meaning: the ranks that ran are not the planned ones
  advice: Check the plan's mpi_args, and that no host is listed under two names.
missed-expectation:
  meaning: the run did not show what the plan expects
  advice: Compare the log with the case's `expect`.
gpu-diagnostic:
  meaning: the vendor's diagnostic failed
  fault: hardware
  lies_with_host: true
  advice: Follow its message, and run it again on that GPU before the host goes back.
gpu-miscalculates:
  meaning: a GPU gave wrong values, with no error
  fault: hardware
  lies_with_host: true
  advice: Drain the host, and run the check on that GPU again for the vendor. Distrust what it has computed lately.
test-failed:
  meaning: a test failed
  advice: Read the failure in the log.
no-tests:
  meaning: the filter matched no test
  advice: List the tests with --gtest_list_tests or --collect-only, and mend the filter.
job-ended:
  meaning: the scheduler ended the job
  fault: either
  signs: [["*** ", '\*\*\* (?:JOB|STEP) \S+ ON \S+ CANCELLED']]
  weight: 1.75
  ends_the_job: true
  blame: named
  advice: Get new hosts, and go on with `run --resume`.
unclassified:
  meaning: the log does not show why
  fault: either
  advice: Repeat with NCCL_DEBUG=INFO, as --rerun-failed does.

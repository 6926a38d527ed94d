# What a host offers to containers. Each function is a probe.

# The command of each engine that can be used, best first.
probe_engines() {
  # Whether Docker has a daemon shows in its socket; asking the client costs far more.
  if have docker; then
    if [ "$DOCKER_HOST" ] || [ -w /var/run/docker.sock ]; then echo docker
    elif [ -S /var/run/docker.sock ] && sudo -n docker version >/dev/null 2>&1; then echo sudo -n docker; fi
  fi
  has_subordinate_ids() {
    [ -w /etc/passwd ] || grep -qsE "^($(id -un)|$(id -u)):" /etc/subuid || getsubids "$(id -un)" >/dev/null 2>&1
  }
  # With no subordinate ids, rootless podman cannot unpack most images, so Apptainer goes first.
  if have podman && have apptainer && ! has_subordinate_ids; then printf '%s\n' apptainer podman; return; fi
  ! have podman || echo podman
  ! have apptainer || echo apptainer
}

probe_devices() {
  for device in /dev/nvidiactl /dev/nvidia[0-9]* /dev/nvidia-uvm /dev/nvidia-uvm-tools /dev/gdrdrv \
    /dev/nvidia-caps-imex-channels/* /dev/kfd; do
    [ ! -e "$device" ] || echo "$device"
  done
  # An engine refuses a folder that holds no device.
  for device in /dev/infiniband/*; do [ ! -c "$device" ] || { echo /dev/infiniband; break; }; done
  ulimit -l unlimited 2>/dev/null
  echo "memlock=$(ulimit -Hl)"
  [ ! -w /etc/passwd ] || echo root=yes
  ! grep -qs nvidia.com/gpu /etc/cdi/* /var/run/cdi/* || echo cdi=yes
  ! have nvidia-container-runtime-hook || echo nvidia_hook=yes
  [ ! -d /run/systemd/system ] || [ -e "/var/lib/systemd/linger/$USER" ] || echo ends_at_logout=yes
  # Without a systemd session on cgroups v2, a rootless container has no limit of processes, and cannot be given one.
  [ -z "$XDG_RUNTIME_DIR" ] || [ ! -e /sys/fs/cgroup/user.slice/pids.max ] || echo pids_controller=yes
  grep -E '^Max (open files|processes)' /proc/self/limits
}

# What the image `host` mounts beside /usr and /opt. A copy would go stale, and its hundreds of links are slow to import.
probe_links_into_usr() {
  for folder in /etc/alternatives /etc/ssl/certs; do [ ! -d $folder ] || echo $folder; done
}

# The site's NCCL settings, and the topology files that they name, as on Azure.
probe_nccl_files() {
  [ -f /etc/nccl.conf ] || return 0
  echo /etc/nccl.conf
  sed -n 's/^NCCL_\(TOPO\|GRAPH\)_FILE=//p' /etc/nccl.conf | while read -r file; do [ ! -f "$file" ] || echo "$file"; done
}

# The GPUs that Slurm gave this step. Their numbers differ inside and outside its cgroup, and their UUIDs do not.
probe_granted_gpus() {
  [ "$SLURM_JOB_ID" ] || return 0
  echo "global=$SLURM_STEP_GPUS"
  echo "ROCR_VISIBLE_DEVICES=$ROCR_VISIBLE_DEVICES"
  [ "$CUDA_VISIBLE_DEVICES" ] || return 0
  uuids=$(limited nvidia-smi --query-gpu=uuid --format=csv,noheader -i "$CUDA_VISIBLE_DEVICES" | grep ^GPU- | paste -sd,)
  echo "CUDA_VISIBLE_DEVICES=${uuids:-$CUDA_VISIBLE_DEVICES}"
}

# The RDMA providers that must match the host's kernel module.
probe_providers() {
  for driver in ionic bnxt_re; do
    set -- /sys/class/infiniband/*/device/uevent
    [ -e "$1" ] && grep -qs "^DRIVER=${driver%_re}" "$@" || continue
    for folder in /usr/local/lib /usr/lib64 /usr/lib/*-linux-gnu; do
      for file in "$folder/lib$driver"*.so* "$folder/libibverbs/lib$driver"*.so*; do [ ! -e "$file" ] || echo "$file"; done
    done
  done
}

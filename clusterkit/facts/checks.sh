# What doctor reads on every node. Each function is a probe.

probe_settings() {
  show /proc/cmdline /proc/swaps /proc/sys/kernel/numa_balancing /sys/module/*peer*/refcnt \
    /sys/module/nvidia/taint /sys/devices/system/cpu/cpu0/cpufreq/scaling_governor /sys/class/net/*/carrier_down_count
}

# Only root may read the first.
probe_serials() {
  show /sys/class/dmi/id/product_serial /sys/class/infiniband/*/node_guid
}

probe_limits() {
  printf memlock=; ulimit -Hl
  printf files=; ulimit -Hn
  printf stack=; ulimit -s
  date +clock=%s
}

probe_space() {
  df -Pk /dev/shm /tmp
}

probe_library() {
  for folder in /usr/lib/*-linux-gnu /usr/lib64 /usr/local/lib /opt/rocm/lib; do
    for file in "$folder"/lib[nr]ccl.so.*.*; do [ ! -e "$file" ] || echo "${file##*/}"; done
  done
}

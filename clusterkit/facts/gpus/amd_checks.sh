# What doctor reads on a node with AMD GPUs. Each function is a probe.

probe_xgmi() {
  [ -e /dev/kfd ] && limited rocm-smi --showxgmierr --showtopotype
}

probe_amd_cards() {
  [ -e /dev/kfd ] || return
  for card in /sys/class/drm/card*/device; do
    show "$card"/*_link_width "$card/vbios_version" "$card/serial_number" "$card"/ras/*umc* "$card"/ras/*xgmi_wafl*
  done
}

# The next three are where RCCL itself looks for GPUDirect RDMA.
probe_amd_peer_memory() {
  [ -e /dev/kfd ] || return
  for folder in /sys/kernel/mm /sys/kernel /sys; do show "$folder/memory_peers/amdkfd/version"; done
}

# CONFIG_PCI shows that a configuration was read.
probe_kernel_options() {
  [ -e /dev/kfd ] || return
  { cat "/boot/config-$(uname -r)" || gzip -dc /proc/config.gz; } 2>/dev/null |
    grep -E 'CONFIG_(PCI|DMABUF_MOVE_NOTIFY|PCI_P2PDMA)='
}

probe_kernel_symbols() {
  [ -e /dev/kfd ] || return
  grep -oE 'ib_register_peer_memory_client|dma_buf_move_notify|pci_p2pdma' /proc/kallsyms | sort -u
}

# Prints the state and counters of each process's main thread, and what the NICs have sent. Inputs: "$@", process ids.
cd /proc || exit
for pid; do
  thread=$pid/task/$pid
  grep -sHE '^[0-9]+ \(|^(NSpid|voluntary_ctxt_switches|wchar):|^[a-z_][a-zA-Z0-9_.]*$' \
    "$thread/stat" "$thread/status" "$thread/io" "$thread/wchan"
done
cat "$1/net/dev"
grep -sH . /sys/class/infiniband/*/ports/*/counters/port_xmit_data

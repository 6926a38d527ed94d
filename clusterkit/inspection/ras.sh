# Prints the report of NCCL's RAS, as seen from a rank's own network. Inputs: pid; host; port.
set --
# shellcheck disable=SC3013
if [ -e "/proc/$pid/ns/net" ] && [ ! "/proc/$pid/ns/net" -ef /proc/self/ns/net ]; then
  set -- nsenter -t "$pid" -n
  [ "/proc/$pid/ns/user" -ef /proc/self/ns/user ] || set -- "$@" -U --preserve-credentials
fi
# RAS waits for a rank that does not answer, and for longer than it is told.
# shellcheck disable=SC2016
ask() { timeout 4 "$@" bash -c 'exec 3<>"/dev/tcp/$0/$1" && printf "timeout 1\nverbose status\n" >&3 && cat <&3' "$host" "$port"; }

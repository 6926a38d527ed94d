# Passes the controller's jobs on to the worker, and turns its other words into signals to the lease.
# Each word is a function that the controller calls, since sh reads its script by the block, and `read` by the byte.
mark=$1 lease=$2
job() { printf '%s\n' "$1"; }
idle() { kill -USR1 "$lease"; }

# Fails once the lease has ended, as it does when the worker dies. A zombie still takes signals.
renew() { state=; read -r _ _ state _ <"/proc/$lease/stat"; [ "$state" != Z ] && idle; } 2>/dev/null
beat() {
  renew || { trap - EXIT; exit; }
  printf '\036%s beat\n' "$mark" >&2
}

# The worker stops, so that it is still there to be asked about its job.
trap 'kill -TERM "$lease" 2>/dev/null; job "kill -STOP \$\$"' EXIT

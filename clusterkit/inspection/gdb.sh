# Prints the stack of a process's first thread. Inputs: pid.
debugger=$(command -v gdb || command -v cuda-gdb || command -v rocgdb) || { echo "gdb is not installed"; exit; }
! grep -qs ') D ' "/proc/$pid"/task/*/stat || { echo "gdb cannot stop a thread that is in the kernel"; exit; }
set -- -q -nx -batch -iex 'set auto-load off' -iex 'set print frame-arguments none'
# shellcheck disable=SC3013
[ "/proc/$pid/ns/mnt" -ef /proc/self/ns/mnt ] || set -- "$@" -iex "set sysroot /proc/$pid/root" "/proc/$pid/exe"
# gdb attaches by SIGSTOP, and if it is killed just then, the job stays stopped. So this part outlives our lease.
# shellcheck disable=SC2016
setsid env -u CLUSTERKIT_LEASE -u DEBUGINFOD_URLS sh -c 'timeout -k 1 8 "$@" || kill -CONT "$0"' \
  "$pid" "$debugger" "$@" -p "$pid" -ex 'bt 40'

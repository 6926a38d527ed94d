# shellcheck disable=SC2013,SC2016,SC2046,SC2086  # lists of process ids are split on purpose

# Keeps a worker shell alive while the controller is heard from, and then ends all that the worker started.
# The controller sets $mark and $ttl. Our own processes are found by session and by label, never by name.

# Jobs see these names too, hence the prefix. The trap lets the worker outlive a job's `kill 0`.
# ck_labelled runs a job in a new sh, so that even its subshells show the label, and with the signals that `&` ignores.
# ck_put_away ends what a command left in the background, before the shell waits for the next command.
# SIGSTKFLT is fatal, programs do not catch it, and unlike SIGKILL it can spare the shell, with no search of /proc.
# ck_is_fresh fails if a new login would differ. /proc/PID has the time at which it was first looked at.
helpers='ck_mark='$mark'
trap : TERM
ck_finish() { printf "\036%s %s\n" "$ck_mark" "$1"; printf "\036%s end\n" "$ck_mark" >&2; }
ck_labelled() {
  [ "$ck_env" ] || { ck_env="env --default-signal=INT,QUIT"; $ck_env true 2>/dev/null || ck_env=env; }
  $ck_env "CLUSTERKIT_LEASE=$ck_mark" sh <<END
$1
END
}
ck_sweep() {
  for ck_file in $(exec grep -ls "CLUSTERKIT_LEASE=$ck_mark" /proc/[0-9]*/environ); do
    ck_file=${ck_file%/*}; kill -KILL "${ck_file##*/}"
  done 2>/dev/null
}
ck_put_away() { trap "" 16; kill -16 0; trap - 16; }
ck_is_fresh() {
  [ . -ef "$PWD" ] || return
  for ck_file in ~/.bashrc ~/.zshenv ~/.cshrc ~/.tcshrc ~/.ssh/environment ~/.ssh/authorized_keys /etc/environment /etc/passwd /etc/group /etc/bash.bashrc /etc/ssh/sshd_config /etc/security/limits.conf /etc/security/limits.d /etc/security/limits.d/*; do
    [ ! "$ck_file" -nt /proc/$$ ] || return
  done
}
[ -e /proc/$$ ]'

started() {
  for file in $(grep -lsE "\) [^Z] [0-9]+ [0-9]+ $worker " /proc/[0-9]*/stat); do
    file=${file%/*}; [ "$file" = "/proc/$worker" ] || echo "${file##*/}"
  done
}

ended=
trap : USR1
trap ended=yes TERM HUP INT
exec 3<&0
# The sh on the left reads the rest of our input, which begins with listen.sh. The one on the right is the worker.
{ printf '%s\n' "$helpers"; exec sh -s "$mark" $$; } <&3 3<&- | setsid sh 3<&- &
worker=$!
exec </dev/null >/dev/null 2>&1 3<&-

# A signal cuts the wait short, so the timer runs out only in silence.
while [ -z "$ended" ]; do
  sleep "$ttl" &
  timer=$!
  [ -z "$ended" ] && wait "$timer" && ended=yes
  kill -KILL "$timer"
  kill -0 "$worker" || ended=yes
done
trap '' TERM HUP INT USR1

# Between jobs there is nothing to search for. Where the kernel does not tell, search.
job=unknown
read -r job </proc/$worker/task/$worker/children
if [ -z "$job" ]; then
  kill -KILL "-$worker"
  exit 0
fi
left=$(started)
kill -TERM $left
kill -CONT $left
for _ in 1 2 3 4 5 6 7 8 9 10; do
  [ -n "$(started)" ] || break
  sleep 0.2
done
kill -KILL "-$worker" $(started)
eval "$helpers"; ck_sweep
exit 0

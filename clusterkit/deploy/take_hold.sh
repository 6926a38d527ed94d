# Locks the host for as long as this shell's session lives. Prints the last holder's note, if that may matter.
# Inputs: lock, a file; only_look, to take nothing; note, who we are; busy, a status; again, if we held it before;
# claim, a file or nothing, and "$@", the paths to list in it.
last_holder() {
  # shellcheck disable=SC2012
  cat "$(ls -t /tmp/clusterkit.holder.* 2>/dev/null | head -n 1)" 2>/dev/null
}
if [ "$only_look" ]; then
  [ ! -e "$lock" ] || flock -n 9 9<"$lock" || last_holder
  exit 0
fi

[ -e "$lock" ] || (umask 022; : >>"$lock") || exit
exec 9<"$lock" # every user can lock a file that they can read
if ! flock -n 9; then
  # A lock of our own lasts until the lease of its broken connection ends.
  case $(last_holder) in *"#${note##*#}") tries=250 ;; *) tries=2 ;; esac
  until sleep 0.2; flock -n 9; do
    tries=$((tries - 1))
    [ "$tries" != 0 ] || { last_holder; exit "$busy"; }
  done
fi
[ -z "$again" ] || last_holder
draft=$(mktemp /tmp/clusterkit.XXXXXX) && echo "$note" >"$draft" && chmod 644 "$draft" &&
  mv -fT "$draft" "/tmp/clusterkit.holder.$(id -u)" || exit

# Other hosts may share the store, and cannot see our lock. Where it cannot be written, nobody can change it either.
if [ "$claim" ] && { [ -d "${claim%/*}" ] || mkdir -p "${claim%/*}"; } && printf '%s\n' "$note" "$@" >"$claim"; then
  exec 8>>"$claim"
  flock 8
fi 2>/dev/null

# If this is killed, the shell ends too, which the controller notices.
{ sleep 2147483647; kill -TERM "$PPID"; } >/dev/null 2>&1 &

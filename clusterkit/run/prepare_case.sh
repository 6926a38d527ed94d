# Finds the program, makes the case's folder and writes the ranks' script. Prints the program's path and the clock.
# Inputs: "$@", the places to try; name; search_path; absent, a message; cwd; scratch; rank_script; install, shell;
# builds, their folders.
not_found=127 start=$PWD
# Without this, a system's program or library could stand in for a build that has been removed.
IFS=:
for folder in $builds; do
  [ -e "$folder/.complete" ] || { echo "the build in $folder is gone; run build" >&2; exit 1; }
done
unset IFS
cd "$cwd" 2>/dev/null || { echo "there is no folder $cwd" >&2; exit "$not_found"; }
for binary in "$@" ""; do [ -f "$binary" ] && [ -x "$binary" ] && break; done
# Not `command -v`, which answers with a builtin for `true` or `echo`.
[ "$binary" ] || binary=$(
  case $name in */*) [ -f "$name" ] && [ -x "$name" ] && echo "$name"; exit ;; esac
  IFS=:
  for folder in ${search_path:-$PATH}; do [ -f "$folder/$name" ] && [ -x "$folder/$name" ] && echo "$folder/$name" && exit; done
  exit 1
) || { echo "$absent" >&2; exit "$not_found"; }
eval "$install"
set -e
# shellcheck disable=SC2174
mkdir -p -m 700 "$scratch" "$scratch/.run"
[ -O "$scratch" ]
if ! { printf '%s\n' "$binary" "$PWD" "$start" >"$scratch/.run/where" &&
  printf '%s\n' "$rank_script" >"$scratch/.run/rank"; }; then
  head -c 65536 /dev/zero >>"$scratch/.run/rank" || : # head says why a write fails; dash does not
  rm -rf "$scratch"
  exit 1
fi
read -r clock _ </proc/uptime
printf '%s\n' "$binary" "$clock"

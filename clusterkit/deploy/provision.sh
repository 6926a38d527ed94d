# Functions that keep a work folder as a plan's uploads and set-up leave it.
# Inputs: work; stamp, a digest of those; attempt, which marks one deploy; earlier, the file that lists our
# uploads outside the folder; and the functions of claims.sh.
# The folder may be shared, so each host has a mark of its own.
read -r hostname </proc/sys/kernel/hostname
ready=$work/.ready.$hostname

# What the uploaded files hold now. Another plan, or a person, may have changed them.
fingerprint() { xargs -0r sha256sum <"$work/.uploaded.$hostname" 2>&1 | sha256sum; }

# Prints nothing if all is in place, or else why not.
why_stale() {
  if [ -z "$stamp" ]; then
    [ ! -e "$work/.stamp" ] && [ ! -s "$earlier" ] || echo "it still has the plan's earlier uploads or set-up"
  elif [ ! -e "$ready" ]; then
    echo "it lacks the plan's uploads or set-up"
  else
    { read -r made_for; read -r left; } <"$ready"
    if [ "$made_for" != "$stamp" ]; then echo "the plan's uploads or set-up have changed"
    elif [ "$left" != "$(fingerprint)" ]; then echo "the uploaded files were changed there"; fi
  fi
}

# begin CLAIMED: empties the folder, unless another host has just done so, or has set it up for the same stamp
begin() {
  mkdir -p "$work" && exec 9>>"$work.lock" && flock 9 || exit
  made_for='' made_by=''
  [ ! -e "$work/.stamp" ] || read -r made_for made_by <"$work/.stamp"
  user=$(user_of "$1")
  [ -z "$user" ] || [ -z "$made_for" ] || [ "$made_for" = "$stamp" ] || { echo "it is in use by $user" >&2; exit 1; }
  rm -f "$ready"
  set -- "$work"/.ready.*
  if [ "$made_for" != "$stamp" ] || { [ "$made_by" != "$attempt" ] && [ ! -e "$1" ] && [ -z "$user" ]; }; then
    # Not into what is mounted there.
    find "$work" -xdev -type d ! -perm -700 -exec chmod u+rwx {} \;
    find "$work" -xdev -mindepth 1 -delete 2>/dev/null
  fi
  # Also if it was left as it is: the next host must not empty it under our uploads.
  [ -z "$stamp" ] || echo "$stamp $attempt" >"$work/.stamp"
}

# holds SHA256 PATH
holds() { [ -f "$2" ] && [ "$(sha256sum <"$2")" = "$1  -" ]; }

# require_unused PATH SHA256 FILE...: ends the script if a run uses the path, and one of these files would change
require_unused() {
  user=$(user_of "$1") || return 0
  shift
  while [ $# != 0 ]; do
    [ -L "$2" ] || [ ! -e "$2" ] || holds "$1" "$2" || { echo "$2 is in use by $user" >&2; exit 1; }
    shift 2
  done
}

# remove_uploaded SHA256 FILE...: but not one that someone has changed since
remove_uploaded() {
  while [ $# != 0 ]; do
    if [ -L "$2" ] || holds "$1" "$2"; then
      ! user=$(user_of "$2") || { echo "$2 is in use by $user" >&2; exit 1; }
      rm -f "$2"
    fi
    shift 2
  done
}

# finish FILE...
finish() {
  { [ $# = 0 ] || printf '%s\0' "$@"; } >"$work/.uploaded.$hostname" && printf '%s\n' "$stamp" "$(fingerprint)" >"$ready"
}

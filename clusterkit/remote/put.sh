# Unpacks stdin to $target. Each file is replaced by a rename, so it is whole, or as it was.
# Inputs: target; name, to act as cp does for a file of that name.
set -e
if [ "$name" ] && { [ -d "$target" ] || [ "${target%/}" != "$target" ]; }; then target=$target/$name; fi
case $target in /*) ;; *) target=./$target ;; esac

refuse() { echo "$1 is $2" >&2; exit 1; }

# stage FOLDER: sets $staging to a new folder in it, from which a move is a rename
stage() {
  staging=$(mktemp -d "$1/.clusterkit.XXXXXX")
  trap 'rm -rf "$staging"' EXIT
}

# take_over NEW OLD: the new file gets the old one's owner, and under `put` its mode
take_over() {
  [ -e "$2" ] || return 0
  [ ! -d "$2" ] || [ -L "$2" ] || refuse "$2" "a folder"
  [ ! -L "$1" ] || return 0
  [ -f "$2" ] || refuse "$2" "a special file"
  # shellcheck disable=SC2046  # four words
  set -- "$1" "$2" $(stat -c '%u:%g %a' "$1" "$2")
  [ "$3" = "$5" ] || chown "$5" "$1" 2>/dev/null || refuse "$2" "someone else's, and would become yours"
  [ -z "$name" ] || [ "$4" = "$6" ] || chmod "$6" "$1"
}

# place NEW TARGET: one file or folder, through any link
place() (
  to=$2
  [ ! -L "$to" ] || to=$(readlink -f "$to") || refuse "$2" "a broken link"
  if [ -d "$1" ]; then
    [ ! -e "$to" ] || [ -d "$to" ] || refuse "$to" "a file"
    # On a shared filesystem, another host may make the folder first.
    if [ -d "$to" ] || ! mv -T "$1" "$to" 2>/dev/null; then merge "$1" "$to"; fi
  else
    stage "$(dirname "$to")"
    mv "$1" "$staging/file"
    take_over "$staging/file" "$to"
    mv -fT "$staging/file" "$to"
  fi
)

# merge NEW FOLDER: its plain files are moved all at once
merge() {
  from=$1 into=$2
  set --
  mkdir -p "$into"
  chmod u+w "$from"
  for item in "$from"/* "$from"/.[!.]* "$from"/..?*; do
    [ -e "$item" ] || [ -L "$item" ] || continue
    old=$into/${item##*/}
    if [ ! -L "$item" ] && { [ -d "$item" ] || [ -L "$old" ]; }; then
      place "$item" "$old"
    else
      take_over "$item" "$old"
      set -- "$@" "${item##*/}"
    fi
  done
  [ $# != 0 ] || return 0
  into=$(cd "$into" && pwd)
  stage "$into"
  (cd "$from" && printf '%s\0' "$@" | xargs -0 mv -t "$staging" --)
  (cd "$staging" && printf '%s\0' "$@" | xargs -0 mv -ft "$into" --)
}

folder=$target
[ -d "$folder" ] || { folder=$(dirname "$target"); mkdir -p "$folder"; }
stage "$folder"
tar -xzmf - --no-same-owner -C "$staging"
place "$staging/item" "$target"

# Fetches an Apptainer image unless it is there, and writes the script that enters it. Prints the outcome and its id.
# Inputs: source (host, a URI, or empty for a file that must exist), path, pull_token, ids (a folder), launcher,
# variables (shell, for the launcher), and enter and quoted_path, its command before and after its last option.
set -e
mkdir -p "${launcher%/*}" "$ids"
if [ -z "$source" ]; then
  [ -e "$path" ] || { echo "there is no image at $path" >&2; exit 1; }
else
  # Hosts that share a home take turns, so that only the first pulls.
  exec 9>>"$path.lock"
  flock 9
  if [ ! -e "$path" ] || { [ "$pull_token" ] && ! grep -qsx "$pull_token" "$path.pulled"; }; then
    fresh=$path.$(hostname).$$
    trap 'rm -rf "$fresh"' EXIT
    if [ "$source" = host ]; then
      mkdir "$fresh"
      host_image_tar | tar -xpf - --no-same-owner -C "$fresh"
    else
      use_login_proxies
      apptainer pull "$fresh" "$source" >&2
    fi
    mv -T "$fresh" "$path" || [ -e "$path" ]
    echo "$pull_token" >"$path.pulled"
  fi
fi

# Two pulls of one image give different files, so the id is made from a listing of what is inside.
id=host
if [ "$source" != host ]; then
  known=$ids/id.$(stat -Lc '%n %s %Y' "$path" | cksum | tr -d ' ')
  if [ ! -s "$known" ]; then
    apptainer --silent exec --containall "$path" find /usr /opt -type f -printf '%p %s %T@\n' 2>/dev/null |
      LC_ALL=C sort | sha256sum >"$known.$(hostname)"
    mv "$known.$(hostname)" "$known"
  fi
  read -r id _ <"$known"
fi

text="${variables}exec $enter --env=CLUSTERKIT_IMAGE=$id $quoted_path \"\$@\""
outcome=created
[ ! -e "$launcher" ] || outcome=replaced
[ "$(cat "$launcher" 2>/dev/null)" != "$text" ] || outcome=unchanged
(umask 077; printf '%s\n' "$text" >"$launcher")
echo "$outcome $id"

# Makes a Docker or podman container, unless the right one is running. Prints the outcome and the image's id.
# Inputs: engine, name, image, prepared, is_host_image, spec (a digest of the options), memlock and fallback_memlock.
# "$@" holds the options of `run`. Exits 3 if the image has to be pulled first.
set -e
id='' outcome=created
made_from() { $engine image inspect -f '{{index .Config.Labels "clusterkit.made-from"}}' "$prepared" 2>/dev/null; }
# Each call of an engine is slow, and the image `host` never changes.
[ "$is_host_image" ] || id=$($engine image inspect -f '{{.Id}}' "$image" 2>/dev/null) ||
  { id=$(made_from) && image=$prepared; } || exit 3
id=${id#sha256:}

state='{{.State.Running}} {{index .Config.Labels "clusterkit.spec"}}'
if found=$($engine container inspect -f "$state" "$name" 2>/dev/null); then
  [ "$found" != "true $spec$id" ] || { echo "unchanged $id"; exit; }
  $engine rm -f "$name" >/dev/null
  outcome=replaced
fi

if [ -z "$is_host_image" ]; then
  use_login_proxies
  [ "$image" = "$prepared" ] || [ "$(made_from)" != "$id" ] || image=$prepared
elif ! $engine image inspect "$image" >/dev/null 2>&1; then
  said=$({ host_image_tar | $engine import - "$image"; } 2>&1) || { echo "$said" >&2; exit 1; }
fi

start() {
  limit=$1
  shift
  $engine run -d --name "$name" --label "clusterkit.spec=$spec$id" --ulimit "memlock=$limit:$limit" \
    -e "CLUSTERKIT_IMAGE=${id:-host}" "$@" --entrypoint sleep "$image" 2147483647 >/dev/null
}
if [ -z "$fallback_memlock" ]; then
  start "$memlock" "$@"
elif ! start "$memlock" "$@" 2>/dev/null; then
  $engine rm -f "$name" >/dev/null 2>&1 || :
  start "$fallback_memlock" "$@"
fi
echo "$outcome $id"

# Locks a build, and unpacks its source into an empty tree. Whoever comes second finds the work done.
# Inputs: OUT; upload; and tree, whose path stays the same from edit to edit, as the compiler cache needs.
exec 2>&1
set -e
mkdir -p "${tree%/*}"
exec 8>>"${tree%/*}/${OUT##*/}.lock" 9>>"$tree.lock"
{ flock -n 8 && flock -n 9; } || { echo "waiting for another build of the same source"; flock 8; flock 9; }
[ ! -e "$OUT/.complete" ] || exit 0
remove_tree() { rm -rf "$tree" 2>/dev/null || { chmod -R u+rwX "$tree" && rm -rf "$tree"; }; }
if [ "$(cat "$tree.early" 2>/dev/null)" != "$upload" ]; then # else it holds the early part of this very build
  remove_tree
  mkdir "$tree"
  tar -xzf "$upload" --no-same-owner -C "$tree"
fi
rm -f "$tree.early"
cd "$tree"

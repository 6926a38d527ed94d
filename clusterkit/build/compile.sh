# Runs the recipe in the tree. Input: recipe, a command.
rm -rf "$OUT"
mkdir -p "$OUT"
(exec 8<&- 9<&-; eval "$recipe") || { status=$?; rm -rf "$OUT"; exit $status; }

# Runs a recipe's early part against the headers of a library that is itself still compiling.
# Inputs: recipe, a command; library_upload; and make_headers, the command that puts the library's headers in $OUT.
early=$PWD/.clusterkit-headers
mkdir -p "$early/source"
tar -xzf "$library_upload" --no-same-owner -C "$early/source"
if (cd "$early/source" && OUT=$early && eval "$make_headers"); then
  (exec 8<&- 9<&-; export NCCL_HOME="$early"; eval "$recipe")
fi
rm -rf "$early"
echo "$upload" >"$tree.early"

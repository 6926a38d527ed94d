# Prints the store's id, which is equal on nodes that share it, and those of the keys in "$@" that it has.
# Inputs: store; token, which becomes the id of a new store; claim, the name of ours, which gets the keys.
set -e
mkdir -p "$store/builds"
cd "$store/builds"
[ ! -f "../claims/$claim" ] || printf 'builds/%s\n' "$@" >>"../claims/$claim"
# Listing the folder makes NFS forget what it did not find there before.
: ./*
[ -s ../id ] || { echo "$token" >"../id.$token"; ln "../id.$token" ../id 2>/dev/null || :; rm "../id.$token"; }
read -r id <../id
echo "$id"
# Writing to the mark notes that the build was used.
for key; do [ ! -e "$key/.complete" ] || { echo "$key"; true >"$key/.complete"; }; done

# Unpacks a build from stdin. It appears whole, by a rename, or not at all. Input: final, its folder.
set -e
mkdir -p build "${final%/*}"
tar -xf - --no-same-owner -C build
[ -e "$final/.complete" ] || { rm -rf "$final"; mv -T build "$final"; }

# Compresses what a command prints into one file, and prints its size and checksum. Inputs: read, packed and packer.
set -e
umask 077
mkdir -p "${packed%/*}"
# shellcheck disable=SC2094  # without the file, the next line fails
{ (eval "$read") || rm -f "$packed"; } | "$packer" -1 -c >"$packed"
wc -c <"$packed"
sha256sum <"$packed"

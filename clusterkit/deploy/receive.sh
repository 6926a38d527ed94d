# Takes in a packed file, checks it, and unpacks it in an empty folder.
# Inputs: incoming, a folder; sha256; packer; take, the command that prints the file; unpack, the one that reads it;
# prints, whether to print the file as it comes.
set -e
mkdir -p "$incoming"
staging=$(mktemp -d "$incoming/XXXXXX")
trap 'rm -rf "$staging"' EXIT
trap 'exit 143' TERM
cd "$staging"
if [ "$prints" ]; then eval "$take" | tee packed; else eval "$take" >packed; fi
[ "$(sha256sum <packed)" = "$sha256  -" ] || { echo "it arrived damaged or incomplete" >&2; exit 1; }
"$packer" -dc <packed | (eval "$unpack")

# Adds a key to the login's authorized_keys, unless it is there. Inputs: line; key, the part of it that tells keys apart.
set -e
umask 077
mkdir -p "$HOME/.ssh"
file=$HOME/.ssh/authorized_keys
# Hosts that share a home take turns.
exec 9>>"$file"
flock 9 || :
if grep -v '^ *#' "$file" | grep -qF -- "$key"; then
  echo "the key was there already"
  exit
fi
[ -z "$(tail -c 1 "$file")" ] || echo >&9
printf '%s\n' "$line" >&9
! command -v restorecon >/dev/null || restorecon -F "$HOME/.ssh" "$file" || :
echo "the key is installed"

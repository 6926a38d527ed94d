# Prints "$@" as tars, one after another and compressed, and fails if any could not be read.

# For GNU tar, 1 only means that a file was growing.
archive() { tar -cf - "$@" || { [ $? = 1 ] && tar --version 2>&1 | grep -q GNU; }; }

# tar believes a file's size, and the kernel's files do not tell theirs.
archive_copy() (
  copy=$(mktemp -d) || exit
  trap 'chmod -R u+rwX "$copy"; rm -rf "$copy"' EXIT
  cp -RH "$1" "$copy"
  copied=$?
  archive -C "$copy" . && exit $copied
)

archive_item() {
  [ -e "$1" ] || { echo "no such file or folder" >&2; return 1; }
  case $(stat -fLc %T "$1") in
    proc | sysfs | debugfs | cgroup*) archive_copy "$1" ;;
    *) if [ -d "$1" ]; then archive "$1/."; else archive -h "$1"; fi ;;
  esac
}

command -v zstd >/dev/null && packer=zstd || packer=gzip
{ failed=$({ for item; do archive_item "$item" || echo failed >&4; done | $packer -1 >&5; } 4>&1); } 5>&1
[ -z "$failed" ]

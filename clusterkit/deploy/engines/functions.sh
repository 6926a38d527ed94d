# Shell functions for the scripts of every engine.

# Prints a tar of the little that the image `host` needs beside its mounts.
host_image_tar() (
  [ -L /bin ] || { echo "the image 'host' needs a host whose /bin is a link into /usr" >&2; exit 1; }
  empty=$(mktemp -d) && trap 'rm -rf "$empty"' EXIT && cd "$empty" || exit
  # /sbin is no link: Docker mounts its init there, and /usr is read-only.
  umask 022
  mkdir -p usr opt etc/ssl/certs etc/alternatives sbin root home var/tmp tmp && chmod 755 . && chmod 1777 tmp var/tmp || exit
  set --
  for name in bin lib lib64; do [ ! -L /$name ] || set -- "$@" $name; done
  for name in passwd group nsswitch.conf os-release ld.so.cache ld.so.conf ld.so.conf.d openmpi pmix libibverbs.d; do
    [ ! -e /etc/$name ] || set -- "$@" etc/$name
  done
  tar -cf - . -C / "$@"
)

# Sites set their proxy in profile scripts, which our shell has not read.
use_login_proxies() {
  [ -z "$http_proxy$https_proxy$HTTP_PROXY$HTTPS_PROXY" ] || return 0
  while IFS= read -r setting; do
    [ -z "$setting" ] || export "${setting?}"
  done <<END
$(timeout 10 "$(command -v bash || echo sh)" -lc env 2>/dev/null </dev/null | grep -iE '^(https?|no)_proxy=')
END
}

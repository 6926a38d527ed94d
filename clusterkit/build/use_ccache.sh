# Sends the tree's compilers through ccache, if the node has it or has been lent it, and sets CCACHE for recipes.
# Inputs: tree; cache, a folder; lent, a program; surroundings, a digest of what may add headers outside the tree.
ccache=$(command -v ccache) || ccache=$lent
export CCACHE=
if "$ccache" --version >/dev/null 2>&1; then
  wrappers=$tree.compilers
  rm -rf "$wrappers"
  mkdir -p "$wrappers"
  # The tree is ours alone, so no file changes while it is compiled.
  export CCACHE_DIR="$cache" CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime
  export CLUSTERKIT_CCACHE="$ccache" CLUSTERKIT_WRAPPERS="$wrappers"

  # ccache would miss a new header that hides another, so the names of all possible headers count.
  headers() { find . ! -type d ! -name '*.c' ! -name '*.cc' ! -name '*.cpp' ! -name '*.cu' -print0 | LC_ALL=C sort -z; }
  { echo "$surroundings"; headers; } >"$wrappers/names"
  # It asks a GPU compiler for one of its several passes only, and would miss an edit that the others see.
  headers | xargs -0r sha256sum >"$wrappers/contents" 2>/dev/null || :

  cat >"$wrappers/ccache" <<'END'
#!/bin/sh
export CCACHE_EXTRAFILES="$CLUSTERKIT_WRAPPERS/names"
case " ${1##*/} $* " in " nvcc "* | " hipcc "* | *".cu "* | *".hip "* | *" -x hip "* | *--offload-arch*)
  CCACHE_EXTRAFILES=$CCACHE_EXTRAFILES:$CLUSTERKIT_WRAPPERS/contents
  for word; do
    case $word in *.c | *.cc | *.cpp | *.cu | *.hip) [ ! -f "$word" ] || CCACHE_EXTRAFILES=$CCACHE_EXTRAFILES:$word ;; esac
    shift
    # The same as -dw, which ccache takes for linking.
    if [ "$word" = -dw ]; then set -- "$@" -rdc=false -c; else set -- "$@" "$word"; fi
  done ;;
esac
exec "$CLUSTERKIT_CCACHE" "$@"
END
  chmod +x "$wrappers/ccache"

  # wrap COMPILER FOLDER: writes a program of the same name there, and sets $wrapper to it
  wrap() {
    compiler=$(command -v "$1") || return
    # shellcheck disable=SC3013
    [ ! "$compiler" -ef "$ccache" ] || return
    wrapper=$2/${compiler##*/}
    mkdir -p "$2"
    # shellcheck disable=SC2016
    printf '#!/bin/sh\nset -- "%s" "$@"\n. "$CLUSTERKIT_WRAPPERS/ccache"\n' "$compiler" >"$wrapper"
    chmod +x "$wrapper"
    touch -r "$compiler" "$wrapper"
  }
  for name in cc gcc c++ g++ clang clang++; do wrap "$name" "$wrappers/bin" || :; done
  for name in nvcc hipcc; do
    # Makefiles look for a toolkit beside its compiler.
    ! wrap "$name" "$wrappers/bin" || ln -s "${compiler%/*}"/../* "$wrappers" 2>/dev/null || :
  done
  ! wrap "$CC" "$wrappers/named" || export CC="$wrapper"
  ! wrap "$CXX" "$wrappers/named" || export CXX="$wrapper"
  ! wrap "${NVCC:-nvcc}" "$wrappers/named" || export NVCC="$wrapper"
  export CCACHE="$wrappers/ccache" PATH="$wrappers/bin:$PATH"
  for language in C CXX CUDA HIP; do export "CMAKE_${language}_COMPILER_LAUNCHER=$CCACHE"; done
fi

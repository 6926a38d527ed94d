#!/bin/sh
# make-images.sh TOOLS: fills TOOLS/images with the root filesystems that the tests' registry serves, the packages of
# their apt source, and NCCL's source. Needs root, and TOOLS/cuda12 and TOOLS/openmpi4 from conda-forge.
set -eu
export tools="$1" out="$1/images"
made_from=$(sha256sum <"$0")
[ "$(cat "$out/made-from" 2>/dev/null)" != "$made_from" ] || exit 0
echo "Making the tests' images in $out" >&2
rm -rf "$out"
mkdir -p "$out/apt" "$out/nccl"

# image NAME SUITE PACKAGES HOOK: the hook gets the image's root as $1.
image() {
  mmdebstrap --quiet --variant=apt --include="$3" \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' --customize-hook="set -e; $4" \
    --customize-hook='chroot "$1" useradd --create-home app' \
    --customize-hook='echo "deb [trusted=yes] http://controller:8080 ./" >"$1/etc/apt/sources.list"' \
    --skip=output/dev "$2" "$out/$1.tar" >"$out/$1.log" 2>&1 || { cat "$out/$1.log" >&2; return 1; }
}

# As NVIDIA's: compilers and no MPI, which plan nccl installs by apt.
image cuda bookworm g++,make '
  mkdir -p "$1/usr/local/cuda"; cp -a "$tools"/cuda12/* "$1/usr/local/cuda"
  (cd "$1/usr/local/cuda"; rm -r include lib; ln -s targets/*/include include; ln -s targets/*/lib lib64)
  chroot "$1" apt-get install -qq --download-only --no-install-recommends \
    libopenmpi-dev openmpi-bin python3 libibverbs1 ibverbs-providers
  cp "$1"/var/cache/apt/archives/*.deb "$out/apt"' &
cuda=$!

# As a cloud vendor's: an Open MPI that was built for another path, as HPC-X is.
image vendor bookworm g++,make,gdb-minimal,libgtest-dev,procps '
  mkdir -p "$1/opt/hpcx"; cp -a "$tools/openmpi4" "$1/opt/hpcx/ompi"
  sed -i "s/^compiler=.*-cc$/compiler=gcc/; s/^compiler=.*-c++$/compiler=g++/" "$1"/opt/hpcx/ompi/share/openmpi/*-wrapper-data.txt'
wait "$cuda"

image rocm trixie hipcc,libamdhip64-dev,g++,make,cmake,git,python3,libopenmpi-dev,openmpi-bin,libgtest-dev,libgmock-dev,libfmt-dev,libibverbs-dev,ibverbs-providers,ethtool '
  # Only the headers of rocBLAS: its kernels take a gigabyte.
  chroot "$1" sh -ec "cd /tmp; apt-get download -qq librocblas-dev; dpkg -x librocblas-dev*.deb /; rm /usr/lib/*/librocblas.so"
  chroot "$1" ar rc /usr/lib/librocblas.a
  sed -i "s/^deb /deb-src /; s/ main$/ contrib/" "$1/etc/apt/sources.list"
  chroot "$1" sh -ec "apt-get update -qq; cd /tmp; apt-get source -qq --download-only nvidia-nccl"
  tar -xf "$1"/tmp/nvidia-nccl_*.orig.tar.* --strip-components=1 -C "$out/nccl"'

# For tests of pulling alone.
tiny=$(mktemp -d)
mkdir -p "$tiny/usr/bin" "$tiny/etc" "$tiny/home/app"
mkdir -m 1777 "$tiny/tmp"
ln -s usr/bin "$tiny/bin"
cp /bin/busybox "$tiny/usr/bin"
chroot "$tiny" /bin/busybox --install -s /usr/bin
echo root:x:0:0::/root:/bin/sh >"$tiny/etc/passwd"
chmod 755 "$tiny"
tar -C "$tiny" -cf "$out/tiny.tar" .
rm -r "$tiny"

(cd "$out/apt" && dpkg-scanpackages . >Packages 2>/dev/null)
echo "$made_from" >"$out/made-from"

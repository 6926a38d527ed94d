# Process 1 of a lab node: makes the node's private mounts, starts its sshd, and reaps orphans.
set -e
lab=$1 name=$2
echo "$name" >/proc/sys/kernel/hostname

# Each bind keeps its own flags, so these stay writable when the rest is made read-only.
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/sshd /run/lock /run/lab /run/shared /run/etc /run/dev /run/sys
mkdir -p /run/hidden/proc; chmod 700 /run/hidden
mount --bind "$lab/$name" /run/lab
mount --bind "$lab/shared" /run/shared
mount --bind "$lab/etc" /run/etc

# The machine's files are there to be read. A rootful container engine needs the cgroups.
findmnt --raw --noheadings --uniq --options rw --output TARGET | while read -r escaped; do
  case $escaped in /run | /run/* | /dev | /dev/* | /proc | /sys/fs/cgroup*) continue ;; esac
  folder=$(printf %b "$escaped")
  mount -o remount,bind,ro "$folder" || [ ! -w "$folder" ]
done

# Of the kernel's settings, only the network's are the node's own.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind -o ro /proc/sys /proc/sys
[ ! -e /proc/sysrq-trigger ] || mount --bind -o ro /proc/sysrq-trigger /proc/sysrq-trigger
# A rootless container may mount /proc only where there is one with nothing mounted over it.
mount -t proc proc /run/hidden/proc

# sysfs shows the interfaces of whoever mounts it, but a whole new one would hide the cgroups.
mount -t sysfs sysfs /run/sys
for folder in class/net devices/virtual/net; do mount --bind "/run/sys/$folder" "/sys/$folder"; done
umount /run/sys

# Devices: copies of the harmless ones, so that replacing one does not touch the machine's.
mount -t tmpfs -o mode=755 tmpfs /run/dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/fd /dev/stdin /dev/stdout /dev/stderr /run/dev
[ ! -c /dev/fuse ] || mknod -m 666 /run/dev/fuse c 10 229
mkdir /run/dev/pts /run/dev/shm /run/dev/mqueue
ln -s pts/ptmx /run/dev/ptmx
mount --move /run/dev /dev
mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts /dev/pts
mount -t tmpfs -o mode=1777 tmpfs /dev/shm
mount -t mqueue mqueue /dev/mqueue

# Here the node sees the machine's files, and keeps its changes to itself.
overlay() {
  upper=/run/lab/${1##*/}
  mount -t overlay -o "lowerdir=${2:+$2:}$1,upperdir=$upper,workdir=$upper.work" overlay "$1"
}
overlay /etc /run/etc
overlay /opt
overlay /usr/local

for folder in root home tmp var/lib/containers var/log; do
  mount --bind "/run/lab/${folder##*/}" "/$folder"
done
mount --bind /run/lab/var-tmp /var/tmp
mount -t tmpfs -o mode=755 tmpfs /var/cache # where root's podman keeps its short names

# The shared folder has one path on the machine and on every node. The other nodes' folders are out of sight.
mount -t tmpfs -o mode=755 tmpfs "${lab%/*}"
mkdir -p "$lab/shared"
mount --move /run/shared "$lab/shared"

# As systemd would. Rootless podman notices a reboot by its folder in /run/user being empty.
mount --make-rshared /
for home in /home/*; do
  [ ! -d "$home" ] || install -d -m 700 -o "$(stat -c %u "$home")" "/run/user/$(stat -c %u "$home")"
done

/usr/sbin/sshd -f /etc/ssh/lab_sshd_config -E /var/log/sshd.log
: >/run/lab/ready
while :; do sleep 86400 & wait; done

# Process 1 of a lab node: makes the node's private mounts, starts its sshd, and reaps orphans.
set -e
lab=$1 name=$2
node=$lab/$name

# Nodes see the machine's programs, but not its homes. The lab's own folder stays in sight at /run/lab.
mount -t tmpfs -o mode=755 tmpfs /run
mkdir /run/sshd /run/lab /run/lock
# sysfs shows the interfaces of whoever mounts it, but a whole new one would hide the cgroups that podman needs.
mount -t sysfs sysfs /run/lab
for folder in class/net devices/virtual/net; do mount --bind "/run/lab/$folder" "/sys/$folder"; done
umount /run/lab
mount --bind "$node" /run/lab
mount -t overlay overlay -o "lowerdir=$lab/etc:/etc,upperdir=$node/etc,workdir=$node/etc.work" /etc
mount -t tmpfs -o mode=1777 tmpfs /dev/shm
mount -t tmpfs -o mode=755 tmpfs "${lab%/*}"
for folder in root home tmp var/lib/containers var/log; do
  mount --bind "/run/lab/${folder##*/}" "/$folder"
done
echo "$name" >/proc/sys/kernel/hostname

/usr/sbin/sshd -f /etc/ssh/lab_sshd_config -E /var/log/sshd.log
: >/run/lab/ready
while :; do sleep 86400 & wait; done

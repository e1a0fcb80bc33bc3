#!/bin/busybox sh
# PID 1 of the initramfs: lay a private, writable layer over the host's root and enter it.
set -e
/bin/busybox --install -s /bin
. /guest/settings
mkdir -p /dev /host /layer /new
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod "$module"; done

NINEP=trans=virtio,version=9p2000.L,msize=512000
# Without the cache, every import of every Python process asks the host again.
mount -t 9p -o "$NINEP,ro,cache=loose,noxattr" host /host
mount -t tmpfs -o mode=755 layer /layer
mkdir /layer/upper /layer/work
mount -t overlay -o lowerdir=/host,upperdir=/layer/upper,workdir=/layer/work root /new

mount --move /dev /new/dev
cd /new
mkdir -p dev/pts dev/shm
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
mount -t proc proc proc
mount -t sysfs sys sys
mount -t devpts -o gid=5,mode=620,ptmxmode=666 devpts dev/pts
mount -t tmpfs shm dev/shm
mount -t tmpfs -o mode=755 run run
mount -t tracefs tracefs sys/kernel/tracing
mount -t cgroup2 -o nsdelegate,memory_recursiveprot cgroup2 sys/fs/cgroup
cp -r /guest /bin/busybox run/
[ -z "$OUTPUT" ] || mount -t 9p -o "$NINEP,cache=mmap" output "/new$OUTPUT"
mkdir -p usr/lib/modules
ln -sfn "$MODULES" "usr/lib/modules/$(uname -r)" || true

echo 0 > sys/block/vda/queue/rotational
mkswap dev/vda > dev/null
swapon /new/dev/vda
ip link set lo up
hostname guest
# Debian's 7.3 starts with DAMON_STAT holding DAMON. Tests of that turn it on again.
DAMON_STAT=sys/module/damon_stat/parameters/enabled
[ ! -e $DAMON_STAT ] || echo N > $DAMON_STAT

# The host may be a container, whose markers would change what systemd and dpkg do.
rm -f .dockerenv usr/sbin/policy-rc.d
if [ -z "$SYSTEMD" ]; then
    echo "+memory +cpu +cpuset +pids" > sys/fs/cgroup/cgroup.subtree_control
    exec switch_root /new /run/busybox sh /run/guest/session.sh
fi
rm -rf etc/systemd/system etc/fstab etc/init.d etc/rc?.d
mkdir etc/systemd/system
cp /guest/guest.service etc/systemd/system/
echo guest > etc/hostname
tr -d - < proc/sys/kernel/random/uuid > etc/machine-id
# These would empty /tmp, which may hold the checkout, or only slow the boot.
for unit in systemd-tmpfiles-setup.service systemd-tmpfiles-clean.timer ldconfig.service \
    systemd-udev-trigger.service systemd-udevd.service systemd-hwdb-update.service \
    systemd-journal-catalog-update.service systemd-binfmt.service systemd-firstboot.service \
    modprobe@.service getty.target tmp.mount; do
    ln -s /dev/null "etc/systemd/system/$unit"
done
exec switch_root /new /lib/systemd/systemd --unit=guest.service

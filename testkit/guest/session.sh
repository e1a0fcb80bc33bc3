# Run the command, send its output and exit status to the host, and power off.
port() {
    echo "/dev/$(basename "$(dirname "$(grep -lx "$1" /sys/class/virtio-ports/*/name)")")"
}

cd /run/guest
# A port can be opened only once, so /dev/stdout works only through a pipe.
mkfifo stdout stderr
cat stdout > "$(port stdout)" &
cat stderr > "$(port stderr)" &
echo started > "$(port status)"
/bin/sh command < /dev/null > stdout 2> stderr
echo $? > "$(port status)"
sync
# Processes that the command left behind may hold the pipes open for ever.
(sleep 2; poweroff -f) &
wait %1 %2
poweroff -f

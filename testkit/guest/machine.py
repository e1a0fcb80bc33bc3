"""Boot QEMU under software emulation, with no network, and run one command in it."""

import compileall
import lzma
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from testkit.guest import MARKER, GuestError, kernels

HERE = Path(__file__).parent
BUSYBOX = "/bin/busybox"
MODULES = ("virtio_pci", "virtio_console", "virtio_blk", "9pnet_virtio", "9p", "overlay")
BOOT_OPTIONS = (
    f"{MARKER} zswap.enabled=1 delayacct psi=1 transparent_hugepage=always "
    "console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable no_timer_check cryptomgr.notests"
)
# AVX and the byte-wise string copies of newer models are slow to emulate.
CPU_MODEL = "Nehalem"
# An instruction takes 2 ns, however long the host needs for it.
CLOCKS = {
    "real": ("-accel", "tcg,thread=multi"),
    "counted": ("-icount", "shift=1,sleep=on"),
    "hurried": ("-icount", "shift=1,sleep=off"),
}
# A booting kernel patches its own code, which now and then crashes QEMU's parallel emulation.
# A command that has started is never run again.
BOOT_ATTEMPTS = 3
# What the firmware claims of a node's latency and bandwidth. The kernel makes its tiers from them.
FAST_NODE, SLOW_NODE = (5, "200M"), (10, "100M")


@dataclass(frozen=True)
class Machine:
    """A guest. It sees the host's files, but only its writes to `output` reach the host."""

    kernel: str = "6.12"
    memory_mib: int = 3072
    swap_mib: int = 8192
    cpus: int = 2
    nodes: int = 1
    slow_node: bool = False
    """Whether the last node is in a lower memory tier. It is not really slower."""
    systemd: bool = False
    clock: str = "real"
    """The others count the instructions of one CPU, so that a busy host can't make the guest late.

    `hurried` also skips idle time, so a wait for the host's files can seem to take seconds.
    """
    output: Path | None = None
    timeout_s: float | None = None

    @property
    def _cpus(self) -> int:
        return self.cpus if self.clock == "real" else 1

    def run(self, command: Sequence[str]) -> int:
        """Run a command as root in the current folder, pass its output on, return its status."""
        if self.slow_node and self.nodes < 2:
            raise GuestError("--slow-node needs --nodes 2 or more")
        # Unwinding stops QEMU and removes the swap file.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        kernel = kernels.find(self.kernel)
        if self.output:
            self.output.mkdir(parents=True, exist_ok=True)
        # Bytecode that the guest compiles is lost with it, and compiling there is slow.
        for package in ("damond", "policy", "bench", "testkit"):
            compileall.compile_dir(HERE.parents[1] / package, quiet=2)
        with tempfile.TemporaryDirectory(prefix="damond-guest-") as name:
            scratch = Path(name)
            self._write_initramfs(kernel, command, scratch)
            with (scratch / "swap").open("wb") as swap:
                swap.truncate(self.swap_mib << 20)
            for _ in range(BOOT_ATTEMPTS):
                self._boot(kernel, scratch)
                if progress := (scratch / "status").read_text().split():
                    break
            match progress:
                case ["started", status]:
                    return int(status)
            raise GuestError(f"the guest stopped before its command did\n{_console(scratch)}")

    def _write_initramfs(
        self, kernel: kernels.Kernel, command: Sequence[str], scratch: Path
    ) -> None:
        tree = scratch / "tree"
        for folder in ("bin", "modules", "guest"):
            (tree / folder).mkdir(parents=True)
        shutil.copy(BUSYBOX, tree / "bin")
        shutil.copy(HERE / "init.sh", tree / "init")
        for name in ("session.sh", "guest.service"):
            shutil.copy(HERE / name, tree / "guest")
        for order, module in enumerate(kernel.module_files(*MODULES)):
            data = module.read_bytes()
            unpacked = lzma.decompress(data) if module.suffix == ".xz" else data
            (tree / f"modules/{order:02}.ko").write_bytes(unpacked)
        settings = {
            "OUTPUT": str(self.output.resolve()) if self.output else "",
            "MODULES": str(kernel.modules),
            "SYSTEMD": "yes" if self.systemd else "",
        }
        (tree / "guest/settings").write_text(
            "".join(f"{key}={shlex.quote(value)}\n" for key, value in settings.items())
        )
        (tree / "guest/command").write_text(_script(command))
        subprocess.run(
            [BUSYBOX, "cpio", "-o", "-H", "newc", "-F", scratch / "initramfs"],
            input=b"\n".join(bytes(path.relative_to(tree)) for path in sorted(tree.rglob("*"))),
            cwd=tree,
            capture_output=True,
            check=True,
        )

    def _boot(self, kernel: kernels.Kernel, scratch: Path) -> None:
        # QEMU can only open a path, which would truncate a log file that stderr points to.
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=sys.stderr) as errors:
            assert errors.stdin
            pipe = errors.stdin.fileno()
            with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as output:
                try:
                    subprocess.run(
                        self._arguments(kernel, f"/dev/fd/{pipe}"),
                        cwd=scratch,
                        stdin=subprocess.DEVNULL,
                        stdout=output.stdin,
                        pass_fds=[pipe],
                        timeout=self.timeout_s,
                        check=True,
                    )
                except subprocess.TimeoutExpired:
                    raise GuestError(
                        f"no result after {self.timeout_s:g} s\n{_console(scratch)}"
                    ) from None
                except subprocess.CalledProcessError as error:
                    raise GuestError(f"QEMU failed with status {error.returncode}") from None

    def _numa_options(self) -> list[tuple[str, str]]:
        options = []
        for node in range(self.nodes if self.nodes > 1 else 0):
            size = f"size={self.memory_mib // self.nodes}M"
            cpus = "" if node else f",cpus=0-{self._cpus - 1}"
            initiator = ",initiator=0" if self.slow_node else ""
            options.append(("-object", f"memory-backend-ram,id=node{node},{size}"))
            options.append(("-numa", f"node,nodeid={node},memdev=node{node}{cpus}{initiator}"))
        if self.slow_node:
            options.append(("-machine", "hmat=on"))
            for node in range(self.nodes):
                latency, bandwidth = SLOW_NODE if node == self.nodes - 1 else FAST_NODE
                entry = f"hmat-lb,initiator=0,target={node},hierarchy=memory,data-type=access"
                options.append(("-numa", f"{entry}-latency,latency={latency}"))
                options.append(("-numa", f"{entry}-bandwidth,bandwidth={bandwidth}"))
        return options

    def _arguments(self, kernel: kernels.Kernel, stderr: str) -> list[str]:
        share = "local,security_model=none,multidevs=remap"
        options = [
            CLOCKS[self.clock],
            ("-cpu", CPU_MODEL),
            ("-smp", str(self._cpus)),
            ("-m", str(self.memory_mib)),
            ("-nic", "none"),
            ("-display", "none"),
            ("-serial", "file:console"),
            ("-kernel", str(kernel.image)),
            ("-initrd", "initramfs"),
            ("-append", BOOT_OPTIONS),
            ("-drive", "file=swap,format=raw,if=virtio,cache=unsafe"),
            ("-virtfs", f"{share},mount_tag=host,path=/,readonly=on"),
            ("-device", "virtio-rng-pci"),
            ("-device", "virtio-serial-pci"),
            *self._numa_options(),
        ]
        if self.output:
            path = str(self.output.resolve()).replace(",", ",,")
            options.append(("-virtfs", f"{share},mount_tag=output,path={path}"))
        for port, path in (("stdout", "/dev/stdout"), ("stderr", stderr), ("status", "status")):
            options.append(("-chardev", f"file,id={port},path={path}"))
            options.append(("-device", f"virtserialport,chardev={port},name={port}"))
        words = [word for option in options for word in option]
        die_with_us = ["setpriv", "--pdeathsig", "KILL"]
        return [*die_with_us, "qemu-system-x86_64", "-nodefaults", "-no-reboot", *words]


def _script(command: Sequence[str]) -> str:
    """The command, with this Python's environment first on its PATH."""
    variables = [
        f"PATH={Path(sys.executable).parent}:/usr/sbin:/sbin:{os.environ['PATH']}",
        f"HOME={Path.home()}",
        "LANG=C.UTF-8",
        "PYTHONUNBUFFERED=1",
    ]
    words = shlex.join(["env", "-i", *variables, *command])
    return f"cd {shlex.quote(str(Path.cwd()))} && exec {words}\n"


def _console(scratch: Path) -> str:
    return (scratch / "console").read_text(errors="replace")[-4000:]

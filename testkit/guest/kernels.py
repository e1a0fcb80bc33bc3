"""Fetch Debian's kernels into a cache, without installing them or needing root."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from testkit.guest import GuestError

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "damond-guest"
SUITES = {
    "6.1": ("bookworm", "bookworm-security"),
    "6.12": ("bookworm", "bookworm-security"),
    "7.3": ("trixie-backports",),
}
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
SBIN_PATH = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}


@dataclass(frozen=True)
class Kernel:
    """A kernel image in `root`/boot, with its modules in `root`/lib/modules."""

    root: Path
    release: str

    @property
    def image(self) -> Path:
        return self.root / "boot" / f"vmlinuz-{self.release}"

    @property
    def modules(self) -> Path:
        return self.root / "lib/modules" / self.release

    def module_files(self, *names: str) -> list[Path]:
        """The files that provide these modules, in the order in which to load them."""
        listing = _output(
            "modprobe", "--show-depends", "-a", "-d", str(self.root), "-S", self.release, *names
        )
        return [Path(name) for name in dict.fromkeys(re.findall(r"^insmod (\S+)", listing, re.M))]


def find(name: str) -> Kernel:
    """A kernel by series, fetched on first use, or by the path of its ROOT/boot/vmlinuz-RELEASE."""
    image = _cached(name) if name in SUITES else Path(name).absolute()
    if not (image.is_file() and image.name.startswith("vmlinuz-")):
        raise GuestError(f"{name} is neither {' nor '.join(SUITES)} nor a boot/vmlinuz-* file")
    return Kernel(image.parent.parent, image.name.removeprefix("vmlinuz-"))


def _cached(series: str) -> Path:
    CACHE.mkdir(parents=True, exist_ok=True)
    root = CACHE / series
    with (CACHE / f"{series}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            print(f"Fetching Debian's Linux {series} into {root}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                _unpack(_download(series, Path(scratch)), Path(scratch, "root")).rename(root)
    return next(root.glob("boot/vmlinuz-*"))


def _download(series: str, scratch: Path) -> list[Path]:
    """Download the newest kernel of a series with an apt state of our own."""
    mirror = _mirror()
    (scratch / "lists/partial").mkdir(parents=True)
    (scratch / "sources.list").write_text(
        "".join(
            f"deb [arch=amd64 signed-by={KEYRING}] "
            f"{mirror}{'-security' if suite.endswith('-security') else ''} {suite} main\n"
            for suite in SUITES[series]
        )
    )
    private = [
        f"-oDir::Etc::SourceList={scratch}/sources.list",
        "-oDir::Etc::SourceParts=-",
        f"-oDir::State::Lists={scratch}/lists",
        "-oDir::State::Status=/dev/null",
        f"-oDir::Cache={scratch}",
        "-oAcquire::Languages=none",
    ]
    _output("apt-get", *private, "update")
    names = _output("apt-cache", *private, "pkgnames", "linux-").split()
    pattern = re.compile(rf"linux-image-({re.escape(series)}(\.\d+)?(\+deb\d+|-\d+)-amd64)")
    releases = [match[1] for name in names if (match := pattern.fullmatch(name))]
    if not releases:
        raise GuestError(f"{' and '.join(SUITES[series])} no longer offer Linux {series}")
    release = max(releases, key=lambda text: [int(part) for part in re.findall(r"\d+", text)])
    # Newer kernels split the image and the modules into packages of their own.
    wanted = {f"linux-{part}-{release}" for part in ("image", "binary", "modules", "base")}
    _output("apt-get", *private, "download", *wanted.intersection(names), cwd=scratch)
    return list(scratch.glob("*.deb"))


def _mirror() -> str:
    sites = _output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not sites:
        raise GuestError("apt knows no Debian mirror. Run: apt-get update")
    return sites[0].rstrip("/")


def _unpack(packages: list[Path], root: Path) -> Path:
    for package in packages:
        _output("dpkg-deb", "-x", str(package), str(root))
    if not (root / "lib").exists():
        (root / "lib").symlink_to("usr/lib")
    (modules,) = (root / "lib/modules").iterdir()
    kernel = Kernel(root, modules.name)
    if not kernel.image.exists():
        kernel.image.parent.mkdir(exist_ok=True)
        shutil.copy(modules / "vmlinuz", kernel.image)
    _output("depmod", "-b", str(root), kernel.release)
    return root


def _output(*command: str, cwd: Path | None = None) -> str:
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | SBIN_PATH, capture_output=True, text=True
    )
    if done.returncode:
        raise GuestError(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout

"""Targets' names. They are also parts of files' names."""

import glob
import json
import re
from collections.abc import Container
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

MAX_NAME = 64
DOCKER = Path("/var/lib/docker/containers")
PODMAN = Path("/var/lib/containers/storage/overlay-containers/containers.json")
POD_LOGS = Path("/var/log/containers")
_CONTAINER = re.compile(r"(?:[a-z-]+-)?([0-9a-f]{64})(?:\.scope)?")


def unique(text: str, taken: Container[str] = ()) -> str:
    """A valid name that is like the text. One that is taken gets a number."""
    stem = re.sub(r"[^\w.@:-]+", "-", text).strip(".@:-") or "target"
    endings = chain([""], (f"-{number}" for number in count(2)))
    names = (stem[: MAX_NAME - len(ending)] + ending for ending in endings)
    return next(name for name in names if name not in taken)


def of_selector(kind: str, match: object, taken: Container[str] = ()) -> str:
    """The name of what `--pid`, `--unit`, `--cgroup` or `--process` selects."""
    return unique(f"pid-{match}" if kind == "pid" else str(match), taken)


def of_cgroup(cgroup: Path) -> str:
    """The unit, container or pod that people know it as. It may hold any character."""
    if found := _CONTAINER.fullmatch(cgroup.name):
        for ask in (_in_pod, _in_docker, _in_podman):
            with suppress(OSError, ValueError, LookupError, TypeError):
                return str(ask(found[1]))
        return found[1][:12]
    name = cgroup.name.removesuffix(".service").removesuffix(".scope")
    return re.sub(r"\\x([0-7][0-9a-f])", lambda code: chr(int(code[1], 16)), name)


def _in_pod(container: str) -> str:
    """The kubelet links each log as POD_NAMESPACE_CONTAINER-ID.log."""
    ending = f"-{container}.log"
    (link,) = glob.glob(f"*{ending}", root_dir=POD_LOGS)  # noqa: PTH207 (the links may dangle)
    pod, namespace, name = link.removesuffix(ending).split("_")
    return f"{namespace}.{pod}.{name}"


def _in_docker(container: str) -> object:
    return str(json.loads((DOCKER / container / "config.v2.json").read_bytes())["Name"]).lstrip("/")


def _in_podman(container: str) -> object:
    return {each["id"]: each for each in json.loads(PODMAN.read_bytes())}[container]["names"][0]

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml

from damond.config.load import load_config

ROOT = Path(__file__).parents[2]
BASE = ROOT / "packaging/kubernetes"
POD = yaml.safe_load((BASE / "daemonset.yaml").read_text())["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]


def test_the_manifest_names_this_versions_image_and_the_configured_port():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert CONTAINER["image"] == f"localhost/damond:{version}"
    _, port = load_config(BASE / "damond.toml").metrics_address
    assert [each["containerPort"] for each in CONTAINER["ports"]] == [port]


def test_the_container_has_the_units_capabilities():
    unit = (ROOT / "systemd/damond.service").read_text()
    added = CONTAINER["securityContext"]["capabilities"]["add"]
    assert added == re.findall(r"^CapabilityBoundingSet=CAP_(\w+)", unit, re.M)


def test_the_client_is_not_loaded_with_the_daemon():
    script = "import sys, damond.cli.run, damond.daemon.loop; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"lightkube", "httpx2", "yaml"} & {*loaded}

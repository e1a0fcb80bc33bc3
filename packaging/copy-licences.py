"""Copy the licences of a conda environment's packages: copy-licences.py ENVIRONMENT FOLDER."""

import json
import sys
from pathlib import Path

environment, folder = map(Path, sys.argv[1:])
folder.mkdir(parents=True)
for record in environment.glob("conda-meta/*.json"):
    package = json.loads(record.read_text())
    licences = Path(package["extracted_package_dir"], "info/licenses")
    licences.copy(folder / f"{package['name']}-{package['version']}")

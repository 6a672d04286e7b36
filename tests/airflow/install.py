"""Install each Airflow that the tests run into its own environment, outside the checkout.

The lists beside this file pin every package. To move one on, install `apache-airflow[postgres]==VERSION` into an
empty environment and freeze it.
"""

import subprocess
import sys
from pathlib import Path

from platformdirs import user_cache_path

PYTHONS = {3: "3.14", 2: "3.11"}  # neither Airflow runs on the Python that Dawnwatch does; uv finds or fetches these


def environment(major):
    return user_cache_path("dawnwatch") / f"airflow-{major}"


def install(major):
    folder, pins = environment(major), Path(__file__).with_name(f"airflow-{major}.txt")
    installed = folder / "installed.txt"
    if installed.exists() and installed.read_text() == pins.read_text() and (folder / "bin/python").exists():
        return folder
    print(f"Installing Airflow {major} in {folder}", file=sys.stderr)
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", PYTHONS[major], folder], check=True)
    subprocess.run([*uv, "pip", "sync", "--python", folder, pins], check=True)
    installed.write_text(pins.read_text())
    return folder


if __name__ == "__main__":
    for major in PYTHONS:
        install(major)

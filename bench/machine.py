"""The hardware and the versions, without which a figure means little."""

import os
import platform
import re
import subprocess
from pathlib import Path

from .commands import output
from .context import CORES


def _package(name: str) -> str:
    version = subprocess.run(["dpkg-query", "-Wf", "${Version}", name], capture_output=True, text=True).stdout
    # Debian adds an epoch before the makers' version, and a revision after it.
    return re.sub(r"^\d+:|[-+~].*", "", version) or "(unknown version)"


def describe(binary: Path) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    postgres = f"postgresql-{_package('postgresql')}"
    packages = {"LLVM": "llvm-22", "Postgres": postgres, "RabbitMQ": "rabbitmq-server", "csmith": "csmith"}
    versions = ", ".join(f"{name} {_package(package)}" for name, package in packages.items())
    return (
        f"{model[1] if model else platform.machine()}, {CORES} cores, {memory:.0f} GiB;"
        f" {system}, Linux {platform.release()}; load {os.getloadavg()[0]:.1f} at the start.\n"
        f"{output(binary, '--version').strip()}, {versions}."
    )

"""Packages from the Debian archive that this machine's apt uses."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .environment import WORK

_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def install(packages: dict[str, str]) -> None:
    """Installs in the system the packages of those programs that are not on PATH."""
    missing = [package for program, package in packages.items() if not shutil.which(program)]
    if not missing:
        return
    wanted = " ".join(missing)
    if not shutil.which("apt-get"):
        sys.exit(f"dev: this needs what Debian calls {wanted}")
    print(f"dev: installing {wanted} with apt", file=sys.stderr)
    apt = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
    for command in (["update"], ["install", "--yes", "--no-install-recommends", *wanted.split()]):
        subprocess.run([*apt, "-qq", *command], check=True, stdout=subprocess.DEVNULL)


def _archive() -> str:
    if not shutil.which("apt-get") or not _KEYRING.exists():
        sys.exit("dev: this needs Debian's apt and keyring, as in a Debian container")
    listed = subprocess.check_output(["apt-get", "update", "--print-uris"], text=True)
    archives = [line.strip("'").partition("/dists/")[0] for line in listed.splitlines()]
    return next(archive for archive in archives if archive.endswith("/debian"))


def unpack(packages: list[str], root: Path, architecture: str = "amd64") -> None:
    """From the unstable release, with all that they need. The system stays as it is."""
    if (root / "lib").exists():
        return
    print(f"dev: unpacking {' '.join(packages)} into {root}", file=sys.stderr)
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        apt = Path(scratch)
        for folder in ("lists/partial", "archives/partial"):
            (apt / folder).mkdir(parents=True)
        (apt / "status").write_text("")
        (apt / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {_archive()} sid main\n")
        settings = {
            "Dir::Etc::sourcelist": apt / "sources.list",
            "Dir::Etc::sourceparts": "-",
            "Dir::State::lists": apt / "lists",
            "Dir::State::status": apt / "status",
            "Dir::Cache": apt,
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Sandbox::User": "root",
        }
        command = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
        subprocess.run([*command, "update"], check=True)
        download = ["install", "--yes", "--download-only", "--no-install-recommends"]
        subprocess.run([*command, *download, *packages], check=True)
        for package in apt.glob("archives/*.deb"):
            subprocess.run(["dpkg", "--extract", package, root], check=True)
    (root / "lib").symlink_to("usr/lib")

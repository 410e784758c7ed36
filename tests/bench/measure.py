"""Run a command and say what it took. The benchmarks print their results as Markdown tables."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

# The program keeps figures in the user's cache.
SCRATCH_CACHE = tempfile.TemporaryDirectory()
os.environ["XDG_CACHE_HOME"] = SCRATCH_CACHE.name


class Run(NamedTuple):
    seconds: float
    peak_mib: float  # of its largest process


def seconds_of(command: str, folder: Path, status: int = 0) -> float:
    """Runs a shell command in `folder`. Ends the benchmark unless it exits with `status`."""
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        done = subprocess.run(f"exec {command}", shell=True, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
        seconds = time.perf_counter() - start
        if done.returncode != status:
            errors.seek(0)
            print(f"{errors.read()[-2000:]}\nstatus {done.returncode}, not {status}: {command}", file=sys.stderr)
            sys.exit(2)
    return seconds


def run_of(command: str, folder: Path, status: int = 0) -> Run:
    """As `seconds_of`, under GNU time. A child of this process would start with its memory on the account."""
    with tempfile.NamedTemporaryFile("r") as report:
        seconds = seconds_of(f"/usr/bin/time --format %M --output {report.name} {command}", folder, status)
        return Run(seconds, int(report.read().split()[-1]) / 1024)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def evict(path: Path) -> None:
    """Makes the next read of the files in the folder `path` come from the disk."""
    for file in filter(Path.is_file, path.rglob("*")):
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def require_disk(folder: Path, gigabytes: float) -> None:
    """Ends the benchmark unless `folder` is on a disk with that much room."""
    kind = subprocess.check_output(["stat", "--file-system", "--format", "%T", folder], text=True).strip()
    free = shutil.disk_usage(folder).free / 1e9
    if kind in ("tmpfs", "ramfs") or free < gigabytes:
        print(f"{folder} is {kind} with {free:.0f} GB free; this needs a disk with {gigabytes:.0f}.", file=sys.stderr)
        sys.exit(2)


def duration(seconds: float) -> str:
    if seconds < 0.1:
        return f"{seconds * 1000:.1f} ms"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_heading(*titles: str) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")

"""Run each command on an input and on one ten times as large. Time may grow with it, and memory only with the index.

It works in a new folder inside FOLDER, which must be on a disk, and reads from there with a cold cache. Every command
runs under `ulimit -n 256`. The status is 1 if time or memory grows too fast, and 2 if a command fails.
"""

import argparse
import json
import math
import os
import shlex
import struct
import sys
import tempfile
from pathlib import Path
from resource import RLIMIT_NOFILE, setrlimit
from typing import NamedTuple

from measure import Run, duration, evict, print_heading, print_row, remove, require_disk, run_of

HERE = Path(__file__).resolve().parent
# A disk's speed varies by half from run to run, and anything quadratic would give 100.
MOST_GROWTH = 25
# Where only the tensors' sizes grow.
MOST_ADDED_MIB = 8
STAMP_DISTANCE = 64 << 20


class Size(NamedTuple):
    title: str
    tensors: int
    shape: tuple[int, int]
    layout: str


class Case(NamedTuple):
    small: Size
    large: Size
    has_growing_index: bool
    gigabytes: int  # of disk


CASES = {
    "bytes": Case(Size("2.2 GB", 20, (8192, 6656), "tp=4"), Size("22 GB", 20, (81920, 6656), "tp=4"), False, 45),
    "tensor": Case(
        Size("one tensor of 0.9 GB", 1, (6600, 65536), "tp=2"),
        Size("8.7 GB, in files past 4 GiB", 1, (66000, 65536), "tp=2"),
        False,
        18,
    ),
    "tensors": Case(
        Size("10,000 tensors", 10_000, (64, 64), "tp=2"), Size("100,000", 100_000, (64, 64), "tp=2"), True, 3
    ),
    "shards": Case(
        Size("300,000 shards in 410 files", 733, (410, 16), "fsdp=410"),
        Size("3 million in 4,096", 733, (4096, 16), "fsdp=4096"),
        True,
        5,
    ),
}
STEPS = {
    "to DCP": "convert source dcp --to dcp --layout {layout}",
    "ls": "ls dcp",
    "plan a reshard": "convert dcp out --layout {layout} --dry-run",
    "export": "convert dcp out --to safetensors",
    "diff with the source": "diff source out",
}


def write_source(folder: Path, size: Size) -> None:
    """A sparse safetensors file. Every tensor, and every 64 MiB of it, has a stamp that would show a wrong offset."""
    length = math.prod(size.shape) * 2
    header = {
        f"model.layers.{i}.mlp.down_proj.weight": {
            "dtype": "I16",
            "shape": size.shape,
            "data_offsets": [i * length, (i + 1) * length],
        }
        for i in range(size.tensors)
    }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    folder.mkdir()
    with (folder / "model.safetensors").open("wb", buffering=0) as file:
        start = file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(start + size.tensors * length)
        for tensor in range(start, start + size.tensors * length, length):
            for offset in [*range(tensor, tensor + length - 8, STAMP_DISTANCE), tensor + length - 8]:
                os.pwrite(file.fileno(), struct.pack("<Q", offset), offset)


def run_steps(program: str, folder: Path, size: Size) -> dict[str, Run]:
    write_source(folder / "source", size)
    runs = {}
    for step, arguments in STEPS.items():
        evict(folder)
        runs[step] = run_of(f"{program} {arguments.format(layout=size.layout)}", folder)
    for name in ("source", "dcp", "out"):
        remove(folder / name)
    return runs


def run_case(program: str, folder: Path, case: Case) -> bool:
    """Prints the case's rows, and says whether they are within the limits."""
    small, large = (run_steps(program, folder, size) for size in (case.small, case.large))
    title, all_hold = f"{case.small.title} → {case.large.title}", True
    for step in STEPS:
        a, b = small[step], large[step]
        most_mib = 11 * a.peak_mib if case.has_growing_index else a.peak_mib + MOST_ADDED_MIB
        holds = b.seconds <= MOST_GROWTH * a.seconds and b.peak_mib <= most_mib
        times = f"{duration(a.seconds)} → {duration(b.seconds)}"
        growth = f"{b.seconds / a.seconds:.1f}" + ("" if holds else " MISSED")
        print_row(title, step, times, growth, f"{a.peak_mib:,.0f} → {b.peak_mib:,.0f} MiB")
        title, all_hold = "", all_hold and holds
    return all_hold


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--shardwright", type=Path, default=HERE.parent.parent / "build/bin/shardwright")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}. The cases are {', '.join(CASES)}.")
    cases = [CASES[name] for name in options.cases or CASES]
    if not options.folder.is_dir():
        parser.error(f"{options.folder} is not a folder")
    require_disk(options.folder, max(case.gigabytes for case in cases))
    setrlimit(RLIMIT_NOFILE, (256, 256))

    print_heading("Input", "Step", "Time", "Growth", "Memory")
    program = shlex.quote(str(options.shardwright.resolve()))
    with tempfile.TemporaryDirectory(prefix="shardwright-bench-", dir=options.folder) as folder:
        held = [run_case(program, Path(folder), case) for case in cases]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())

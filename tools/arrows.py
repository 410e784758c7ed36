"""Hold the sources to the arrows of docs/architecture.md, and keep knowledge of formats inside converters/."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# What each part may include beside itself, and with it all that those may. A file is in the longest part that starts
# its path.
ARROWS: dict[str, tuple[str, ...]] = {
    "core/base/": (),
    "core/tensor/": ("core/base/",),
    "core/storage/": ("core/base/",),
    "core/checkpoint/": ("core/tensor/", "core/storage/"),
    "core/layout/": ("core/checkpoint/",),
    "core/engine/": ("core/layout/",),
    "core/analysis/": ("core/engine/",),
    "core/ranks/": ("core/engine/",),
    "core/gpu/": ("core/ranks/",),
    "core/mpi/": ("core/ranks/",),
    "core/write/": ("core/analysis/", "core/ranks/"),
    "core/training/": ("core/write/", "core/gpu/"),
    "converters/containers/": ("core/checkpoint/",),
    "converters/model/": ("converters/containers/", "core/engine/"),
    "converters/formats/": ("converters/model/", "core/training/"),
    "converters/trainers/": ("converters/formats/",),
    "converters/transforms/": ("converters/trainers/",),
    "converters/checks/": ("converters/transforms/",),
    "converters/": ("converters/checks/",),  # api/, and the two front doors beside it.
    "gpu/": ("core/gpu/",),
    "views/": ("core/analysis/",),
    "app/launch/": ("converters/",),
    "app/cli/": ("app/launch/",),
    "app/gui/": ("app/launch/", "views/"),
    "app/worker/": ("app/launch/", "core/mpi/"),
}

# The only places for the headers of libraries that a machine may lack.
OPTIONAL_LIBRARIES: dict[str, tuple[str, ...]] = {
    r"Q[A-Za-z]": ("views/", "app/gui/"),
    r"mpi\.h": ("core/mpi/",),
    r"cuda|nccl": ("gpu/",),
    r"hdf5|H5": ("converters/formats/hdf5/library/",),
}

INCLUDE = re.compile(r'\s*#\s*include\s*(?:"(?P<own>[^"]+)"|<(?P<library>[^>]+)>)')
FORMAT_QUESTION = re.compile(r'format\w*(?:\(\))?(?:\.name|->name)?(?: [!=]= |\.(?:starts_with|ends_with|find)\()"\w')


def part_of(path: str) -> str | None:
    return max((part for part in ARROWS if path.startswith(part)), key=len, default=None)


@cache
def reach_of(part: str) -> frozenset[str]:
    return frozenset({part}).union(*map(reach_of, ARROWS[part]))


def faults_in(path: str, text: str) -> Iterator[str]:
    part = part_of(path)
    if part is None:
        yield f"{path}: its folder has no row in tools/arrows.py"
        return
    for number, line in enumerate(text.splitlines(), 1):
        if not path.startswith("converters/") and FORMAT_QUESTION.search(line):
            yield f"{path}:{number}: only converters/ may ask which format it holds"
        include = INCLUDE.match(line)
        if include is None:
            continue
        if include["own"] and part_of(include["own"]) not in reach_of(part):
            yield f"{path}:{number}: no arrow leads from {part} to {include['own']}"
        for pattern, places in OPTIONAL_LIBRARIES.items():
            if re.match(pattern, include["library"] or "") and not path.startswith(places):
                yield f"{path}:{number}: <{include['library']}> belongs in {' or '.join(places)}"


def check() -> bool:
    """Print each fault, and return whether there is none."""
    folders = sorted({part.partition("/")[0] for part in ARROWS})
    sources = [file for top in folders for file in (ROOT / top).rglob("*") if file.suffix in (".h", ".cpp", ".cu")]
    faults = [
        fault
        for file in sorted(sources)
        for fault in faults_in(file.relative_to(ROOT).as_posix(), file.read_text(encoding="utf-8"))
    ]
    for fault in faults:
        print(fault)
    return not faults


if __name__ == "__main__":
    sys.exit(0 if check() else 1)

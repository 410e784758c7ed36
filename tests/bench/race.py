"""Time Shardwright, a floor such as cp, and the same job in Python, on the same inputs and in turn.

Inputs that FOLDER lacks are made there. Keep it on a tmpfs, which takes a noisy disk out of the ratios.
The status is 1 if a job misses its target or takes more than 256 MiB, and 2 if a command fails.
"""

import argparse
import shlex
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from measure import duration, evict, print_heading, print_row, remove, require_disk, run_of, seconds_of

HERE = Path(__file__).resolve().parent
MEMORY_MIB = 256
# The other inputs serve one job each, and are removed after it to spare the tmpfs.
KEPT_INPUTS = ("hf", "lora", "dcp", "dcp-b", "wide", "moe")


class Job(NamedTuple):
    ours: str
    peer: str  # empty where no usual library does the job
    floor: str
    inputs: str
    target: float | None = None  # our time over the floor's, at most
    exit_status: int = 0
    is_cold: bool = False


def copy(source: str) -> str:
    return f"cp -r --reflink=never {source} out"


READ = "cat dcp/*.distcp"
EXPORT = "convert dcp out --to safetensors"
TO_EXPERT_PARALLEL = "--to megatron-dist --layout tp=2,ep=32"
JOBS = {
    "ls": Job("ls dcp", "ls dcp", "cat dcp/.metadata", "dcp", 15),
    "ls-wide": Job("ls wide", "ls wide", "md5sum wide/.metadata", "wide", 8),
    "export": Job(EXPORT, "export dcp out", copy("dcp"), "dcp", 1.1),
    "reshard": Job("convert dcp out --to dcp --layout tp=2", "reshard dcp out", copy("dcp"), "dcp", 1.1),
    "diff": Job("diff dcp dcp-b", "diff dcp dcp-b", f"{READ} dcp-b/*.distcp", "dcp dcp-b", 2.0, exit_status=1),
    "merge": Job("merge hf lora out", "merge hf lora out", copy("hf"), "hf lora", 1.5),
    "moe-import": Job(f"convert moe out {TO_EXPERT_PARALLEL}", "", copy("moe"), "moe", 1.0),
    "moe-export": Job("convert moe-megatron out --to hf", "", copy("moe-megatron"), "moe moe-megatron", 1.0),
    "buckets": Job("convert buckets out --layout tp=4", "", copy("buckets"), "buckets", 1.2),
    "orbax": Job("convert orbax out --to safetensors", "orbax orbax out", copy("hf"), "hf orbax"),
    "megatron": Job("convert megatron out --to hf", "megatron megatron/release out", copy("megatron"), "hf megatron"),
    "cast": Job("convert float32 out --dtype bfloat16", "cast float32 out", copy("float32"), "float32"),
    "columns": Job(
        f"convert rows out --layout tp=2 --rules {shlex.quote(str(HERE / 'columns.json'))}",
        "columns rows out",
        copy("rows"),
        "rows",
    ),
    "stats": Job("stats dcp", "stats dcp", READ, "dcp"),
    "validate": Job("validate dcp", "validate dcp", READ, "dcp"),
    "export-cold": Job(EXPORT, "export dcp out", f"sh -c '{copy('dcp')} && sync out/* out'", "dcp", is_cold=True),
}


class Race:
    def __init__(self, options: argparse.Namespace) -> None:
        self.folder: Path = options.folder.resolve()
        self.disk: Path = options.disk
        self.runs: int = options.runs
        self.layers: int = options.layers
        self.with_peer: bool = not options.hold
        self.shardwright = shlex.quote(str(options.shardwright.resolve()))
        self.python = shlex.quote(options.python)

    def script(self, name: str) -> str:
        return f"{self.python} -B {shlex.quote(str(HERE / name))}"

    def make(self, name: str) -> None:
        if name == "megatron":  # Megatron itself saves only from GPUs.
            seconds_of(f"{self.shardwright} convert hf megatron --to megatron-dist --layout tp=4", self.folder)
        elif name == "moe-megatron":
            seconds_of(f"{self.shardwright} convert moe {name} {TO_EXPERT_PARALLEL}", self.folder)
        else:
            seconds_of(f"{self.script('make_inputs.py')} . {name} --layers {self.layers}", self.folder)

    @contextmanager
    def folder_for(self, job: Job) -> Iterator[Path]:
        """A folder that holds the job's inputs."""
        made = []
        try:
            for name in job.inputs.split():
                if not (self.folder / name).exists():
                    made.append(name)
                    self.make(name)
            if not job.is_cold:
                yield self.folder
                return
            require_disk(self.disk, 5)
            with tempfile.TemporaryDirectory(prefix="shardwright-bench-", dir=self.disk) as on_disk:
                shutil.copytree(self.folder / job.inputs, Path(on_disk) / job.inputs)
                yield Path(on_disk)
        finally:
            for name in ["out", *(name for name in made if name not in KEPT_INPUTS)]:
                remove(self.folder / name)

    def run(self, name: str, folder: Path) -> bool:
        """Prints the job's row, and says whether it meets its targets."""
        job = JOBS[name]
        ours = f"{self.shardwright} {job.ours}"

        def fresh() -> Path:
            remove(folder / "out")
            if job.is_cold:
                evict(folder)
            return folder

        def rounds(*commands: Callable[[], float]) -> list[float]:
            times = [[command() for command in commands] for _ in range(self.runs)]
            return [statistics.median(column) for column in zip(*times, strict=True)]

        # This round warms up.
        seconds_of(job.floor, fresh())
        peak_mib = run_of(ours, fresh(), job.exit_status).peak_mib
        floor, seconds = rounds(
            lambda: seconds_of(job.floor, fresh()), lambda: seconds_of(ours, fresh(), job.exit_status)
        )
        holds = peak_mib <= MEMORY_MIB and (job.target is None or seconds <= job.target * floor)
        cells = [name, duration(seconds), duration(floor), f"{seconds / floor:.2f}"]
        cells += [(f"{job.target:g}" if job.target else "") + ("" if holds else " MISSED"), f"{peak_mib:.0f} MiB"]
        if self.with_peer and not job.peer:
            cells += ["", ""]
        elif self.with_peer:
            peer = run_of(f"{self.script('peer.py')} {job.peer}", fresh())
            cells += [duration(peer.seconds), f"{peer.peak_mib:,.0f} MiB"]
        print_row(*cells)
        return holds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--shardwright", type=Path, default=HERE.parent.parent / "build/bin/shardwright")
    parser.add_argument("--python", default=sys.executable, help="one that has torch, transformers, PEFT and Orbax")
    parser.add_argument("--disk", type=Path, default=Path("/var/tmp"), help="a folder on a disk, for export-cold")
    parser.add_argument("--runs", type=int, default=5, help="the median of so many counts; Python runs once")
    parser.add_argument("--layers", type=int, default=22, help="of the model, if it has to be made")
    parser.add_argument("--hold", action="store_true", help="leave out Python, and by default the jobs with no target")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.jobs if name not in JOBS]:
        parser.error(f"there is no job {unknown[0]}. The jobs are {', '.join(JOBS)}.")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    options.folder.mkdir(parents=True, exist_ok=True)

    race = Race(options)
    peer_titles = ["Python", "Its memory"] if race.with_peer else []
    print_heading("Job", "Time", "Floor", "Ratio", "Target", "Memory", *peer_titles)
    held = []
    for name in options.jobs or [name for name, job in JOBS.items() if job.target or not options.hold]:
        with race.folder_for(JOBS[name]) as folder:
            held.append(race.run(name, folder))
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())

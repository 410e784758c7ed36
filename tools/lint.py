"""Run every linter over the checkout. `./run lint` builds first and calls this."""

import argparse
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import arrows
import harms

ROOT = Path(__file__).resolve().parent.parent
# It passes over the system's headers, which took most of the time of earlier releases.
CLANG_TIDY = "clang-tidy-22"
CHECKS = ROOT / ".clang-tidy"
NEEDING_CUDA = ("gpu/", "tests/gpu/bench", "tests/gpu/simulated")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def project_files(*patterns: str) -> list[str]:
    listed = output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *patterns)
    return [name for name in listed.split("\0") if (ROOT / name).is_file()]


def passes(*command: str) -> bool:
    return subprocess.run(command, cwd=ROOT, check=False).returncode == 0


@cache
def hash_of(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


def inputs_by_object(build: Path) -> dict[str, list[Path]]:
    """The source and all the headers of each object file, as the compiler reported them to Ninja."""
    inputs = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").strip().split("\n\n"):
        heading, *files = record.splitlines()
        inputs[heading.partition(": #deps")[0]] = [build / file.strip() for file in files]
    return inputs


class CachedTidy:
    """clang-tidy, on the units that the build compiles. It skips one that has passed with the same inputs and flags."""

    def __init__(self, build: Path, passed: Path) -> None:
        self.build = build
        self.passed = passed
        self.inputs = inputs_by_object(build)
        database = json.loads((build / "compile_commands.json").read_text())
        self.commands: dict[str, str] = {entry["file"]: entry["command"] for entry in database}
        self.units = {
            str(source.resolve()): unit
            for unit, command in self.commands.items()
            for source in self.inputs_of(command)
            if source.suffix == ".cpp"
        }
        self.has_cuda = any(file.endswith(".cu") for file in self.commands)
        version = next(line for line in output_of(CLANG_TIDY, "--version").splitlines() if "version" in line)
        self.settings = version.encode() + hash_of(CHECKS)
        passed.mkdir(parents=True, exist_ok=True)

    def inputs_of(self, command: str) -> list[Path]:
        return self.inputs.get(command.split(" -o ")[1].split()[0], [])

    def mark_of(self, command: str) -> Path:
        key = hashlib.sha256(self.settings + command.replace(str(ROOT), "").replace(" -Werror", "").encode())
        for file in self.inputs_of(command):
            key.update(hash_of(file))
        return self.passed / key.hexdigest()

    def may_be_unbuilt(self, source: str) -> bool:
        is_excused = source.startswith(NEEDING_CUDA) and not self.has_cuda
        print(f"{source}: {'skipped, since this build has no CUDA' if is_excused else 'no target builds it'}")
        return is_excused

    def check(self, unit: str) -> bool:
        mark = self.mark_of(self.commands[unit])
        if mark.exists():
            return True
        # The flags are GCC's, and its warnings are the build's business.
        arguments = [CLANG_TIDY, "-p", str(self.build), "--quiet", "--extra-arg=-w", f"--config-file={CHECKS}", unit]
        done = subprocess.run(arguments, cwd=ROOT, check=False, capture_output=True, text=True)
        if done.returncode != 0:
            print(done.stdout or done.stderr, flush=True)
            return False
        mark.touch()
        return True

    def check_all(self, sources: list[str]) -> bool:
        results = [self.may_be_unbuilt(source) for source in sources if str(ROOT / source) not in self.units]
        units = {unit for source in sources if (unit := self.units.get(str(ROOT / source)))}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            results += pool.map(self.check, sorted(units))
        return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="a finished Ninja build")
    parser.add_argument("--cache", type=Path, required=True, help="where clang-tidy's passes are remembered")
    options = parser.parse_args()
    results = {
        "clang-format": passes("clang-format-19", "--dry-run", "--Werror", *project_files("*.cpp", "*.h", "*.cu")),
        "shellcheck": passes("shellcheck", *project_files("run", ".ci/run", "*.sh", "*.bash")),
        "ruff check": passes(sys.executable, "-m", "ruff", "check", "--quiet"),
        "ruff format": passes(sys.executable, "-m", "ruff", "format", "--check", "--quiet"),
        "mypy": passes(sys.executable, "-m", "mypy", "--no-error-summary"),
        "arrows": arrows.check(),
        "harms": harms.check(),
        "clang-tidy": CachedTidy(options.build.resolve(), options.cache).check_all(project_files("*.cpp")),
    }
    for linter, is_clean in results.items():
        print(f"{linter}: {'clean' if is_clean else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

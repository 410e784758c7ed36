"""Hold the bytes that every corpus case gives in every target to those recorded: output_hashes.py PROGRAM [--rewrite].

Other tests say that the bytes are right. This one says that they have not changed unnoticed.
"""

import argparse
import hashlib
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
CORPUS = HERE.parent / "fixtures" / "corpus"
RECORD = HERE / "output_hashes.txt"
TARGETS = "dcp", "safetensors", "hf", "torch", "hdf5", "orbax", "tunix", "megatron-dist", "megatron-legacy", "nemo"
# Orbax records the time and a random id.
NEVER_THE_SAME = "_CHECKPOINT_METADATA", "manifest.ocdbt"


def hash_of_tree(root: Path) -> str:
    digest = hashlib.sha256()
    for file in sorted(root.rglob("*")) if root.is_dir() else [root]:
        if file.is_file() and file.name not in NEVER_THE_SAME:
            digest.update(f"{file.relative_to(root)}\0{file.stat().st_size}\0".encode() + file.read_bytes())
    return digest.hexdigest()[:12]


def outcome(program: Path, source: Path, target: str) -> str:
    """The hash of what is written, after the harms that had to be allowed for it; or that it is refused."""
    allowed: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "out")
        while True:
            consent = ["--allow", ",".join(allowed)] if allowed else []
            command = [str(program), "convert", str(source), str(output), "--to", target, "--threads", "1", *consent]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
            if done.returncode == 0:
                return "+".join([*allowed, hash_of_tree(output)])
            offered = set(re.findall(r"--allow ([\w-]+)", done.stderr)) - set(allowed)
            if done.returncode != 2 or not offered:
                return "refused" if done.returncode == 2 else f"status-{done.returncode}"
            allowed = sorted([*allowed, *offered])


def line_for(program: Path, case: Path) -> str:
    source = case / json.loads((case / "expected.json").read_text(encoding="utf-8"))["path"]
    return " ".join([case.name, *(f"{target}={outcome(program, source, target)}" for target in TARGETS)])


def cells_of(lines: list[str]) -> dict[str, str]:
    rows = [line.split() for line in lines]
    return {f"{row[0]} --to {cell.partition('=')[0]}": cell.partition("=")[2] for row in rows for cell in row[1:]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("--rewrite", action="store_true", help="record what the program writes now")
    options = parser.parse_args()
    cases = sorted(file.parent for file in CORPUS.glob("*/expected.json"))
    with ThreadPoolExecutor(2) as pool:
        lines = list(pool.map(lambda case: line_for(options.program.resolve(), case), cases))
    if options.rewrite:
        RECORD.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return 0
    now, recorded = cells_of(lines), cells_of(RECORD.read_text(encoding="utf-8").splitlines())
    changed = [job for job in sorted(now.keys() | recorded.keys()) if now.get(job) != recorded.get(job)]
    for job in changed:
        print(f"{job}: {now.get(job)}, but {recorded.get(job)} is recorded")
    print(f"{len(now) - len(changed)} of {len(now)} conversions are as recorded")
    return 1 if changed or not now else 0


if __name__ == "__main__":
    sys.exit(main())

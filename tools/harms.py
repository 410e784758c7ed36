"""Hold the harms that the sources raise, those that --allow takes and those in the manual to each other."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def codes_in(file: Path, pattern: str) -> set[str]:
    return set(re.findall(pattern, file.read_text(encoding="utf-8"), re.MULTILINE))


def check() -> bool:
    """Print each fault, and return whether there is none."""
    sources = [file for top in ("core", "converters", "app") for file in (ROOT / top).rglob("*.cpp")]
    raised = {code for file in sources for code in codes_in(file, r'\bharm\(\s*"?([^",]+)')}
    lists = {"converters/api/harms.cpp": r'"([a-z0-9-]+)",(?! "\')', "docs/harms.md": r"^\| `([a-z0-9-]+)` \|"}
    faults = []
    for name, pattern in lists.items():
        listed = codes_in(ROOT / name, pattern)
        faults += [f"{name} lacks the harm {code}" for code in sorted(raised - listed)]
        faults += [f"{name} lists the harm {code}, which nothing raises" for code in sorted(listed - raised)]
    for fault in faults:
        print(fault)
    return not faults


if __name__ == "__main__":
    sys.exit(0 if check() else 1)

"""What a page quotes must exist: the files and headings that it links to, its excerpts, and the programs' options."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from page import Fault, Page, read_page

OPTION = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
CALL = re.compile(r"(?<![\w./-])(shardwright(?:-gui|-worker)?) +([^|&;#)`]*)")


def anchors(page: Page) -> set[str]:
    """As GitHub makes them of the headings."""
    headings = (line.lstrip("#").strip() for line in page.prose.values() if line.startswith("#"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Page) -> Iterator[Fault]:
    for number, line in page.prose.items():
        for link in re.findall(r"\]\(([^)]+)\)", re.sub(r"`[^`]*`", "", line)):
            if "://" in link:
                continue
            file, _, anchor = link.partition("#")
            target = page.path.parent / file if file else page.path
            if not target.exists():
                yield Fault(page.path, number, f"there is no file {file}")
            elif anchor and anchor not in anchors(read_page(target)):
                yield Fault(page.path, number, f"{target.name} has no heading #{anchor}")


def false_excerpts(page: Page, root: Path) -> Iterator[Fault]:
    """An excerpt's lines must all be in its file, in that order. Indentation does not count."""
    for block in page.blocks:
        if block.marker != "excerpt":
            continue
        if not (root / block.subject).is_file():
            yield Fault(page.path, block.line, f"there is no file {block.subject}")
            continue
        remaining = (line.strip() for line in (root / block.subject).read_text(encoding="utf-8").splitlines())
        for number, line in enumerate(block.lines, block.line + 1):
            if line.strip() and line.strip() not in remaining:
                yield Fault(page.path, number, f"{block.subject} does not go on with this line")
                break


def help_of(*command: str | Path) -> str:
    return subprocess.run([*command, "--help"], check=True, capture_output=True, text=True).stdout


def listed_options(help_text: str) -> set[str]:
    return set(re.findall(r"^  (?:-\w, ?)?(--[a-z0-9-]+)", help_text, re.MULTILINE))


class Options:
    """The options of each command, by the programs' own `--help`."""

    def __init__(self, programs: Path) -> None:
        overview = help_of(programs / "shardwright")
        names = re.findall(r"^  ([a-z]+)  ", overview, re.MULTILINE)
        self.by_command = {name: listed_options(help_of(programs / "shardwright", name)) for name in names}
        self.by_command["diff"] |= {
            f"--{side}-{option[2:]}" for option in self.by_command["diff"] for side in ("left", "right")
        }
        self.by_command["shardwright"] = listed_options(overview)
        self.by_command["shardwright-gui"] = listed_options(help_of(programs / "shardwright-gui"))

    def complaints(self, text: str) -> Iterator[str]:
        for program, arguments in CALL.findall(re.sub(r"'[^']*'", "", text)):
            first = arguments.partition(" ")[0]
            command = program if program == "shardwright-gui" or first.startswith("-") else first
            if command in self.by_command:
                for option in sorted(set(OPTION.findall(arguments)) - self.by_command[command]):
                    yield f"{command} has no option {option}"
            elif re.fullmatch("[a-z]+", command):
                yield f"there is no command {command}"

    def unknown(self, page: Page) -> Iterator[Fault]:
        """In calls that are not run, whether in blocks or in the prose, and in the tables of options."""
        known = set().union(*self.by_command.values())
        for number, line in page.prose.items():
            for code in re.findall(r"`([^`]+)`", line):
                yield from (Fault(page.path, number, text) for text in self.complaints(code))
            if line.startswith("| `--"):
                for option in sorted(set(OPTION.findall(line.split(" | ")[0])) - known):
                    yield Fault(page.path, number, f"no command has the option {option}")
        for block in page.blocks:
            if block.language != "console" or block.marker:
                joined = re.sub(r"\\\n|\n +(?=\[)", " ", block.text)
                for line in joined.splitlines():
                    yield from (Fault(page.path, block.line, text) for text in self.complaints(line))

"""A Markdown page as the checks see it: its fenced blocks, and the prose around them."""

import re
from dataclasses import dataclass
from pathlib import Path

FENCE = "```"
MARKER = re.compile(r"<!-- (not run|file|excerpt): (.+) -->")


@dataclass(frozen=True)
class Fault:
    page: Path
    line: int
    text: str


@dataclass(frozen=True)
class Block:
    """`line` is the number of its opening fence. `marker` and `subject` are those of `<!-- marker: subject -->`."""

    line: int
    language: str
    lines: list[str]
    marker: str = ""
    subject: str = ""

    @property
    def text(self) -> str:
        return "".join(f"{line}\n" for line in self.lines)


@dataclass(frozen=True)
class Page:
    """`prose` has the lines outside the blocks, by their numbers."""

    path: Path
    blocks: list[Block]
    prose: dict[int, str]


def read_page(path: Path) -> Page:
    blocks: list[Block] = []
    prose: dict[int, str] = {}
    unclosed: Block | None = None
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if unclosed and line.strip() == FENCE:
            blocks.append(unclosed)
            unclosed = None
        elif unclosed:
            unclosed.lines.append(line)
        elif line.lstrip().startswith(FENCE):
            marked = MARKER.fullmatch(prose.get(number - 1, "").strip())
            unclosed = Block(number, line.strip().removeprefix(FENCE), [], *(marked.groups() if marked else ()))
        else:
            prose[number] = line
    if unclosed:
        raise ValueError(f"{path}:{unclosed.line}: this block is never closed")
    return Page(path, blocks, prose)


def replace_blocks(path: Path, new_lines: list[tuple[Block, list[str]]]) -> None:
    lines = path.read_text(encoding="utf-8").splitlines()
    for block, content in sorted(new_lines, key=lambda pair: -pair[0].line):
        lines[block.line : block.line + len(block.lines)] = content
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")

"""Runs a page's blocks as a reader would paste them, and holds the output that the page shows to the real one."""

import difflib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from page import Block, Fault, Page

PROMPT = "$ "
SECONDS_FOR_A_PAGE = 300
# What differs from one run to the next. A page shows real figures in these places, and any others match them.
VARYING = re.compile(
    r"""(?<=in\ )[\d.]+\ m?s\b                     # a duration
      | [\d.]+\ [kMGT]?B(?=/s|\ free|\ for\ the\ plan)  # a rate, the room on the disk, the memory in use
      | \d{4}-\d\d-\d\d\ \d\d:\d\d                 # a file's time
    """,
    re.VERBOSE,
)


@dataclass
class Step:
    """Shell text of a block. With `shown`, it must print that. Without, each of its commands must succeed."""

    block: Block
    line: int
    text: str
    shown: list[str] | None = None
    printed: list[str] = field(default_factory=list)
    status: int | None = None

    @property
    def transcript(self) -> list[str]:
        return self.printed + ([f"[exit status {self.status}]"] if self.status else [])

    @property
    def is_true(self) -> bool:
        if self.shown is None or self.status is None:
            return self.status == 0
        return [VARYING.sub("…", line) for line in self.shown] == [VARYING.sub("…", line) for line in self.transcript]


def console_steps(block: Block) -> list[Step]:
    if not block.text.startswith(PROMPT):
        raise ValueError(f"a console block must start with '{PROMPT}'")
    steps: list[Step] = []
    shown: list[str] = []
    for number, line in enumerate(block.lines, block.line + 1):
        if steps and steps[-1].text.endswith("\\"):
            steps[-1].text += f"\n{line}"
        elif line.startswith(PROMPT):
            shown = []
            steps.append(Step(block, number, line.removeprefix(PROMPT), shown))
        else:
            shown.append(line)
    return steps


def workflow_steps(block: Block) -> list[Step]:
    """The `run` steps of a GitHub Actions workflow. Keys in capitals are its environment."""
    variables = re.findall(r"^ +([A-Z_]+): (.+)$", block.text, re.MULTILINE)
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables)
    runs = re.findall(r"^( +)run: (?:\|\n((?:\1 .*\n)+)|(.+))", block.text, re.MULTILINE)
    if not runs or len(runs) != block.text.count("run:"):
        raise ValueError("each step's `run:` must start a line, and there must be one")
    return [Step(block, block.line, exports + textwrap.dedent(lines or line)) for _, lines, line in runs]


def steps_of(block: Block) -> list[Step]:
    if block.marker == "file":
        save = f"printf %s {shlex.quote(block.text)} | install -D /dev/stdin {shlex.quote(block.subject)}"
        return [Step(block, block.line, save)]
    if block.marker or block.language == "text":
        return []
    if block.language == "sh":
        return [Step(block, block.line, block.text)]
    if block.language == "console":
        return console_steps(block)
    if block.language == "yaml":
        return workflow_steps(block)
    raise ValueError(f"nothing checks a block of the language '{block.language}'. See tests/docs/check_docs.py")


class Sandbox:
    """Makes each page a folder that looks like the root of a built checkout."""

    def __init__(self, root: Path, programs: Path, scratch: Path) -> None:
        self.root, self.programs, self.scratch = root, programs, scratch
        shutil.copytree(root / "tests/fixtures", scratch / "tests/fixtures", symlinks=True)
        stand_ins = scratch / "stand-ins"
        stand_ins.mkdir()
        for script in (Path(__file__).resolve().parent / "slurm").glob("*.sh"):
            (stand_ins / script.stem).symlink_to(script)
        self.environment = {name: value for name, value in os.environ.items() if not name.endswith("DISPLAY")} | {
            "PATH": os.pathsep.join([str(programs), str(stand_ins), os.environ["PATH"]]),
            "XDG_CACHE_HOME": str(scratch / "cache"),
            "XDG_CONFIG_HOME": str(scratch / "config"),
            "LC_ALL": "C.UTF-8",
        }

    def run(self, steps: list[Step]) -> None:
        """In one shell, so that variables last. Fills in `printed` and `status`, as far as the shell gets."""
        results = Path(tempfile.mkdtemp(dir=self.scratch))
        checkout = results / "checkout"
        shutil.copytree(self.root / "examples", checkout / "examples")
        (checkout / "tests").symlink_to(self.scratch / "tests")
        (checkout / "build").mkdir()
        (checkout / "build/bin").symlink_to(self.programs)
        script = "set -o pipefail\n"
        for number, step in enumerate(steps):
            result = shlex.quote(str(results / str(number)))
            script += f"set {'-e' if step.shown is None else '+e'}\n"
            script += f"{{\n{step.text}\n}} &> {result}.printed\necho $? > {result}.status\n"
        with subprocess.Popen(
            ["bash", "-c", script], cwd=checkout, env=self.environment, stdin=subprocess.DEVNULL, process_group=0
        ) as shell:
            try:
                shell.wait(SECONDS_FOR_A_PAGE)
            except (subprocess.TimeoutExpired, KeyboardInterrupt):
                os.killpg(shell.pid, signal.SIGTERM)
                raise
        for number, step in enumerate(steps):
            printed, status = results / f"{number}.printed", results / f"{number}.status"
            if printed.exists():
                step.printed = [line.rstrip() for line in printed.read_text("utf-8", "replace").splitlines()]
            step.status = int(status.read_text()) if status.exists() else None


def faults_of(page: Page, steps: list[Step]) -> Iterator[Fault]:
    for step in steps:
        if step.is_true:
            continue
        if step.shown is None or step.status is None:
            yield Fault(page.path, step.line, "\n".join(["a command here failed:", *step.printed]))
        else:
            difference = difflib.unified_diff(step.shown, step.transcript, "shown", "printed", lineterm="")
            yield Fault(page.path, step.line, "\n".join([step.text, *difference]))
        if step.status is None:
            return


def corrected_blocks(steps: list[Step]) -> list[tuple[Block, list[str]]]:
    """The console blocks with the real output. What was true stays as it is, with its times."""
    blocks: dict[int, tuple[Block, list[str]]] = {}
    for step in steps:
        if step.shown is not None:
            if step.status is not None and not step.is_true:
                step.shown = step.transcript
            _, lines = blocks.setdefault(step.block.line, (step.block, []))
            lines += (PROMPT + step.text).splitlines() + step.shown
    return list(blocks.values())

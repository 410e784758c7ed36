"""Hold the manual to the built programs. Only the standard library is needed.

Each page's blocks run in order, in a scratch folder with examples/, tests/fixtures/ and build/bin/:

  ```console   Each line after "$ " is a command, and the lines below it are all that it prints. A status other than 0
               is shown as a last line "[exit status 1]". Times, rates and free space may differ.
  ```sh        Every command must succeed. Its output is not compared.
  ```yaml      A GitHub Actions workflow, whose `run` steps must succeed.
  ```text      A synopsis or a diagram, which is not run.

A comment on the line above a block changes that, and a block of any other language needs one:

  <!-- file: NAME -->        The block is saved under this name, for the commands after it.
  <!-- excerpt: PATH -->     Its lines are in this file of the checkout, in the same order.
  <!-- not run: REASON -->   It cannot run here.

The commands and options of all calls that are not run must be in the programs' --help. Relative links must lead to
a file and a heading. sbatch and srun are played by the scripts in slurm/.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from commands import Sandbox, Step, corrected_blocks, faults_of, steps_of
from page import Fault, Page, read_page, replace_blocks
from references import Options, broken_links, false_excerpts

ROOT = Path(__file__).resolve().parents[2]


def check(page: Page, options: Options, sandbox: Sandbox, rewrite: bool) -> list[Fault]:
    faults = [*broken_links(page), *false_excerpts(page, ROOT), *options.unknown(page)]
    steps: list[Step] = []
    for block in page.blocks:
        try:
            steps += steps_of(block)
        except ValueError as error:
            faults.append(Fault(page.path, block.line, str(error)))
    if steps:
        sandbox.run(steps)
    if rewrite:
        replace_blocks(page.path, corrected_blocks(steps))
    faults += faults_of(page, steps)
    ran = len({step.block.line for step in steps if step.status is not None})
    not_run = sum(block.marker == "not run" for block in page.blocks)
    verdict = "FAILED" if faults else "ok"
    print(f"{verdict:6}  {os.path.relpath(page.path):34}  blocks run: {ran}, marked as not run: {not_run}", flush=True)
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", type=Path, help="the folder of shardwright, its worker and its window")
    parser.add_argument("pages", type=Path, nargs="*", help="by default, all")
    parser.add_argument("--rewrite", action="store_true", help="put the real output where a page shows another")
    arguments = parser.parse_intermixed_args()
    programs = arguments.programs.resolve()
    paths = arguments.pages or [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
    options = Options(programs)
    with tempfile.TemporaryDirectory(prefix="shardwright-docs-") as scratch:
        sandbox = Sandbox(ROOT, programs, Path(scratch))
        faults = [fault for path in paths for fault in check(read_page(path), options, sandbox, arguments.rewrite)]
    for fault in faults:
        print(f"\n{os.path.relpath(fault.page)}:{fault.line}: {fault.text}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())

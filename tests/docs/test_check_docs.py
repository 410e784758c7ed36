"""The check fails on each kind of wrong line: test_check_docs.py PROGRAMS."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CHECK = Path(__file__).with_name("check_docs.py")
TRUE_PAGE = """# A page

See [the start](#a-page), [the page](page.md) and `shardwright ls --shards`.

| `--all` | Folds nothing. |

```console
$ name=step
$ shardwright show examples/tiny-llama \\
    $name
step = 3
$ echo "Done in 0.3 s."; false
Done in 12.5 s.
[exit status 1]
```

<!-- file: note.txt -->
```json
"saved"
```

```sh
grep saved note.txt | cat
true
```

```yaml
env:
  NOTE: note.txt
steps:
  - name: Look
    run: |
      true
      test -e "$NOTE"
```

<!-- not run: needs a GPU -->
```sh
shardwright stats ckpt \\
    --device cuda
```

<!-- excerpt: examples/reshard.cpp -->
```cpp
Progress progress;
return 0;
```
"""
# What to replace, by what, and a part of the complaint.
WRONG_LINES = [
    ("step = 3", "step = 4", "-step = 4\n+step = 3"),
    ("[exit status 1]\n", "", "+[exit status 1]"),
    ("Done in 12.5 s.", "Done in 12.5 h.", "-Done in 12.5 h."),
    ("$ name=step", "$ exit", "a command here failed"),
    ("grep saved", "grep lost", "a command here failed"),
    ("NOTE: note.txt", "NOTE: none.txt", "a command here failed"),
    ("--device cuda", "--devise cuda", "stats has no option --devise"),
    ("stats ckpt", "stat ckpt", "there is no command stat"),
    ("ls --shards", "ls --shard", "ls has no option --shard"),
    ("`--all`", "`--al`", "no command has the option --al"),
    ("#a-page", "#no-page", "has no heading #no-page"),
    ("(page.md)", "(gone.md)", "there is no file gone.md"),
    ("Progress progress;\nreturn 0;", "return 0;\nProgress progress;", "does not go on with this line"),
    ("<!-- excerpt: examples/reshard.cpp -->\n", "", "nothing checks a block of the language 'cpp'"),
]


class CheckDocs(unittest.TestCase):
    programs: str

    def check(self, texts: list[str], *options: str) -> tuple[int, list[str], list[str]]:
        """The exit status, and for each text the complaints about it and what it is afterwards."""
        with tempfile.TemporaryDirectory() as scratch:
            pages = [Path(f"{number}/page.md") for number in range(len(texts))]
            for page, text in zip(pages, texts, strict=True):
                (scratch / page).parent.mkdir()
                (scratch / page).write_text(text)
            command: list[str | Path] = [sys.executable, "-B", CHECK.resolve(), self.programs, *pages, *options]
            done = subprocess.run(command, cwd=scratch, check=False, capture_output=True, text=True)
            self.assertNotIn("Traceback", done.stderr)
            faults = done.stdout.split("\n\n")
            complaints = ["".join(fault for fault in faults if fault.startswith(f"{page}:")) for page in pages]
            return done.returncode, complaints, [(scratch / page).read_text() for page in pages]

    def test_each_wrong_line_is_named(self) -> None:
        status, complaints, _ = self.check([TRUE_PAGE] + [TRUE_PAGE.replace(old, new) for old, new, _ in WRONG_LINES])
        self.assertEqual((status, complaints[0]), (1, ""))
        for (_, _, expected), complaint in zip(WRONG_LINES, complaints[1:], strict=True):
            self.assertIn(expected, complaint)

    def test_rewriting_mends_wrong_output_and_leaves_the_rest(self) -> None:
        wrong = TRUE_PAGE.replace("step = 3", "step\n= 4")
        self.assertEqual(self.check([wrong], "--rewrite"), (0, [""], [TRUE_PAGE]))


if __name__ == "__main__":
    CheckDocs.programs = str(Path(sys.argv.pop(1)).resolve())
    unittest.main()

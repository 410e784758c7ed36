#!/usr/bin/env bash
# Prints shardwright(1), made of the program's own help so that the two cannot differ: man_page.sh PROGRAM
set -euo pipefail
program=$1

escaped() {
  sed -e 's/\\/\\e/g' -e 's/-/\\-/g' -e "s/'/\\\\(aq/g" -e 's/^\./\\\&./'
}

# Turns the help's headings into paragraphs, and its two columns into tagged ones.
as_roff() {
  escaped | awk '
    /^$/ { next }
    /^Usage: / { print ".PP\n.B " substr($0, 8); next }
    /^[A-Z].*:$/ { print ".PP\n.I " $0; is_example = $0 == "Examples:"; next }
    /^  / && is_example { print ".br\n" $0; next }
    /^    / { sub(/^ +/, ""); print; next }
    /^  / { sub(/^ +/, ""); sub(/  +/, "\n"); print ".TP\n.B " $0; next }
    { print ".PP\n" $0 }'
}

cat <<END
.TH SHARDWRIGHT 1 "" "$("$program" --version)"
.SH NAME
shardwright \\- open, inspect, compare and convert sharded training checkpoints
.SH DESCRIPTION
END
"$program" --help | as_roff
echo ".SH COMMANDS"
for command in $("$program" --help | sed -n '/^Subcommands:/,/^$/s/^  \([a-z]*\) .*/\1/p'); do
  echo ".SS $command"
  "$program" "$command" --help | sed -e '/^General:/,/^$/d' -e '/^Options:/{N;N;/--help.*\n$/d}' | as_roff
done
cat <<'END'
.SH SEE ALSO
The manual, in share/doc/shardwright under the same prefix as this page.
END

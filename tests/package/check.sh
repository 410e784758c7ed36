#!/usr/bin/env bash
# Uses Shardwright as it is installed, away from the checkout: check.sh BUILD_FOLDER | PACKAGE.deb | PACKAGE.tar.gz
set -euo pipefail
here=$(dirname "$(realpath "$0")")
examples=$here/../../examples
given=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
  echo "$given: $*" >&2
  exit 1
}

# Each is moved after it is unpacked, so that no path of the installation can have been kept.
case $given in
  *.deb) dpkg-deb --extract "$given" root && mv root/usr "new home" ;;
  *.tar.gz) tar --extract --file "$given" && mv shardwright-cli-* "new home" ;;
  *) cmake --install "$given" --prefix "$work/first" >/dev/null && mv first "new home" ;;
esac
prefix="$work/new home"
PATH=$prefix/bin:$PATH

shardwright convert "$examples/tiny-llama" converted --layout tp=2 --quiet
shardwright diff "$examples/tiny-llama" converted --quiet
grep -q '^\.B \\-\\-layout LAYOUT' "$prefix/share/man/man1/shardwright.1" || fail "the man page lacks --layout"

# shellcheck source=packaging/completion.bash
source "$prefix/share/bash-completion/completions/shardwright"
completes() {
  COMP_WORDS=(shardwright "${@:2}")
  COMP_CWORD=$(($# - 1))
  _shardwright shardwright "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
  [[ ${COMPREPLY[*]} == "$1" ]] || fail "'${*:2}' is completed to '${COMPREPLY[*]}', not to '$1'"
}
completes convert conv
completes --version --vers
completes --layout convert a b --layo
completes safetensors convert a b --to safe

if [[ $given == *.tar.gz ]]; then
  from_host=$(ldd "$prefix/bin/shardwright" | grep '=>' | grep -vF "$prefix" | grep -vE 'lib(c|m)\.so' || true)
  [[ -z $from_host ]] || fail "it needs more of the host than the C library: $from_host"
else
  cmake -S "$here/consumer" -B consumer -G Ninja "-DCMAKE_PREFIX_PATH=$prefix" "-DEXAMPLES=$examples" >/dev/null
  cmake --build consumer --parallel 1 >build.log || fail "$(cat build.log)"
  consumer/reshard "$examples/tiny-llama" weights >/dev/null
  shardwright diff "$examples/tiny-llama" weights --weights-only --quiet
fi
echo "$given works."

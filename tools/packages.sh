# shellcheck shell=bash disable=SC2034
# The Debian 12 packages that ./run needs.

build_packages=(
  g++ cmake ninja-build ccache pkg-config
  libblosc-dev libcli11-dev libdeflate-dev libfmt-dev libhdf5-dev libisal-dev libre2-dev libssl-dev libyaml-cpp-dev
  libzstd-dev nlohmann-json3-dev zlib1g-dev
  libopenmpi-dev openmpi-bin
  qt6-base-dev qt6-qpa-plugins fonts-dejavu-core
)
packaging_packages=(dpkg-dev file)
interop_packages=(time)
bench_packages=(python3 time)
sanitizer_packages=(clang-19 libc6-dbg libclang-rt-19-dev lld-19 llvm-19)
lint_packages=(clang-format-19 clang-tidy-22 shellcheck git python3-venv)

# Installs those of the packages named that are not there yet. Without apt it does nothing, and CMake names what it
# cannot find.
install_missing() {
  command -v apt-get >/dev/null || return 0
  local package missing=()
  for package in "$@"; do
    dpkg-query --show --showformat '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  echo "Installing missing packages: ${missing[*]}" >&2
  local as_root=()
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "That needs root, and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# shellcheck shell=bash
# The Python environments of ./run. Each is named after the hash of its requirements, so that a change of pins makes a
# new one, and is marked when complete, so that an interrupted set-up starts again.

fingerprint() {
  cat "$@" | sha256sum | cut -c1-12
}

# pinned_python REQUIREMENTS CACHE NAME: prints the path of a Python that has those packages.
pinned_python() {
  local environment
  environment=$2/$3-$(fingerprint "$1")
  if [[ ! -e $environment/complete ]]; then
    echo "Making $environment" >&2
    python3 -m venv --clear "$environment" >&2 &&
      "$environment/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$1" >&2 &&
      touch "$environment/complete" || return
  fi
  echo "$environment/bin/python"
}

# Makes an environment with Python 3.12. conda-forge is preferred because its torch comes without gigabytes of CUDA.
make_interop_base() {
  local environment=$1 conda_requirements=$2 conda
  rm -rf "$environment"
  if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    "$conda" create --yes --quiet --prefix "$environment" --override-channels --channel conda-forge \
      --file "$conda_requirements"
  elif command -v python3.12 >/dev/null; then
    python3.12 -m venv "$environment"
  else
    echo "./run interop needs micromamba, mamba, conda or python3.12 on the PATH." >&2
    return 1
  fi
}

# interop_python FOLDER CACHE: prints the path of a Python that has the libraries pinned in FOLDER.
interop_python() {
  local conda_requirements=$1/conda-requirements.txt requirements=$1/requirements.txt environment
  local bare_requirements=$1/bare-requirements.txt
  environment=$2/interop-$(fingerprint "$conda_requirements" "$requirements" "$bare_requirements")
  if [[ ! -e $environment/complete ]]; then
    echo "Making $environment" >&2
    make_interop_base "$environment" "$conda_requirements" >&2 &&
      "$environment/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
        --requirement "$requirements" >&2 &&
      "$environment/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
        --no-deps --requirement "$bare_requirements" >&2 &&
      touch "$environment/complete" || return
  fi
  echo "$environment/bin/python"
}

# provide_sites PYTHON FOLDER CACHE: installs each FOLDER/NAME.txt into a folder of its own, and exports that as
# SHARDWRIGHT_SITE_<NAME>. A test puts it in front of PYTHON's packages. So the sets may contradict each other, and
# the tests that need none of them never wait for one. Dependencies are not followed: each file lists what is imported.
provide_sites() {
  local requirements name site
  for requirements in "$2"/*.txt; do
    name=$(basename "$requirements" .txt)
    site=$3/site-$name-$(fingerprint "$requirements" "$2/../conda-requirements.txt")
    if [[ ! -e $site/complete ]]; then
      echo "Making $site" >&2
      rm -rf "$site"
      "$1" -m pip install --quiet --disable-pip-version-check --root-user-action ignore --no-deps --target "$site" \
        --requirement "$requirements" >&2 && touch "$site/complete" || return
    fi
    export "SHARDWRIGHT_SITE_${name^^}=$site"
  done
}

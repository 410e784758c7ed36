# shellcheck shell=bash
# The kit is what on_device.sh takes along to a machine that has none of the project's libraries.

# kit_fingerprint ROOT: of the sources that the kit is built from.
kit_fingerprint() {
  (cd "$1" && find core converters app/cli app/launch -type f -print0 | LC_ALL=C sort -z | xargs -0 cat | sha256sum)
}

# make_kit ROOT STRICT: fills ROOT/gpu-kit. With the main build's STRICT, ccache has nearly all of it.
make_kit() {
  local root=$1 build=$1/build-gpu-kit kit=$1/gpu-kit size
  cmake -S "$root" -B "$build" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DSHARDWRIGHT_{CUDA,GUI,HDF5,MPI,TESTS}=OFF -DCMAKE_INSTALL_LIBDIR=lib \
    "-DCMAKE_COMPILE_WARNING_AS_ERROR=$2" >/dev/null
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target shardwright

  rm -rf "$kit"
  mkdir -p "$kit"/{bin,include,lib/shardwright}
  strip -o "$kit/bin/shardwright" "$build/bin/shardwright"
  cp "$build/core/libshardwright_core.a" "$kit/lib"
  # The C and C++ libraries must be the other machine's own, since its driver and its compiler's output need them.
  ldd "$build/bin/shardwright" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so/ { print $3 }' |
    xargs cp --dereference --target-directory "$kit/lib/shardwright"
  if [[ $(ldd "$kit/bin/shardwright") != *"/lib/shardwright/libfmt"* ]]; then
    echo "The kit's program does not look for its libraries in $kit/lib/shardwright." >&2
    return 1
  fi
  # The libraries' headers, from wherever the compiler found them.
  ninja -C "$build" -t deps | grep -Eo '/[^ ]*/(fmt|nlohmann)/' | sort -u | xargs cp -r --target-directory "$kit/include"
  kit_fingerprint "$root" >"$kit/fingerprint"

  size=$(du -sb "$kit" | cut -f 1)
  echo "$kit holds $((size / 1000000)) MB. Copy the checkout with it, and run tests/gpu/on_device.sh there."
  ((size < 50000000))
}

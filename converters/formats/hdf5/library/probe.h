#pragma once

#include <functional>

#include "core/storage/store.h"

/// libhdf5 trusts what a file says of itself, so a damaged one can crash it or keep it busy for ever.
namespace shardwright::hdf5 {

/// Runs `read` in a forked child, on a store with the files of `folder`, and drops whatever it throws. If the child
/// dies or makes no headway, this throws a refusal "hdf5-unparsable" that names the file.
///
/// The child of a process with threads can count on no lock but those of the C library. So it opens nothing itself:
/// this process reads for it, and gives it the weights of a Keras archive in the archive's place. Where the system
/// allows no child, nothing is tried.
void probe(const Store& folder, const std::function<void(const Store&)>& read);

/// Whether this process is that child.
[[nodiscard]] bool is_probing();

}  // namespace shardwright::hdf5

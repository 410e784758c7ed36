#pragma once

#include <filesystem>
#include <functional>

#include "core/base/diagnostic.h"
#include "core/checkpoint/checkpoint.h"
#include "core/engine/engine.h"
#include "core/training/stager.h"

namespace shardwright::training {

using Log = std::function<void(const std::string&)>;

struct CheckpointerOptions {
    /// Threads and buffers, for each rank.
    EngineOptions engine = {};
    /// Without one, `async_save` uses a BlockingStager that keeps no buffer.
    std::shared_ptr<Stager> stager = nullptr;
    /// With this many saves unfinished, the next first waits for the oldest. It bounds the snapshots in memory.
    int max_pending_saves = 2;
    /// Gets each warning once, on rank 0. Without one they go to stderr.
    Log log = {};
};

struct SaveOptions {
    /// "dcp", "megatron-dist", "orbax", "tunix", "hdf5", "safetensors" or "torch". Without one, a state with nothing
    /// sharded becomes one torch.save file, with ".ckpt" added to its path, and any other a DCP folder, without it.
    std::string format = {};
    /// The replicas of a part share the writing, balanced by bytes. Otherwise each replica 0 writes its own.
    bool fully_parallel = true;
    /// Replace the checkpoint at the path, once the new one is complete. A run, or anything else, is never replaced.
    bool overwrite = false;
    /// Runs on rank 0, on another thread, as soon as the checkpoint is in place. What it throws is only a warning.
    std::function<void(const std::filesystem::path&)> on_commit = {};
    /// The codes of the harms that do not stop it.
    std::vector<std::string> allow = {};
};

struct SaveReport {
    std::filesystem::path path;
    /// Of tensors, by this rank.
    std::int64_t bytes_written = 0;
    /// Whether all ranks had the same tensors as for the save before, so that they were not gathered and checked again.
    bool reused_plan = false;
    /// What the format remarks for those who will load it with its own tools. Nothing was lost.
    Diagnostics notices = {};
};

/// Megatron's modes under Megatron's names, in which "unexpected" is `only_in_state` and "missing" is
/// `only_in_checkpoint`. Both lists are returned in every mode that does not throw.
enum class Strictness : std::uint8_t {
    assume_ok_unexpected,  ///< As `raise_unexpected`.
    raise_unexpected,      ///< Throw if the checkpoint lacks something. It may have more.
    raise_all,             ///< Throw unless both have the same names.
    log_unexpected,
    log_all,
    return_unexpected,
    return_all,
    ignore_all,
};

struct LoadOptions {
    Strictness strictness = Strictness::raise_unexpected;
    /// Each stored shard is read by one rank, which sends its parts to those that want them. The buffers for that take
    /// as much memory again as the engine's. Otherwise each rank reads what it wants, and the rest of each shard that
    /// it touches if that has a checksum.
    bool fully_parallel = false;
    /// Convert between floating-point types. Otherwise another dtype is an error.
    bool cast = false;
    /// Leave the state's optimizer, bookkeeping and plain values as they are, judging by their names.
    bool weights_only = false;
    /// Applied to the checkpoint first, on every rank: a renaming, a recipe. With `fully_parallel` it must be the
    /// same on all.
    std::function<Checkpoint(Checkpoint)> transform = {};
    /// A second checkpoint, whose entries are added to the first's and replace those of the same name.
    std::filesystem::path adapter = {};
    /// The codes of the checkpoint's harms that do not stop it. One that concerns only entries that are not asked for
    /// never does.
    std::vector<std::string> allow = {};
};

/// The lists are sorted and the same on every rank. A sharded object is listed once, by its key.
struct LoadReport {
    /// Asked for by some rank, but not stored. These entries keep what they held.
    std::vector<std::string> only_in_state = {};
    /// Tensors and sharded objects that are stored, but that no rank asked for.
    std::vector<std::string> only_in_checkpoint = {};
    /// Of stored tensors, by this rank, with what was read only to check a checksum. Compressed ones count as decoded.
    std::int64_t bytes_read = 0;
};

}  // namespace shardwright::training

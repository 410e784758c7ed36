#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "core/base/progress.h"
#include "core/base/units.h"
#include "core/engine/tile_reader.h"

namespace shardwright {

struct EngineOptions {
    /// 0 for one on each core, and more while they wait for slow storage, as far as `memory` allows.
    int threads = 0;
    std::int64_t memory = 128 * mebibyte;  ///< A cap on all buffers together.
    const Device* device = &cpu_device();
    /// If set, a wrong checksum is no error: this gets the Error, on one thread at a time, and the run goes on.
    ChecksumLedger::Listener on_wrong_checksum = {};
    /// If set, runs keep their accounts here and the caller settles them, so that a record may be read over several.
    ChecksumLedger* ledger = nullptr;
};

/// A request to stream all of one tensor.
struct TensorJob {
    const Tensor* tensor;
    /// Whether its tiles must arrive one after another in C order, as a hash needs them.
    bool is_ordered = false;
    /// Into how many files the consumer scatters each band. Bands grow with it, so that the parts stay large.
    std::int64_t fan_out = 1;
    /// The tensor of the same shape that the consumer reads with `Tile::second_reader`. Bands then suit both.
    const Tensor* twin = nullptr;
    /// Only this part is streamed, as when a rank loads its own box.
    std::optional<Box> box = std::nullopt;
};

/// One band of a tensor, valid during the call that delivers it.
struct Tile {
    std::size_t job;
    Box box;
    std::span<const std::byte> bytes;
    std::int64_t overflows;  ///< As `TileReader::overflows`.

    /// These belong to the calling thread, for the consumer to use.
    Scratch& scratch;
    TileReader& second_reader;
};

/// Streams tensors through a fixed pool of buffers on all cores, checking stored checksums on the way.
class Engine {
public:
    using DamageListener = std::function<void(std::size_t job, const std::string& message)>;

    Engine(const EngineOptions& options, Progress& progress);

    [[nodiscard]] const Device& device() const { return device_; }
    [[nodiscard]] Progress& progress() const { return progress_; }
    [[nodiscard]] int threads() const { return threads_; }

    /// Calls `consume` once for every band of every job, from several threads. `stage` is shown as progress.
    /// When it returns, every record that any tile touched has passed its checksum.
    /// With `on_damage`, a band that cannot be read is no error: that gets the message, once for a job and on one
    /// thread at a time, and the job's remaining bands are left out.
    void run(const std::string& stage, std::span<const TensorJob> jobs, const std::function<void(const Tile&)>& consume,
             const DamageListener& on_damage = {}) const;

private:
    struct Schedule;
    class Run;

    [[nodiscard]] Schedule schedule_for(const TensorJob& job) const;

    bool may_add_threads_ = false;
    const Device& device_;
    Progress& progress_;
    int threads_;
    std::int64_t max_tile_bytes_;
    ChecksumLedger::Listener on_wrong_checksum_;
    ChecksumLedger* lent_ledger_;
};

}  // namespace shardwright

#include "core/training/detail/loading.h"

#include <algorithm>
#include <atomic>

#include "core/analysis/file_checksums.h"
#include "core/base/text.h"
#include "core/storage/local/disk_store.h"
#include "core/training/collective.h"
#include "core/training/detail/exchange.h"
#include "core/training/detail/matching.h"
#include "core/training/detail/shared_reading.h"

namespace shardwright::training::detail {
namespace {

Checkpoint open_either(const Backend& backend, const std::filesystem::path& path) {
    const TwinPaths paths(path, backend.file_suffix);
    for (const std::filesystem::path& candidate : {path, paths.folder, paths.file}) {
        if (is_present(candidate) || is_present(aside_for(candidate))) return backend.open(candidate);
    }
    if (is_present(paths.folder.string().append(unfinished_suffix))) {
        throw Error(ErrorKind::not_found, "the save to {} is unfinished: it is under way, or its job was killed",
                    path.string());
    }
    return backend.open(path);
}

void lay_over(Checkpoint& base, const Checkpoint& adapter) {
    std::set<std::string_view> names;
    for (const Tensor& tensor : adapter.tensors) names.insert(tensor.name);
    for (const Item& item : adapter.items) names.insert(item.name);
    const auto is_replaced = [&](const Entry& entry) { return names.contains(entry.name); };
    std::erase_if(base.tensors, is_replaced);
    std::erase_if(base.items, is_replaced);
    std::ranges::copy(adapter.tensors, std::back_inserter(base.tensors));
    std::ranges::copy(adapter.items, std::back_inserter(base.items));
    std::ranges::copy(adapter.files, std::back_inserter(base.files));
    std::ranges::copy(adapter.checksums, std::back_inserter(base.checksums));
    std::ranges::copy(adapter.damage, std::back_inserter(base.damage));
    append(base.notices, adapter.notices);
    base.label += " with " + adapter.label;
}

/// The ranks share the files out, since each of them may read from all.
void require_own_checksums(const Checkpoint& checkpoint, const EngineOptions& options, int rank, int ranks) {
    const std::vector<FileChecksum> all = checksums_of(checkpoint, WhichFiles::all);
    std::vector<FileChecksum> own;
    for (std::size_t i = rank; i < all.size(); i += ranks) own.push_back(all[i]);
    Progress progress;
    require_checksums(own, Engine(options, progress));
}

/// A box of a tensor, and the memory for its elements in C order.
struct Read {
    const Tensor* tensor;
    Box box;
    Memory memory;
};

/// Reads boxes in as many turns as its caller likes, and keeps the account of their checksums over all of them.
class Reader {
public:
    explicit Reader(EngineOptions options)
        : ledger_(options.on_wrong_checksum), engine_(lent(std::move(options)), progress_) {}

    void read(const std::vector<Read>& reads) {
        std::vector<TensorJob> jobs;
        jobs.reserve(reads.size());
        for (const Read& read : reads) jobs.push_back({.tensor = read.tensor, .box = read.box});
        engine_.run("Loading", jobs, [&](const Tile& tile) {
            const auto& [tensor, box, memory] = reads[tile.job];
            const std::int64_t first = offset_of(tile.box.origin, box.origin, c_strides(box.shape));
            memory.part(first * width_of(tensor->dtype), std::ssize(tile.bytes)).copy_from_host(tile.bytes.data());
            overflows_ += tile.overflows;
        });
    }

    /// Checks what was read only in part, and returns the bytes read in all.
    std::int64_t finish(const std::string& label) {
        ledger_.settle(engine_.threads(), progress_);
        if (overflows_ == 0) return ledger_.bytes_read();
        throw Error(ErrorKind::usage, "{}: the state's dtypes are too narrow for {}", label,
                    counted(overflows_.load(), "value"));
    }

private:
    EngineOptions lent(EngineOptions options) {
        options.ledger = &ledger_;
        return options;
    }

    ChecksumLedger ledger_;
    Progress progress_;
    Engine engine_;
    /// Finite numbers that a cast made infinite.
    std::atomic<std::int64_t> overflows_ = 0;
};

class Load {
public:
    Load(const Context& context, const LoadOptions& options) : context_(context), options_(options) {}

    LoadReport run(State& state, const std::filesystem::path& path) {
        Communicator& ranks = context_.ranks;
        const auto requests = gather_results(ranks, "beginning a load", [&] { return request(state, path); });
        const auto findings = gather_results(ranks, "matching a state", [&] { return find(requests); });
        LoadReport report;
        run_together(ranks, "judging names", [&] {
            report = judge(checkpoint_, names_of_all_ranks_, findings, options_, context_.options.log);
            require_own_checksums(checkpoint_, context_.options.engine, ranks.rank(), ranks.size());
        });
        if (options_.fully_parallel) read_together();
        run_together(ranks, "loading", [&] {
            if (!options_.fully_parallel) read_alone();
            report.bytes_read = reader_->finish(checkpoint_.label);
            // Each rank has opened the path for itself, and a save may have replaced it between two of them.
            require_unchanged(checkpoint_.files, WhichFiles::read);
        });
        run_together(ranks, "ending a load", [&] { hand_over(match_, *local_); });
        return report;
    }

private:
    std::string request(State& state, const std::filesystem::path& path) {
        local_ = std::make_unique<LocalState>(state);
        reader_ = std::make_unique<Reader>(context_.options.engine);
        checkpoint_ = open_either(context_.backend, path);
        if (options_.transform) checkpoint_ = options_.transform(std::move(checkpoint_));
        if (!options_.adapter.empty()) adapter_ = open_either(context_.backend, options_.adapter);
        Packer packer;
        packer.text(checkpoint_.label + (adapter_ ? " with " + adapter_->label : "") +
                    (options_.weights_only ? " for its weights" : "") +
                    (options_.fully_parallel ? " fully parallel" : ""));
        return packer.text(pack_names(*local_)).finish();
    }

    std::string find(const std::vector<std::string>& requests) {
        const std::string_view first_source = Unpacker(requests.front()).text();
        for (std::size_t rank = 0; rank < requests.size(); ++rank) {
            Unpacker unpacker(requests[rank]);
            if (const std::string_view source = unpacker.text(); source != first_source) {
                throw Error(ErrorKind::usage, "rank 0 loads {}, but rank {} loads {}", first_source, rank, source);
            }
            add_names(unpacker.text(), names_of_all_ranks_);
        }
        context_.backend.undecorate(checkpoint_, names_of_all_ranks_);
        if (adapter_) {
            // Each has its own format's decorations, so only their plain names can be compared.
            context_.backend.undecorate(*adapter_, names_of_all_ranks_);
            lay_over(checkpoint_, *adapter_);
        }
        match_ = in_context(checkpoint_.label, [&] { return match(*local_, checkpoint_, options_); });
        return pack_findings(match_);
    }

    void read_alone() {
        std::vector<Read> reads;
        for (std::size_t i = 0; i < local_->tensors.size(); ++i) {
            if (!match_.tensors[i].source) continue;
            for (const Block& block : local_->tensors[i].blocks) {
                reads.push_back({&match_.tensors[i], block.box, block.memory});
            }
        }
        reader_->read(reads);
    }

    void read_together() {
        Communicator& ranks = context_.ranks;
        const auto descriptions =
            gather_results(ranks, "describing a state", [&] { return describe_tensors(*local_); });
        std::unique_ptr<const SharedReading> shared;
        const auto fingerprints = gather_results(ranks, "sharing out a load", [&] {
            shared = std::make_unique<const SharedReading>(descriptions, *local_, checkpoint_, options_);
            return shared->fingerprint();
        });
        for (std::size_t rank = 0; rank < fingerprints.size(); ++rank) {
            if (fingerprints[rank] == fingerprints.front()) continue;
            throw Error(ErrorKind::usage,
                        "{}: rank {} finds other tensors than rank 0. A fully parallel load needs the same files and "
                        "the same `transform` on all ranks.",
                        checkpoint_.label, rank);
        }
        const auto read_bands = [&](std::span<const Band> bands, std::span<const Memory> into) {
            std::vector<Read> reads;
            reads.reserve(bands.size());
            for (std::size_t i = 0; i < bands.size(); ++i) {
                reads.push_back({&shared->tensor_of(bands[i]), bands[i].box, into[i]});
            }
            reader_->read(reads);
        };
        exchange(ranks,
                 {shared->wanted(), *local_, shared->source_boxes(), read_bands, context_.options.engine.memory});
    }

    const Context& context_;
    const LoadOptions& options_;
    std::unique_ptr<LocalState> local_;
    Checkpoint checkpoint_;
    std::optional<Checkpoint> adapter_;
    std::set<std::string> names_of_all_ranks_;
    LoadMatch match_;
    std::unique_ptr<Reader> reader_;
};

}  // namespace

LoadReport load_state(const Context& context, State& state, const std::filesystem::path& path,
                      const LoadOptions& options) {
    return Load(context, options).run(state, path);
}

State load_plain(const Context& context, const std::filesystem::path& path, std::span<const std::string> allow) {
    const Checkpoint checkpoint = open_either(context.backend, path);
    checkpoint.require_sound();
    refuse_harms(checkpoint.notices, allow);
    require_own_checksums(checkpoint, context.options.engine, 0, 1);
    State state;
    std::vector<Read> reads;
    reads.reserve(checkpoint.tensors.size());
    for (const Tensor& tensor : checkpoint.tensors) {
        const Device::Buffer bytes = cpu_device().allocate(tensor.byte_count());
        state[tensor.name] = TensorView{bytes.get(), tensor.dtype, tensor.shape, &cpu_device(), bytes};
        reads.push_back({&tensor, Box::whole(tensor.shape), {bytes.get(), tensor.byte_count()}});
    }
    Reader reader(context.options.engine);
    reader.read(reads);
    reader.finish(checkpoint.label);
    for (const Item& item : checkpoint.items) state[item.name] = in_entry(item.name, item.load);
    require_unchanged(checkpoint.files, WhichFiles::read);
    return state;
}

}  // namespace shardwright::training::detail

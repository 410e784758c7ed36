#include "core/training/detail/loading.h"

#include <algorithm>
#include <atomic>

#include "core/base/text.h"
#include "core/training/collective.h"
#include "core/training/detail/matching.h"

namespace shardwright::training::detail {
namespace {

Checkpoint open_either(const Backend& backend, const std::filesystem::path& path) {
    const TwinPaths paths(path, backend.file_suffix);
    for (const std::filesystem::path& candidate : {path, paths.folder, paths.file}) {
        if (is_present(candidate)) return backend.open(candidate);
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
    std::ranges::copy(adapter.damage, std::back_inserter(base.damage));
    base.label += " with " + adapter.label;
}

/// A block of this rank's, and the tensor that fills it.
struct Read {
    const Tensor* tensor;
    const Block* block;
};

/// Returns how many finite numbers a cast made infinite.
std::int64_t read_blocks(const std::vector<Read>& reads, const EngineOptions& options) {
    std::vector<TensorJob> jobs;
    jobs.reserve(reads.size());
    for (const auto& [tensor, block] : reads) jobs.push_back({.tensor = tensor, .box = block->box});
    Progress progress;
    std::atomic<std::int64_t> overflows = 0;
    Engine(options, progress).run("Loading", jobs, [&](const Tile& tile) {
        const auto& [tensor, block] = reads[tile.job];
        const std::int64_t first = offset_of(tile.box.origin, block->box.origin, c_strides(block->box.shape));
        block->memory.part(first * width_of(tensor->dtype), std::ssize(tile.bytes)).copy_from_host(tile.bytes.data());
        overflows += tile.overflows;
    });
    return overflows;
}

class Load {
public:
    Load(const Context& context, const LoadOptions& options) : context_(context), options_(options) {}

    LoadReport run(State& state, const std::filesystem::path& path) {
        const auto requests = gather_results(context_.ranks, "beginning a load", [&] { return request(state, path); });
        const auto findings = gather_results(context_.ranks, "matching a state", [&] { return find(requests); });
        LoadReport report;
        run_together(context_.ranks, "planning a load", [&] { report = plan(findings); });
        run_together(context_.ranks, "loading", [&] {
            const std::int64_t overflows = read_blocks(reads_, context_.options.engine);
            if (overflows == 0) return;
            throw Error(ErrorKind::usage, "{}: the state's dtypes are too narrow for {}", checkpoint_.label,
                        counted(overflows, "value"));
        });
        if (options_.fully_parallel) {
            run_together(context_.ranks, "exchanging shards", [&] { context_.ranks.exchange(transfers_); });
        }
        run_together(context_.ranks, "ending a load", [&] {
            for (std::size_t i = 0; i < match_.values.size(); ++i) {
                if (match_.values[i]) *local_->values[i].value = match_.values[i];
            }
            local_->hand_back();
        });
        for (const Read& read : reads_) report.bytes_read += read.block->memory.size;
        return report;
    }

private:
    std::string request(State& state, const std::filesystem::path& path) {
        local_ = std::make_unique<LocalState>(state);
        checkpoint_ = open_either(context_.backend, path);
        if (options_.transform) checkpoint_ = options_.transform(std::move(checkpoint_));
        if (!options_.adapter.empty()) adapter_ = open_either(context_.backend, options_.adapter);
        Packer packer;
        packer.text(checkpoint_.label + (adapter_ ? " with " + adapter_->label : "") +
                    (options_.weights_only ? " for its weights" : "") +
                    (options_.fully_parallel ? " fully parallel" : ""));
        for (const LocalTensor& tensor : local_->tensors) packer.text(tensor.name);
        for (const LocalValue& value : local_->values) packer.text(value.name);
        return packer.finish();
    }

    std::string find(const std::vector<std::string>& requests) {
        const std::string_view first_source = Unpacker(requests.front()).text();
        for (std::size_t rank = 0; rank < requests.size(); ++rank) {
            Unpacker unpacker(requests[rank]);
            if (const std::string_view source = unpacker.text(); source != first_source) {
                throw Error(ErrorKind::usage, "rank 0 loads {}, but rank {} loads {}", first_source, rank, source);
            }
            while (unpacker.has_more()) names_of_all_ranks_.emplace(unpacker.text());
        }
        context_.backend.undecorate(checkpoint_, names_of_all_ranks_);
        if (adapter_) {
            // Each has its own format's decorations, so only their plain names can be compared.
            context_.backend.undecorate(*adapter_, names_of_all_ranks_);
            lay_over(checkpoint_, *adapter_);
        }
        match_ = in_context(checkpoint_.label, [&] { return match(*local_, checkpoint_, options_); });

        Packer packer;
        packer.text(options_.fully_parallel ? describe_tensors(*local_) : "").count(match_.warnings.size());
        for (const std::string& warning : match_.warnings) packer.text(warning);
        for (const std::string& name : match_.lacking) packer.text(name);
        return packer.finish();
    }

    LoadReport plan(const std::vector<std::string>& findings) {
        std::vector<std::string> descriptions;
        descriptions.reserve(findings.size());
        std::set<std::string> warnings;
        std::set<std::string> lacking;
        for (const std::string& finding : findings) {
            Unpacker unpacker(finding);
            descriptions.emplace_back(unpacker.text());
            for (std::size_t left = unpacker.count(); left > 0; --left) warnings.emplace(unpacker.text());
            while (unpacker.has_more()) lacking.emplace(unpacker.text());
        }
        LoadReport report = judge_names(context_, checkpoint_, names_of_all_ranks_, lacking, options_);
        for (const std::string& warning : warnings) context_.options.log(warning);
        options_.fully_parallel ? share_reading(descriptions) : read_alone();
        return report;
    }

    void read_alone() {
        for (std::size_t i = 0; i < local_->tensors.size(); ++i) {
            if (!match_.tensors[i].source) continue;
            for (const Block& block : local_->tensors[i].blocks) reads_.push_back({&match_.tensors[i], &block});
        }
    }

    /// Each box that ranks share is read by one of them, and the transfers bring it to the others.
    void share_reading(const std::vector<std::string>& descriptions) {
        GlobalIndex index = join_descriptions(descriptions);
        balance(index, context_.ranks.size());
        const int rank = context_.ranks.rank();
        for (const GlobalTensor& tensor : index) {
            for (const SharedBox& shared : tensor.boxes) {
                const Holder& reader = shared.worker();
                for (const Holder& holder : shared.holders) {
                    if (holder.rank == rank) take_part(holder, reader);
                    if (holder.rank == rank || reader.rank != rank || !is_found(reader)) continue;
                    transfers_.push_back({Transfer::Direction::send, holder.rank, block_of(reader).memory});
                }
            }
        }
    }

    void take_part(const Holder& own, const Holder& reader) {
        if (!is_found(own)) return;
        if (reader.rank == own.rank) {
            reads_.push_back({&match_.tensors[own.tensor], &block_of(own)});
        } else {
            transfers_.push_back({Transfer::Direction::receive, reader.rank, block_of(own).memory});
        }
    }

    [[nodiscard]] bool is_found(const Holder& own) const { return match_.tensors[own.tensor].source != nullptr; }
    [[nodiscard]] const Block& block_of(const Holder& own) const {
        return local_->tensors[own.tensor].blocks[own.block];
    }

    const Context& context_;
    const LoadOptions& options_;
    std::unique_ptr<LocalState> local_;
    Checkpoint checkpoint_;
    std::optional<Checkpoint> adapter_;
    std::set<std::string> names_of_all_ranks_;
    Match match_;
    std::vector<Read> reads_;
    std::vector<Transfer> transfers_;
};

}  // namespace

LoadReport load_state(const Context& context, State& state, const std::filesystem::path& path,
                      const LoadOptions& options) {
    return Load(context, options).run(state, path);
}

State load_plain(const Context& context, const std::filesystem::path& path) {
    const Checkpoint checkpoint = open_either(context.backend, path);
    checkpoint.require_sound();
    State state;
    std::deque<Block> blocks;
    std::vector<Read> reads;
    reads.reserve(checkpoint.tensors.size());
    for (const Tensor& tensor : checkpoint.tensors) {
        const Device::Buffer bytes = cpu_device().allocate(tensor.byte_count());
        state[tensor.name] = TensorView{bytes.get(), tensor.dtype, tensor.shape, &cpu_device(), bytes};
        blocks.push_back({Box::whole(tensor.shape), {bytes.get(), tensor.byte_count()}, true});
        reads.push_back({&tensor, &blocks.back()});
    }
    read_blocks(reads, context.options.engine);
    for (const Item& item : checkpoint.items) state[item.name] = in_context(fmt::format("'{}'", item.name), item.load);
    return state;
}

}  // namespace shardwright::training::detail

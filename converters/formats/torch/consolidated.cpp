#include "converters/formats/torch/consolidated.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "converters/containers/python_json.h"
#include "converters/formats/model_folder.h"
#include "converters/formats/replicas.h"
#include "converters/formats/torch/torch.h"
#include "core/base/checked.h"
#include "core/checkpoint/soundness.h"
#include "core/checkpoint/tensor_assembly.h"

namespace shardwright::torch {
namespace {

constexpr const char* params_name = "params.json";
constexpr int most_consolidated_ranks = 100;

enum class MetaCut : std::uint8_t { rows, columns, none, unknown };

MetaCut meta_cut_of(const Tensor& tensor, std::int64_t dim) {
    static const RE2 by_rows(R"((output|layers\.\d+\.(attention\.w[qkv]|feed_forward\.w[13]))\.weight)");
    static const RE2 by_columns(R"(layers\.\d+\.(attention\.wo|feed_forward\.w2)\.weight)");
    static const RE2 whole(R"((layers\.\d+\.(attention|ffn)_)?norm\.weight|(.*\.)?rope\.freqs)");
    if (RE2::FullMatch(tensor.name, whole)) return MetaCut::none;
    if (tensor.shape.size() != 2) return MetaCut::unknown;
    // Llama 3 cuts the vocabulary, and those before it the width.
    if (tensor.name == "tok_embeddings.weight") return tensor.shape[1] == dim ? MetaCut::rows : MetaCut::columns;
    if (RE2::FullMatch(tensor.name, by_rows)) return MetaCut::rows;
    return RE2::FullMatch(tensor.name, by_columns) ? MetaCut::columns : MetaCut::unknown;
}

std::int64_t count_in(ValueRef params, std::string_view key) {
    const ValueRef count = params.find(key);
    return count.is(ValueKind::integer) ? std::max<std::int64_t>(count.as_integer(), 0) : 0;
}

/// How many ranks divide the model of which `part` is one's share, or 0 if it is no Llama that we can join.
std::int64_t ranks_sharing(const Checkpoint& part, ValueRef params) {
    const std::int64_t dim = count_in(params, "dim");
    const std::int64_t heads = count_in(params, "n_heads");
    const Tensor* queries = part.find_tensor("layers.0.attention.wq.weight");
    const Tensor* keys = part.find_tensor("layers.0.attention.wk.weight");
    const auto is_unknown = [&](const Tensor& tensor) { return meta_cut_of(tensor, dim) == MetaCut::unknown; };
    if (dim == 0 || heads == 0 || params.find("head_dim") || queries == nullptr || keys == nullptr ||
        !part.items.empty() || std::ranges::any_of(part.tensors, is_unknown) || volume(queries->shape) == 0) {
        return 0;
    }
    const std::int64_t ranks = dim / queries->shape[0];
    // Ranks that outnumber the key heads hold copies of them.
    const std::int64_t key_heads = count_in(params, "n_kv_heads") > 0 ? count_in(params, "n_kv_heads") : heads;
    const bool fits = ranks <= most_consolidated_ranks && ranks * queries->shape[0] == dim &&
                      checked_multiply(ranks, keys->shape[0]) == checked_multiply(key_heads, dim / heads);
    return fits ? ranks : 0;
}

void require_same_model(const Checkpoint& part, const Checkpoint& first) {
    part.require_sound();
    const auto outline = [](const Tensor& tensor) { return std::tie(tensor.name, tensor.dtype, tensor.shape); };
    if (std::ranges::equal(part.tensors, first.tensors, {}, outline, outline)) return;
    throw Error(ErrorKind::damaged, "its tensors are not those of the other ranks. Are two models mixed?");
}

void add_joined(Checkpoint& checkpoint, const std::map<int, Checkpoint>& parts, int ranks, std::int64_t dim) {
    std::vector<std::string> differing;
    for (std::size_t i = 0; !parts.empty() && i < parts.begin()->second.tensors.size(); ++i) {
        const Tensor& first = parts.begin()->second.tensors[i];
        const MetaCut cut = meta_cut_of(first, dim);
        const std::size_t axis = cut == MetaCut::rows ? 0 : 1;
        const Box piece = Box::whole(first.shape);
        Dims shape = first.shape;
        if (cut != MetaCut::none) shape[axis] = checked_multiply(shape[axis], ranks);
        TensorAssembly assembly(first.dtype, shape);
        bool differs = false;
        for (const auto& [rank, part] : parts) {
            const Tensor& own = part.tensors[i];
            Dims origin = piece.origin;
            if (cut != MetaCut::none) origin[axis] = rank * first.shape[axis];
            if (cut != MetaCut::none || &own == &first) {
                assembly.place(own, piece, origin, rank);
            } else {
                assembly.place_replica(own, piece, origin, rank);
                differs = differs || copies_differ(first, own);
            }
        }
        if (differs) differing.push_back(first.name);
        checkpoint.tensors.push_back(std::move(assembly).finish({first.name, {}, i}));
    }
    report_differing_copies(checkpoint, differing);
}

}  // namespace

std::optional<Checkpoint> open_consolidated(const Location& location) {
    static const RE2 rank_file(R"(consolidated\.\d\d\.pth)");
    const Store& folder = *location.folder;
    const auto is_rank_file = [](const std::string& name) { return RE2::FullMatch(name, rank_file); };
    const bool is_meant = location.file.empty() ? !folder.has_file("pytorch_model.bin") &&
                                                      !folder.has_file("pytorch_model.bin.index.json")
                                                : is_rank_file(location.file);
    const std::vector<std::string> names = files_where(folder, is_rank_file);
    if (!is_meant || names.empty() || !folder.has_file(params_name)) return std::nullopt;

    const SharedSource first_file = folder.open(names.front());
    reject_empty_or_lfs_pointer(*first_file);
    const Checkpoint first = open_one_file(first_file);
    const Value params = read_python_json(*folder.open(params_name));
    const auto ranks = static_cast<int>(ranks_sharing(first, params));
    const auto name_of_rank = [](int rank) { return fmt::format("consolidated.{:02}.pth", rank); };
    if (ranks < 2 || names.back() > name_of_rank(ranks - 1)) return std::nullopt;

    Checkpoint checkpoint;
    checkpoint.label = folder.label("");
    checkpoint.mesh = {{"tp", ranks, 1}};
    checkpoint.is_format_default_target = false;
    std::map<int, Checkpoint> parts;
    for (int rank = 0; rank < ranks; ++rank) {
        open_part(checkpoint, folder, name_of_rank(rank), {}, [&](const SharedSource& file) {
            Checkpoint part = open_one_file(file);
            require_same_model(part, first);
            parts.emplace(rank, std::move(part));
        });
    }
    add_joined(checkpoint, parts, ranks, count_in(params, "dim"));
    check_index(checkpoint);
    adopt_folder(checkpoint, folder);
    return checkpoint;
}

}  // namespace shardwright::torch

#include "converters/transforms/quantize/pairs.h"

#include <nlohmann/json.hpp>
#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "converters/model/model_config.h"
#include "core/base/checked.h"
#include "core/base/error.h"
#include "core/base/text.h"
#include "core/checkpoint/role.h"

namespace shardwright {
namespace {

/// A tensor's name as its module, with the dot, and what the module calls it. Some quantisers put their parts below the
/// weight, as in "weight.absmax", and NNX ends every name with "value".
std::pair<std::string_view, std::string_view> module_and_key(std::string_view name) {
    if (name.ends_with(".value")) name.remove_suffix(6);
    const std::size_t dot =
        name.starts_with("weight.") ? std::string_view::npos : std::min(name.rfind(".weight."), name.rfind('.'));
    return {name.substr(0, dot + 1), name.substr(dot + 1)};
}

bool names_scales(std::string_view key) {
    static const RE2 pattern("(?i)scale|absmax|codebook|^(scb|suh|svh)$");
    return RE2::PartialMatch(key, pattern);
}

bool names_a_companion(std::string_view key) {
    static const RE2 pattern("zero|g_idx|shift|shape|format|quant_map|quant_state|perm|^biases$");
    return RE2::PartialMatch(key, pattern);
}

bool concerns_activations(std::string_view key) {
    static const RE2 pattern("input|output|activation|^(act|k|v|kv)_");
    return RE2::PartialMatch(key, pattern);
}

bool is_narrow(const Tensor& tensor) {
    return is_float8(tensor.dtype) || kind_of(tensor.dtype) == NumberKind::packed;
}

bool may_hold_codes(const Tensor& tensor) {
    const NumberKind kind = kind_of(tensor.dtype);
    const bool is_integer = kind == NumberKind::signed_integer || kind == NumberKind::unsigned_integer;
    if (!is_narrow(tensor) && (!is_integer || width_of(tensor.dtype) > 4 || tensor.shape.size() < 2)) return false;
    const std::string_view key = module_and_key(tensor.name).second;
    return role_of(tensor) == Role::model && !names_scales(key) && !names_a_companion(key);
}

/// Masks and tables of positions are integers too, so without scales those count only under a weight's name.
bool holds_codes(const Tensor& tensor) {
    static const RE2 weight_like("(?i)weight|kernel|_blocks$|^(w_q|codes|trellis|qvalue|bitmask)$");
    return may_hold_codes(tensor) &&
           (is_narrow(tensor) || RE2::PartialMatch(module_and_key(tensor.name).second, weight_like));
}

/// What the names of the other parts start with.
std::string_view stem_of(std::string_view key) {
    for (const std::string_view ending : {"_packed", "_blocks", "_qdata"}) {
        if (key.ends_with(ending)) return key.substr(0, key.size() - ending.size());
    }
    return key;
}

/// The weight is the codes times the scales of these names.
bool are_usual_scales(const std::string& codes, const std::string& scales) {
    return scales == codes + "_scale_inv" || scales == codes + "_scale" || scales == codes + ".absmax" ||
           (codes.ends_with("weight") && scales == codes.substr(0, codes.size() - 6) + "scale");
}

bool is_scales(const Tensor* tensor) {
    return names_scales(module_and_key(tensor->name).second);
}

void mark_group(Tensor& codes, std::vector<Tensor*> parts) {
    auto scales =
        std::ranges::find_if(parts, [&](const Tensor* part) { return are_usual_scales(codes.name, part->name); });
    if (scales == parts.end()) scales = std::ranges::find_if(parts, is_scales);
    if (scales == parts.end()) return;
    std::iter_swap(parts.begin(), scales);
    parts.insert(parts.begin(), &codes);
    const auto names = std::make_shared<std::vector<std::string>>();
    for (Tensor* part : parts) {
        part->quantized_with = part == &codes ? parts[1]->name : codes.name;
        part->quantized_part = {names, names->size()};
        names->push_back(part->name);
    }
}

struct QuantizedModule {
    std::map<std::string_view, Tensor*> codes;  ///< By stem.
    std::vector<Tensor*> parts;

    /// A part goes with the codes whose name it starts with. If that gives the only codes no scales, all go with them.
    void mark_groups() const {
        std::map<Tensor*, std::vector<Tensor*>> groups;
        for (Tensor* part : parts) {
            std::string_view start = module_and_key(part->name).second;
            while (!start.empty() && !codes.contains(start)) {
                const std::size_t end = start.find_last_of("._");
                start = start.substr(0, end == std::string_view::npos ? 0 : end);
            }
            if (codes.contains(start)) groups[codes.at(start)].push_back(part);
        }
        Tensor* first = codes.begin()->second;
        if (codes.size() == 1 && std::ranges::none_of(groups[first], is_scales)) groups[first] = parts;
        for (const auto& [weight, group] : groups) mark_group(*weight, group);
    }
};

/// Integers under any name are codes if scales are named after them. So they are beside scales that are named after
/// nothing, unless the module has other codes or they are a mask or a table.
void add_codes_with_scales(Checkpoint& checkpoint, std::unordered_map<std::string_view, QuantizedModule>& modules) {
    static const RE2 scales("(.*?)[._]?scales?(_inv)?");
    static const RE2 table("bias|mask|ind(ex|ices)|ids|pos");
    std::vector<Tensor*> candidates;
    for (Tensor& tensor : checkpoint.tensors) {
        if (may_hold_codes(tensor) && !holds_codes(tensor)) candidates.push_back(&tensor);
    }
    if (candidates.empty()) return;
    std::set<std::pair<std::string_view, std::string>> scaled_stems;
    for (const Tensor& tensor : checkpoint.tensors) {
        const auto [owner, key] = module_and_key(tensor.name);
        if (std::string stem; RE2::FullMatch(key, scales, &stem)) scaled_stems.emplace(owner, stem);
    }
    for (Tensor* tensor : candidates) {
        const auto [owner, key] = module_and_key(tensor->name);
        if (scaled_stems.contains({owner, std::string(stem_of(key))}) ||
            (scaled_stems.contains({owner, ""}) && !modules.contains(owner) && !RE2::PartialMatch(key, table))) {
            modules[owner].codes.emplace(stem_of(key), tensor);
        }
    }
}

[[noreturn]] void refuse_parted(const Checkpoint& checkpoint, const std::string& kept, const std::string& lost) {
    throw Error(ErrorKind::usage,
                refusal("quantized-parted",
                        "{}: '{}' is kept without '{}', but the parts of a quantised weight mean nothing apart. Select "
                        "all of them, or none.",
                        checkpoint.label, kept, lost));
}

/// Where the different quantisers record it.
Json recorded_block(const Json& quantization) {
    if (const Json& block = member_of(quantization, "weight_block_size"); block.is_array()) return block;
    for (const Json& group : member_of(quantization, "config_groups")) {
        if (const Json& block = member_of(member_of(group, "weights"), "block_structure"); block.is_array()) {
            return block;
        }
    }
    return {};
}

/// 0 if it cannot be told.
std::int64_t block_extent(std::int64_t length, std::int64_t count, std::int64_t recorded) {
    constexpr std::int64_t usual = 128;
    if (recorded > 0 && divide_up(length, recorded) == count) return recorded;
    if (count == 1) return std::max<std::int64_t>(length, 1);
    if (count == length) return 1;
    return recorded == 0 && length % usual == 0 && length / usual == count ? usual : 0;
}

}  // namespace

bool is_float8(DType dtype) {
    return kind_of(dtype) == NumberKind::floating && width_of(dtype) == 1;
}

bool QuantizedWeight::is_scaled_float8() const {
    return is_float8(weight->dtype) && kind_of(scales->dtype) == NumberKind::floating && companions.empty() &&
           !is_bitsandbytes() && are_usual_scales(scales->quantized_with, weight->quantized_with);
}

void pair_quantized_tensors(Checkpoint& checkpoint) {
    // bitsandbytes may pack its codes into any dtype.
    std::set<std::string_view> four_bits;
    for (const Tensor& tensor : checkpoint.tensors) {
        const std::string_view name = tensor.name;
        if (name.ends_with(".absmax")) four_bits.insert(name.substr(0, name.rfind('.')));
    }
    std::unordered_map<std::string_view, QuantizedModule> modules;
    for (Tensor& tensor : checkpoint.tensors) {
        if (!four_bits.contains(tensor.name) && !holds_codes(tensor)) continue;
        const auto [owner, key] = module_and_key(tensor.name);
        modules[owner].codes.emplace(stem_of(key), &tensor);
    }
    add_codes_with_scales(checkpoint, modules);
    if (modules.empty()) return;
    for (Tensor& tensor : checkpoint.tensors) {
        const auto [owner, key] = module_and_key(tensor.name);
        const auto found = modules.find(owner);
        if (found == modules.end() || concerns_activations(key)) continue;
        if (names_scales(key) || names_a_companion(key)) found->second.parts.push_back(&tensor);
    }
    for (const auto& [owner, quantized] : modules) quantized.mark_groups();
}

std::vector<QuantizedWeight> quantized_weights(const Checkpoint& checkpoint) {
    std::vector<std::vector<const Tensor*>> groups;
    std::unordered_map<const void*, std::size_t> places;
    for (const Tensor& tensor : checkpoint.tensors) {
        const auto& [names, index] = tensor.quantized_part;
        if (!names) continue;
        const auto [place, is_new] = places.try_emplace(names.get(), groups.size());
        if (is_new) groups.emplace_back(names->size());
        groups[place->second][index] = &tensor;
    }
    std::vector<QuantizedWeight> pairs;
    for (const std::vector<const Tensor*>& parts : groups) {
        if (const auto lost = std::ranges::find(parts, nullptr); lost != parts.end()) {
            const Tensor& kept = **std::ranges::find_if(parts, [](const Tensor* part) { return part != nullptr; });
            refuse_parted(checkpoint, kept.name, (*kept.quantized_part.names)[lost - parts.begin()]);
        }
        pairs.push_back({parts[0], parts[1], {parts.begin() + 2, parts.end()}});
    }
    return pairs;
}

std::vector<const Tensor*> unscaled_weights(const Checkpoint& checkpoint) {
    std::vector<const Tensor*> found;
    for (const Tensor& tensor : checkpoint.tensors) {
        if (tensor.quantized_with.empty() && holds_codes(tensor)) found.push_back(&tensor);
    }
    return found;
}

Dims block_of(const QuantizedWeight& pair, const Json& quantization) {
    const Dims& shape = pair.weight->shape;
    Dims counts = pair.scales->shape;
    const bool has_too_many_axes = counts.size() > shape.size() && volume(counts) != 1;
    counts.resize(shape.size(), 1);  // One scale in all, or one for each row.

    const Json recorded = recorded_block(quantization);
    if (!std::all_of(recorded.begin(), recorded.end(), [](const Json& extent) { return extent.is_number_integer(); })) {
        throw Error(ErrorKind::damaged, "the block size in config.json cannot be {}", dump_json(recorded));
    }
    Dims block(shape.size(), 0);
    for (std::size_t axis = 0; axis < shape.size() && !has_too_many_axes; ++axis) {
        const std::size_t from_end = shape.size() - axis;
        const bool is_recorded = from_end <= recorded.size();
        block[axis] = block_extent(shape[axis], counts[axis],
                                   is_recorded ? recorded[recorded.size() - from_end].get<std::int64_t>() : 0);
    }
    if (!block.empty() && std::ranges::count(block, 0) == 0) return block;
    throw Error(
        ErrorKind::unsupported, "cannot tell which of the {} scales in '{}' belong to which part of '{}' ({}): {}",
        format_shape(pair.scales->shape), pair.scales->name, pair.weight->name, format_shape(shape),
        recorded.is_array() ? fmt::format("config.json has blocks of {}, which do not fit.", dump_json(recorded))
                            : "open its folder, with a config.json that has quantization_config.weight_block_size.");
}

}  // namespace shardwright

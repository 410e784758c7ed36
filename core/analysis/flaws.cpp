#include "core/analysis/flaws.h"

#include <algorithm>
#include <map>
#include <set>

#include "core/analysis/scan.h"
#include "core/base/units.h"
#include "core/checkpoint/name_patterns.h"
#include "core/tensor/index_at.h"
#include "core/tensor/precision.h"

namespace shardwright {
namespace {

/// Fewer elements say nothing by being zero or small: in a whole tensor, and in a part of one.
constexpr std::int64_t least_blank_tensor = 4;
constexpr std::int64_t least_blank_part = 16;
/// A stretch that reaches this far into a row does not just meet numbers that are small by chance.
constexpr std::int64_t least_torn_elements = 4;
/// Storage loses no less than this.
constexpr std::int64_t page_bytes = 4 * kibibyte;
/// Megatron pads a vocabulary to a multiple of 128, or seldom of 16, for each of up to 8 tensor-parallel ranks.
constexpr std::int64_t padding_multiple = 16;
constexpr std::int64_t least_padded_rows = 128;
constexpr std::int64_t most_padding_rows = 1024;

/// Sound weights come near the subnormals of float16 and float8, but never near those of the wider types.
bool has_narrow_range(DType dtype) {
    return precision_of(dtype).least_normal > precision_of(DType::float32).least_normal;
}

bool ends_its_file(const Shard& shard, const Stretch& stretch) {
    return stretch.end == volume(shard.box.shape) && shard.length > 0 &&
           shard.offset + shard.length == shard.file->size();
}

/// Pruning and padding zero whole rows, or the same columns of many. A lost piece of a file knows nothing of rows.
bool is_torn(const Stretches& found, std::int64_t row, std::int64_t least_length) {
    const Stretch& zeros = found.of_zeros();
    const bool is_pattern = found.count_of_zeros() >= 4 && zeros.length() < 2 * row;
    const std::int64_t into_rows = std::max((row - zeros.begin % row) % row, zeros.end % row);
    return !is_pattern && zeros.length() >= least_length && into_rows >= least_torn_elements;
}

Flaw flaw_in(const Shard& shard, const Stretch& stretch, Code code, CheckStatus status, std::string_view noun) {
    std::string text = stretch.length() == volume(shard.box.shape)
                           ? fmt::format("holds nothing but {}s", noun)
                           : fmt::format("holds a stretch of {}", counted(stretch.length(), noun));
    return {code, status, std::move(text), shard, index_at(shard.box, stretch.begin)};
}

/// The start of `name` up to its first number, which is that of its layer. Empty if it has none.
std::string layer_of(const std::string& name) {
    const std::size_t number = pattern_of(name).find('#');
    return number == std::string::npos ? "" : name.substr(0, name.find('.', number));
}

bool may_be_fresh(const std::vector<Flaw>& flaws) {
    return !flaws.empty() && flaws.front().may_be_fresh;
}

/// An embedding and its output layer are padded alike, while a file loses its end in only one of them.
void excuse_padding(std::span<const Tensor> tensors, std::span<std::vector<Flaw>> flaws) {
    const auto is_padded = [](const std::vector<Flaw>& own) { return std::ranges::any_of(own, &Flaw::may_be_padding); };
    if (std::ranges::none_of(flaws, is_padded)) return;
    std::set<Dims> unpadded;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        const std::string& name = tensors[i].name;
        const bool is_of_positions = name.find("pos") != std::string::npos || name.find("wpe") != std::string::npos;
        if (!is_padded(flaws[i]) && !is_of_positions && expectation_of(tensors[i], {}).is_table) {
            unpadded.insert(tensors[i].shape);
        }
    }
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        std::erase_if(flaws[i], [&](const Flaw& flaw) {
            return flaw.may_be_padding && (flaw.status == CheckStatus::pass || !unpadded.contains(tensors[i].shape));
        });
    }
}

/// Which tensors are zeros that may be fresh, among their peers.
class FreshZeros {
public:
    void add(const Tensor& tensor, bool is_zeros) {
        const std::string pattern = pattern_of(tensor.name);
        const bool is_norm = expectation_of(tensor, {}).is_norm;
        ++(is_zeros ? peers_[pattern].zeros : peers_[pattern].others);
        if (is_norm) ++(is_zeros ? norms_.zeros : norms_.others);
        if (is_zeros && !is_norm) patterns_by_layer_[layer_of(tensor.name)].insert(pattern);
    }

    [[nodiscard]] bool explains(const Tensor& tensor) const {
        const bool are_peers_zeros = peers_.at(pattern_of(tensor.name)).others == 0;
        // The final norm has no peers of its name.
        if (expectation_of(tensor, {}).is_norm) return are_peers_zeros && (norms_.zeros > 1 || norms_.others == 0);
        return are_peers_zeros || patterns_by_layer_.at(layer_of(tensor.name)).size() > 1;
    }

private:
    struct Counts {
        std::size_t zeros = 0;
        std::size_t others = 0;
    };

    std::map<std::string, Counts> peers_;  ///< By the pattern of their names.
    Counts norms_;
    std::map<std::string, std::set<std::string>> patterns_by_layer_;
};

}  // namespace

BlankFinder::BlankFinder(const Tensor& tensor, const Expectation& expected)
    : tensor_(tensor), expected_(expected), shards_(tensor.source->shards()) {
    // Of what may be zeros, only subnormals of a wide type say anything.
    const bool is_wide = kind_of(tensor.dtype) == NumberKind::floating && !has_narrow_range(tensor.dtype);
    const bool is_judged = expected.zeros != Zeros::always || (is_wide && expected.is_parameter);
    if (!is_judged || volume(tensor.shape) < least_blank_tensor) return;
    stretches_.reserve(shards_.size());
    for (const Shard& shard : shards_) stretches_.emplace_back(volume(shard.box.shape));
}

void BlankFinder::take(std::size_t shard, const Box& part, const std::byte* data) {
    if (!is_interested()) return;
    const Box& box = shards_[shard].box;
    Stretches found(volume(box.shape));
    found.scan({tensor_.dtype, data}, volume(part.shape), offset_of(part.origin, box.origin, c_strides(box.shape)));
    const std::scoped_lock lock(mutex_);
    stretches_[shard].merge(found);
}

std::vector<Flaw> BlankFinder::finish() {
    if (!is_interested()) return {};
    for (Stretches& found : stretches_) found.finish();
    std::vector<Flaw> flaws;
    if (std::optional<Flaw> whole = flaw_of_whole()) {
        if (whole->status != CheckStatus::pass) flaws.push_back(std::move(*whole));
        return flaws;
    }
    const std::optional<std::int64_t> padding = first_row_of_padding();
    for (std::size_t i = 0; i < shards_.size(); ++i) {
        const Shard& shard = shards_[i];
        if (expected_.padding.covers(i) || is_padding(shard)) continue;
        if (auto flaw = zeros_in(shard, stretches_[i])) {
            flaw->may_be_padding = padding && index_at(shard.box, stretches_[i].of_zeros().begin).front() >= *padding;
            flaws.push_back(std::move(*flaw));
        }
        if (auto flaw = subnormals_in(shard, stretches_[i].of_subnormals())) flaws.push_back(std::move(*flaw));
    }
    if (padding) {
        flaws.push_back({.code = "zero-filled", .status = CheckStatus::pass, .text = "", .may_be_padding = true});
    }
    return flaws;
}

/// Where the rows of zeros begin that end a table, if they may be padding that no setting tells of.
std::optional<std::int64_t> BlankFinder::first_row_of_padding() const {
    if (!expected_.is_table) return std::nullopt;
    const std::int64_t rows = tensor_.shape.front();
    if (rows < least_padded_rows || rows % padding_multiple != 0) return std::nullopt;
    if (expected_.true_rows.value_or(rows) < rows) return std::nullopt;
    std::int64_t first = 0;
    for (std::size_t i = 0; i < shards_.size(); ++i) {
        const Box& box = shards_[i].box;
        const Stretch& zeros = stretches_[i].of_zeros();
        const std::int64_t elements = volume(box.shape);
        if (zeros.length() == elements) continue;
        const std::int64_t row = elements / box.shape.front();
        const std::int64_t filled = zeros.end == elements ? zeros.begin : elements;
        first = std::max(first, box.origin.front() + (filled + row - 1) / row);
    }
    return first < rows && rows - first < most_padding_rows ? std::optional(first) : std::nullopt;
}

/// Nothing unless every element is zero or subnormal.
std::optional<Flaw> BlankFinder::flaw_of_whole() const {
    std::int64_t blanks = 0;
    std::int64_t subnormals = 0;
    for (const Stretches& found : stretches_) {
        blanks += found.of_zeros().length() + found.of_subnormals().length();
        subnormals += found.of_zeros().subnormals + found.of_subnormals().subnormals;
    }
    if (blanks < volume(tensor_.shape)) return std::nullopt;
    const bool may_be_zeros = expected_.zeros == Zeros::always;
    if (subnormals > 0) {
        return Flaw{"subnormal", may_be_zeros ? CheckStatus::warn : CheckStatus::fail, "is all subnormal"};
    }
    Flaw flaw{"zero-filled", may_be_zeros ? CheckStatus::pass : CheckStatus::fail, "is all zeros"};
    flaw.may_be_fresh = expected_.zeros == Zeros::when_fresh;
    return flaw;
}

std::optional<Flaw> BlankFinder::zeros_in(const Shard& shard, const Stretches& found) const {
    const Stretch& zeros = found.of_zeros();
    if (expected_.zeros == Zeros::always || zeros.length() < least_blank_part || found.is_sparse()) return std::nullopt;
    CheckStatus status = CheckStatus::pass;
    if (expected_.is_norm || shard.box.axes() < 2) {
        // A vector may be a flat buffer with biases in it, or have its channels pruned.
        if (ends_its_file(shard, zeros) && expected_.is_norm) status = CheckStatus::fail;
    } else {
        const std::int64_t row = shard.box.shape.back();
        // Half of the first row of a table of sines and cosines is zero.
        const std::int64_t least =
            expected_.is_table ? 2 * row : std::min(2 * row, page_bytes / width_of(tensor_.dtype));
        status = is_torn(found, row, least) ? CheckStatus::fail : status_of_zero_rows(shard, zeros);
    }
    if (status == CheckStatus::pass) return std::nullopt;
    return flaw_in(shard, zeros, "zero-filled", status, "zero");
}

/// Whole rows may be padding, pruned or untrained, so it is their share that counts.
CheckStatus BlankFinder::status_of_zero_rows(const Shard& shard, const Stretch& zeros) const {
    const std::int64_t elements = volume(shard.box.shape);
    if (expected_.is_table) {
        const std::int64_t rows = expected_.true_rows.value_or(tensor_.shape.front());
        const std::int64_t row = elements / shard.box.shape.front();
        const std::int64_t lost = std::min(zeros.end, (rows - shard.box.origin.front()) * row) - zeros.begin;
        const bool is_much = 2 * lost > rows * row || (4 * lost >= rows * row && ends_its_file(shard, zeros));
        return lost > 0 && is_much ? CheckStatus::fail : CheckStatus::pass;
    }
    const bool may_be_fresh_layers = expected_.zeros == Zeros::when_fresh && shard.box.axes() > 2;
    const bool may_be_padding = zeros.end == elements && 4 * zeros.length() <= elements;
    if (may_be_fresh_layers || may_be_padding || 8 * zeros.length() < elements) return CheckStatus::pass;
    return 2 * zeros.length() >= elements || ends_its_file(shard, zeros) ? CheckStatus::fail : CheckStatus::warn;
}

std::optional<Flaw> BlankFinder::subnormals_in(const Shard& shard, const Stretch& found) const {
    const bool is_too_short = has_narrow_range(tensor_.dtype) &&
                              (found.length() < least_blank_part || 8 * found.length() < volume(shard.box.shape));
    if (found.subnormals < least_blank_tensor || is_too_short) return std::nullopt;
    if (expected_.true_rows && index_at(shard.box, found.begin).front() >= *expected_.true_rows) return std::nullopt;
    return flaw_in(shard, found, "subnormal", CheckStatus::warn, "subnormal");
}

void excuse_fresh_weights(std::span<const Tensor> tensors, std::span<std::vector<Flaw>> flaws) {
    excuse_padding(tensors, flaws);
    const auto is_certain = [](const Flaw& flaw) {
        return flaw.code == Code("zero-filled") && flaw.status == CheckStatus::fail && !flaw.may_be_fresh;
    };
    const auto has_certain = [&](const std::vector<Flaw>& own) { return std::ranges::any_of(own, is_certain); };
    if (std::ranges::none_of(flaws, may_be_fresh) || std::ranges::any_of(flaws, has_certain)) return;
    FreshZeros fresh;
    for (std::size_t i = 0; i < tensors.size(); ++i) fresh.add(tensors[i], may_be_fresh(flaws[i]));
    for (std::size_t i = 0; i < tensors.size(); ++i) {
        if (may_be_fresh(flaws[i]) && fresh.explains(tensors[i])) flaws[i].clear();
    }
}

}  // namespace shardwright

#include "tests/scenarios/rank/model.h"

#include "core/base/checked.h"
#include "core/base/text.h"
#include "tests/scenarios/pattern.h"

namespace shardwright::test {
namespace {

constexpr std::int64_t layers = 8;
constexpr std::int64_t hidden = 16;
constexpr std::int64_t mlp_width = 24;
constexpr std::int64_t vocabulary = 131;

void add_layer(Model& model, const Grid& grid, std::int64_t layer) {
    const auto [part, tp] = grid.tp;
    const RankOffset in_stack{0, layer, layers};
    const ShardOptions cut{.replica = grid.dp.index, .prepended_axes = 1};
    const ShardOptions uncut{.replica = grid.dp.index * tp + part, .prepended_axes = 1};
    const std::string attention = "decoder.layers.self_attention.";
    const std::string mlp = "decoder.layers.mlp.";
    model.add(attention + "linear_qkv.layer_norm_weight", {hidden}, {in_stack}, uncut);
    model.add(attention + "linear_qkv.weight", {3 * hidden / tp, hidden}, {in_stack, {1, part, tp}}, cut);
    model.add(attention + "linear_proj.weight", {hidden, hidden / tp}, {in_stack, {2, part, tp}}, cut);
    model.add(mlp + "linear_fc1.layer_norm_weight", {hidden}, {in_stack}, uncut);
    for (const std::int64_t half : {0, 1}) {
        model.add(mlp + "linear_fc1.weight", {mlp_width / tp, hidden},
                  {in_stack, {1, half * tp + part, std::int64_t{2} * tp}}, cut);
    }
    const Dims shape{hidden, mlp_width / tp};
    model.add(mlp + "linear_fc2.weight", shape, {in_stack, {2, part, tp}}, cut);

    // The dp ranks cut each part in the middle of a row.
    const auto boundary = [&](int index) {
        return index == grid.dp.size ? volume(shape) : index * (volume(shape) / grid.dp.size + 1);
    };
    const std::int64_t begin = boundary(grid.dp.index);
    model.add("optimizer.state.exp_avg." + mlp + "linear_fc2.weight", shape, {in_stack, {2, part, tp}},
              {.prepended_axes = 1, .flattened_range = FlattenedRange{shape, begin}},
              boundary(grid.dp.index + 1) - begin);
}

}  // namespace

void require(bool holds, std::string_view what, std::source_location where) {
    if (!holds) throw std::runtime_error(fmt::format("{}:{} does not hold. {}", where.file_name(), where.line(), what));
}

std::string failure_of(const std::function<void()>& work) {
    try {
        work();
    } catch (const Error& error) {
        return error.what();
    }
    return "no error";
}

std::int64_t sum_over(Communicator& ranks, std::int64_t own) {
    std::int64_t sum = 0;
    for (const std::string& text : ranks.all_gather(std::to_string(own))) sum += std::stoll(text);
    return sum;
}

void Model::add(const std::string& name, const Dims& shape, const std::vector<RankOffset>& cuts,
                const ShardOptions& options, std::int64_t count) {
    Box box = Box::whole(shape);
    box.shape.insert(box.shape.begin(), options.prepended_axes, 1);
    box.origin.resize(box.shape.size());
    for (const RankOffset& cut : cuts) box.origin[cut.axis] = cut.index * box.shape[cut.axis];
    const auto& range = options.flattened_range;
    const Device& holder = device != nullptr ? *device : cpu_device();
    const std::vector<float> unset(range ? count : volume(shape), -1);
    const std::int64_t bytes = std::ssize(unset) * width_of(DType::float32);
    const Device::Buffer buffer = holder.allocate_resident(bytes);
    parts_.push_back(
        {name, box, range ? range->begin : 0, options.allow_shape_mismatch, buffer, {buffer.get(), bytes, &holder}});
    parts_.back().memory.copy_from_host(reinterpret_cast<const std::byte*>(unset.data()));
    const TensorView view{buffer.get(), DType::float32, range ? Dims{count} : shape, &holder};
    State* place = &state;
    for (const std::string_view key : is_nested ? split(name, '.') : std::vector<std::string_view>{name}) {
        place = &(*place)[key];
    }
    place->add(ShardedTensor::from_rank_offsets(view, cuts, options));
}

void Model::fill(int seed) {
    for (const Part& part : parts_) {
        std::vector<float> numbers(part.memory.size / sizeof(float));
        for (std::int64_t i = 0; i < std::ssize(numbers); ++i) {
            numbers[i] = pattern_at(part.name, seed, index_in(part.box, part.first + i));
        }
        part.memory.copy_from_host(reinterpret_cast<const std::byte*>(numbers.data()));
    }
}

void Model::check(int seed, const std::string& glob, std::int64_t stored_rows) const {
    for (const Part& part : parts_) {
        std::vector<float> numbers(part.memory.size / sizeof(float));
        part.memory.copy_to_host(reinterpret_cast<std::byte*>(numbers.data()));
        for (std::int64_t i = 0; glob_matches(glob, part.name) && i < std::ssize(numbers); ++i) {
            const Dims index = index_in(part.box, part.first + i);
            const float wanted = part.is_vocabulary && index[0] >= stored_rows ? 0 : pattern_at(part.name, seed, index);
            if (numbers[i] == wanted) continue;
            require(false, fmt::format("{} at {} is {}, not {}", part.name, format_shape(index), numbers[i], wanted));
        }
    }
}

Grid::Grid(std::string_view text, int rank) {
    for (const std::string_view word : split(text, '-')) {
        Axis& axis = word.starts_with("tp") ? tp : word.starts_with("pp") ? pp : dp;
        axis.size = std::stoi(std::string(word.substr(2)));
        axis.index = rank % axis.size;
        rank /= axis.size;
    }
    require(rank == 0, "there are more ranks than places");
}

void build_gpt(Model& model, const Grid& grid, std::int64_t padding, const std::vector<std::string>& modules) {
    const auto [part, tp] = grid.tp;
    const int copy = grid.dp.index * tp + part;
    const std::int64_t rows = round_up(vocabulary, padding) / tp;
    const ShardOptions padded{.replica = grid.dp.index, .allow_shape_mismatch = true};
    if (grid.pp.index == 0) model.add("embedding.word_embeddings.weight", {rows, hidden}, {{0, part, tp}}, padded);
    if (grid.pp.index == grid.pp.size - 1) {
        model.add("decoder.final_layernorm.weight", {hidden}, {}, {.replica = copy});
        model.add("output_layer.weight", {rows, hidden}, {{0, part, tp}}, padded);
        model.add("output_layer.bias", {rows}, {{0, part, tp}}, padded);
    }
    for (std::int64_t layer = 0; layer < layers; ++layer) {
        if (layer * grid.pp.size / layers != grid.pp.index) continue;
        add_layer(model, grid, layer);
        for (const std::string& module : modules) {
            model.state["decoder.layers." + module + "._extra_state"].add(ShardedObject{{}, {layers}, {layer}, copy});
        }
    }
}

void build_mlp(Model& model, int rank, int fsdp, int tp, const std::string& prefix) {
    const auto by_fsdp = [&](std::size_t axis) { return RankOffset{axis, rank / tp, fsdp}; };
    const auto by_tp = [&](std::size_t axis) { return RankOffset{axis, rank % tp, tp}; };
    model.is_nested = true;
    model.add(prefix + "w1.kernel", {32 / fsdp, 40 / tp}, {by_fsdp(0), by_tp(1)});
    model.add(prefix + "w2.kernel", {40 / tp, 32 / fsdp}, {by_tp(0), by_fsdp(1)});
    model.add(prefix + "w1.bias", {40}, {}, {.replica = rank});
    model.add(prefix + "w2.bias", {32}, {}, {.replica = rank});
}

}  // namespace shardwright::test

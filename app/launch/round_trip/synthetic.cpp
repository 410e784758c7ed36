#include "app/launch/round_trip/synthetic.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/base/checked.h"
#include "core/checkpoint/value_builder.h"

namespace shardwright::launch {
namespace {

/// A weight and its two moments.
constexpr double bytes_per_parameter = 2 + 4 + 4;
/// The vocabulary has 128 tokens more than a multiple of this, so that each `tp` up to 8 pads it to another size.
constexpr std::int64_t vocabulary_step = 1024;

using Parameters = std::vector<std::pair<std::string, Dims>>;

struct Gpt {
    std::int64_t hidden;
    std::int64_t layers;
    std::int64_t vocabulary;
    std::int64_t experts;

    [[nodiscard]] Parameters of_layer() const {
        Parameters parameters{
            {"self_attention.linear_qkv.layer_norm_weight", {hidden}},
            {"self_attention.linear_qkv.weight", {3 * hidden, hidden}},
            {"self_attention.linear_qkv.bias", {3 * hidden}},
            {"self_attention.linear_proj.weight", {hidden, hidden}},
            {"pre_mlp_layernorm.weight", {hidden}},
        };
        if (experts == 1) {
            parameters.push_back({"mlp.linear_fc1.weight", {6 * hidden, hidden}});
            parameters.push_back({"mlp.linear_fc2.weight", {hidden, 3 * hidden}});
        } else {
            parameters.push_back({"mlp.router.weight", {experts, hidden}});
            parameters.push_back({"mlp.experts.experts.linear_fc1.weight", {experts, 2 * hidden, hidden}});
            parameters.push_back({"mlp.experts.experts.linear_fc2.weight", {experts, hidden, hidden}});
        }
        return parameters;
    }

    [[nodiscard]] Parameters outside_layers() const {
        return {{"embedding.word_embeddings.weight", {vocabulary, hidden}},
                {"decoder.final_layernorm.weight", {hidden}},
                {"output_layer.weight", {vocabulary, hidden}},
                {"output_layer.bias", {vocabulary}}};
    }

    [[nodiscard]] double bytes() const {
        const auto count = [](const Parameters& parameters) {
            double sum = 0;
            for (const auto& [name, shape] : parameters) sum += static_cast<double>(volume(shape));
            return sum;
        };
        return bytes_per_parameter * (count(outside_layers()) + static_cast<double>(layers) * count(of_layer()));
    }
};

/// The widest model that is no larger than `bytes`, or else the smallest. The vocabulary makes up the rest.
Gpt gpt_for(double bytes, std::span<const Mesh> meshes) {
    std::int64_t width_step = 8;
    std::int64_t layer_step = 1;
    std::int64_t given_layers = 0;
    std::int64_t experts = 1;
    for (const Mesh& mesh : meshes) {
        width_step = std::lcm(width_step, std::lcm<std::int64_t>(mesh.size_of("tp"), mesh.size_of("etp")));
        layer_step = std::lcm(layer_step, std::int64_t{mesh.size_of("pp")} * mesh.size_of("vpp"));
        given_layers =
            std::max<std::int64_t>(given_layers, std::reduce(mesh.uneven_layers().begin(), mesh.uneven_layers().end()));
        experts = std::lcm(experts, mesh.size_of("ep"));
    }
    const auto of_width = [&](std::int64_t hidden) {
        const std::int64_t layers = round_up(std::max<std::int64_t>(hidden / 128, 2), layer_step);
        return Gpt{hidden, given_layers > 0 ? given_layers : layers,
                   128 + vocabulary_step * std::min<std::int64_t>(hidden / 80, 49), experts};
    };
    Gpt gpt = of_width(width_step);
    while (of_width(gpt.hidden + width_step).bytes() <= bytes) gpt = of_width(gpt.hidden + width_step);
    const double step_bytes = bytes_per_parameter * static_cast<double>(vocabulary_step * (2 * gpt.hidden + 1));
    gpt.vocabulary += vocabulary_step * std::llround(std::max(0.0, bytes - gpt.bytes()) / step_bytes);
    return gpt;
}

void add_values(Checkpoint& model) {
    ValueBuilder builder;
    const ValueBuilder::Id all = builder.dict({{"iteration", builder.integer(1000)},
                                               {"learning_rate", builder.real(3e-4)},
                                               {"schedule", builder.text("cosine")},
                                               {"is_warm", ValueBuilder::boolean(true)}});
    const Value values = std::move(builder).finish(all);
    for (std::size_t i = 0; i < values.size(); ++i) {
        model.items.push_back(make_item({std::string(values.key(i).as_string()), {}}, values[i]));
    }
}

/// The finaliser of SplitMix64.
constexpr std::uint64_t mixed(std::uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/// `Bits` are the leading bits of a float32, whose magnitude is between 2^-15 and 2.
template <typename Bits>
void synthesize_run(std::uint64_t first, std::int64_t count, std::byte* into) {
    for (std::int64_t i = 0; i < count; ++i) {
        const std::uint32_t number = (static_cast<std::uint32_t>(mixed(first + i)) & 0x87ffffffU) | 0x38000000U;
        const auto bits = static_cast<Bits>(number >> (32 - 8 * sizeof(Bits)));
        std::memcpy(into + i * sizeof(Bits), &bits, sizeof(Bits));
    }
}

}  // namespace

Checkpoint synthetic_model(std::int64_t bytes, std::span<const Mesh> meshes) {
    const Gpt gpt = gpt_for(static_cast<double>(bytes), meshes);
    Parameters parameters = gpt.outside_layers();
    for (std::int64_t layer = 0; layer < gpt.layers; ++layer) {
        for (const auto& [name, shape] : gpt.of_layer()) {
            parameters.emplace_back(fmt::format("decoder.layers.{}.{}", layer, name), shape);
        }
    }
    Checkpoint model;
    model.label = "the synthetic state";
    for (const std::string prefix : {"", "optimizer.state.exp_avg.", "optimizer.state.exp_avg_sq."}) {
        const DType dtype = prefix.empty() ? DType::bfloat16 : DType::float32;
        for (const auto& [name, shape] : parameters) {
            model.tensors.push_back({{prefix + name, {}}, dtype, shape, {}, {}});
        }
    }
    add_values(model);
    return model;
}

void synthesize(const Tensor& tensor, const Box& box, std::uint64_t seed, std::byte* into) {
    std::uint64_t key = mixed(seed);
    for (const unsigned char letter : tensor.name) key = mixed(key + letter);
    const auto fill = tensor.dtype == DType::bfloat16 ? synthesize_run<std::uint16_t> : synthesize_run<std::uint32_t>;
    const std::int64_t length = box.shape.back();
    const Dims strides = c_strides(tensor.shape);
    for (std::int64_t row = 0, rows = volume(box.shape) / std::max<std::int64_t>(length, 1); row < rows; ++row) {
        std::int64_t first = box.origin.back();
        std::int64_t rest = row;
        for (std::size_t axis = box.axes() - 1; axis-- > 0; rest /= box.shape[axis]) {
            first += (box.origin[axis] + rest % box.shape[axis]) * strides[axis];
        }
        fill(key + first, length, into + row * length * width_of(tensor.dtype));
    }
}

}  // namespace shardwright::launch

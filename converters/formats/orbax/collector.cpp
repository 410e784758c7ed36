#include "converters/formats/orbax/collector.h"

#include <algorithm>
#include <array>

#include "converters/containers/big_integer.h"
#include "core/base/sentence.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/engine/tile_reader.h"
#include "core/tensor/element.h"

namespace shardwright::orbax {
namespace {

using Id = ValueGraph::Id;

constexpr std::int64_t max_value_bytes = 256 * mebibyte;

struct NumberAdder {
    ValueGraph& graph;

    Id operator()(bool truth) const { return truth ? ValueGraph::true_id : ValueGraph::false_id; }
    Id operator()(std::int64_t number) const { return graph.add_integer(number); }
    Id operator()(std::uint64_t number) const { return add_unsigned_integer(graph, number); }
    Id operator()(double number) const { return graph.add_real(number); }

    /// As a pickle has it.
    Id operator()(std::complex<double> number) const {
        const std::array name{graph.add_string(ValueKind::text, "builtins"),
                              graph.add_string(ValueKind::text, "complex")};
        const std::array parts{graph.add_real(number.real()), graph.add_real(number.imag())};
        return graph.add_object(graph.add_parent(ValueKind::symbol, name), graph.add_parent(ValueKind::tuple, parts),
                                false);
    }
};

Value value_of(const Element& number) {
    const auto graph = std::make_shared<ValueGraph>();
    return Value(graph->at(std::visit(NumberAdder{*graph}, number)));
}

}  // namespace

KeyPath path_below(KeyPath root, const KeyPath& keys) {
    root.insert(root.end(), keys.begin(), keys.end());
    return root;
}

Entry Collector::next_entry(const KeyPath& path) const {
    return {name_of(path), path, checkpoint_.tensors.size() + checkpoint_.items.size()};
}

void Collector::add_tensor(const KeyPath& path, Tensor tensor, const Sharding* sharding) {
    static_cast<Entry&>(tensor) = next_entry(path);
    if (sharding != nullptr && !sharding->mesh.empty()) {
        const std::string mesh = layout_text(sharding->mesh);
        tensor.sharding = sharding->text;
        ++meshes_.try_emplace(mesh, MeshUse{sharding->mesh}).first->second.tensors;
    }
    checkpoint_.tensors.push_back(std::move(tensor));
}

void Collector::add_scalar(const KeyPath& path, Tensor tensor) {
    if (!tensor.shape.empty()) {
        add_tensor(path, std::move(tensor));
        return;
    }
    tensor.name = name_of(path);
    for (const Shard& shard : tensor.source->shards()) {
        demands_.add(shard.file, shard.offset, shard.length, tensor.name);
    }
    const auto load = [tensor] { return value_of(element_at(tensor.dtype, TileReader().read(tensor, {}).data())); };
    checkpoint_.items.push_back({next_entry(path), load, {}});
}

void Collector::add_complex(const KeyPath& path, double real, double imaginary) {
    add_value(path, value_of(std::complex(real, imaginary)));
}

void Collector::add_bytes(const KeyPath& path, const ByteRange& bytes) {
    const auto load = [source = range_source(bytes, name_of(path), bytes.source->label())] {
        const auto graph = std::make_shared<ValueGraph>();
        return Value(graph->at(graph->add_string(ValueKind::bytes, source->read_all(max_value_bytes))));
    };
    checkpoint_.items.push_back({next_entry(path), load, {}});
}

void Collector::add_value(const KeyPath& path, ValueRef value) {
    checkpoint_.items.push_back(make_item(next_entry(path), value));
}

void Collector::add_or_record_damage(const KeyPath& path, const std::function<void()>& add) {
    try {
        add();
    } catch (const Error& error) {
        const Damage damage = Damage::of(error.within(checkpoint_.label));
        failures_.try_emplace(damage.message, damage).first->second.names.push_back(name_of(path));
    }
}

Checkpoint Collector::finish() && {
    for (auto& [cause, damage] : failures_) {
        damage.message = fmt::format("{} cannot be read: {}", quote_some(damage.names), as_sentence(cause));
        checkpoint_.damage.push_back(std::move(damage));
    }
    // Each array records a mesh of its own. Nearly always it is the same one.
    const auto usual = std::ranges::max_element(meshes_, {}, [](const auto& mesh) { return mesh.second.tensors; });
    if (usual != meshes_.end()) checkpoint_.mesh = usual->second.axes;
    demands_.report_to(checkpoint_);
    return std::move(checkpoint_);
}

}  // namespace shardwright::orbax

#include "core/analysis/verify.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/base/error.h"
#include "core/checkpoint/listing.h"
#include "core/engine/device.h"
#include "core/engine/reductions.h"

namespace shardwright {
namespace {

Error difference(const std::string& name, std::string_view what) {
    return {ErrorKind::damaged, "verification failed: '{}' {}", name, what};
}

void verify_tensors(const Engine& engine, const Checkpoint& original, const Checkpoint& copy) {
    std::unordered_map<std::string_view, const Tensor*> copies;
    for (const Tensor& tensor : copy.tensors) copies[tensor.name] = &tensor;
    std::vector<TensorJob> jobs;
    for (const Tensor& tensor : original.tensors) {
        const Tensor* twin = copies[tensor.name];
        if (twin == nullptr) throw difference(tensor.name, "is not in the copy");
        if (twin->dtype != tensor.dtype || twin->shape != tensor.shape) {
            throw difference(tensor.name, "has another dtype or shape in the copy");
        }
        jobs.push_back({.tensor = &tensor, .twin = twin});
    }
    engine.run("Verifying", jobs, [&](const Tile& tile) {
        const auto copied = tile.second_reader.read(*jobs[tile.job].twin, tile.box);
        if (engine.device().reductions().are_identical(copied.data(), tile.bytes.data(), std::ssize(copied))) return;
        throw difference(jobs[tile.job].twin->name, "differs in the copy, within " + format_box(tile.box));
    });
}

bool is_same(ValueRef a, ValueRef b) {
    const auto is_string = [](ValueRef value) {
        return value.is(ValueKind::text) || value.is(ValueKind::bytes) || value.is(ValueKind::byte_array);
    };
    if (is_string(a) && is_string(b)) return a.kind() == b.kind() && a.as_string() == b.as_string();
    if (a.is(ValueKind::object) && b.is(ValueKind::object) && a.plain() == a) return a.type_name() == b.type_name();
    return describe(a, 1000) == describe(b, 1000);
}

/// The values of `copy` by name. What was a value inside an item may be an entry here, as a tensor in a tuple or a
/// module is in a torch.save file, so the objects that entries came from count too.
std::unordered_multimap<std::string, Value> values_in(const Checkpoint& copy) {
    std::unordered_multimap<std::string, Value> values;
    for (const Item& item : copy.items) {
        for (NamedValue& leaf : values_of(item)) values.emplace(std::move(leaf.name), std::move(leaf.value));
    }
    for (const Tensor& tensor : copy.tensors) {
        if (!tensor.origin) continue;
        values.emplace(tensor.name, tensor.origin);
        if (tensor.path.empty() || tensor.path.back().container.has_members()) continue;
        values.emplace(name_of(KeyPath(tensor.path.begin(), tensor.path.end() - 1)), tensor.path.back().container);
    }
    return values;
}

void verify_values(const Checkpoint& original, const Checkpoint& copy, std::span<const Omission> omissions) {
    std::set<std::string_view> omitted;
    for (const Omission& omission : omissions) omitted.insert(omission.names.begin(), omission.names.end());
    const auto copies = values_in(copy);
    for (const Item& item : original.items) {
        if (omitted.contains(item.name)) continue;
        for (const NamedValue& leaf : values_of(item)) {
            if (omitted.contains(leaf.name)) continue;
            const auto [first, last] = copies.equal_range(leaf.name);
            if (std::none_of(first, last, [&](const auto& twin) { return is_same(leaf.value, twin.second); })) {
                throw difference(leaf.name, "is not in the copy, or has another value there");
            }
        }
    }
}

}  // namespace

void verify_copy(const Engine& engine, const Checkpoint& original, const Checkpoint& copy,
                 std::span<const Omission> omissions) {
    copy.require_sound();
    verify_values(original, copy, omissions);
    verify_tensors(engine, original, copy);
}

}  // namespace shardwright

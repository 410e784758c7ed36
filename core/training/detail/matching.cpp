#include "core/training/detail/matching.h"

#include <algorithm>
#include <unordered_map>

#include "core/base/text.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/mosaic.h"
#include "core/checkpoint/role.h"
#include "core/tensor/cast.h"
#include "core/training/detail/stored_values.h"

namespace shardwright::training::detail {
namespace {

Tensor in_dtype(const Tensor& stored, DType dtype, bool may_cast) {
    if (stored.dtype == dtype) return stored;
    const bool can_cast = kind_of(stored.dtype) == NumberKind::floating && is_cast_target(dtype);
    if (!can_cast || !may_cast) {
        throw Error(ErrorKind::usage, "it is stored as {}, but the state has {}.{}", name_of(stored.dtype),
                    name_of(dtype), can_cast ? " Set `cast` to convert it." : "");
    }
    Checkpoint alone;
    alone.tensors = {stored};
    return cast(std::move(alone), dtype).tensors.front();
}

Tensor in_shape(Tensor stored, const LocalTensor& wanted, std::vector<std::string>& warnings) {
    if (stored.shape == wanted.shape) return stored;
    const std::string shapes = fmt::format("stored as {}, but the state's global shape is {}",
                                           format_shape(stored.shape), format_shape(wanted.shape));
    if (!wanted.allows_shape_mismatch || stored.shape.size() != wanted.shape.size()) {
        throw Error(ErrorKind::usage, "it is {}. Only a vocabulary's padding may differ, with `allow_shape_mismatch`.",
                    shapes);
    }
    warnings.push_back(fmt::format("'{}' is {}: it is cut off or continued with zeros.", wanted.name, shapes));
    for (std::size_t axis = 0; axis < wanted.shape.size(); ++axis) {
        if (stored.shape[axis] != wanted.shape[axis]) stored = resized(stored, axis, wanted.shape[axis]);
    }
    return stored;
}

Value stored_value(const StoredValues& values, const LocalValue& wanted) {
    if (wanted.object == nullptr) return values.find(wanted.name);
    const Value cell = values.find(cell_name(wanted.name, wanted.object->global_offset, wanted.object->global_shape));
    return cell.is(ValueKind::list) && cell.size() == 1 ? Value(cell[0]) : cell;
}

/// Damage to what nobody asks for does not matter, so the weights of a step with a broken optimizer can be had.
void refuse_damage(const Checkpoint& checkpoint, const std::set<std::string>& asked) {
    const auto is_asked = [&](const std::string& name) {
        // A value may have been stored member by member.
        for (std::size_t end = name.find_first_of("./"); end != std::string::npos;
             end = name.find_first_of("./", end + 1)) {
            if (asked.contains(name.substr(0, end))) return true;
        }
        return asked.contains(name);
    };
    for (const Damage& damage : checkpoint.damage) {
        if (!damage.names.empty() && std::ranges::none_of(damage.names, is_asked)) continue;
        throw Error(ErrorKind::damaged, "{}", damage.message);
    }
}

std::vector<std::string> sorted(const std::set<std::string>& names) {
    std::vector<std::string> list(names.begin(), names.end());
    std::ranges::stable_sort(list, natural_less);
    return list;
}

bool is_wanted(const std::string& name, const LoadOptions& options) {
    return !options.weights_only || role_of(name) == Role::model;
}

}  // namespace

Match match(const LocalState& local, const Checkpoint& checkpoint, const LoadOptions& options) {
    Match found{std::vector<Tensor>(local.tensors.size()), std::vector<Value>(local.values.size()), {}, {}, {}};
    for (const LocalTensor& tensor : local.tensors) {
        if (is_wanted(tensor.name, options)) found.asked.insert(tensor.name);
    }
    for (const LocalValue& value : local.values) {
        const bool is_plain = value.object == nullptr;
        if (is_plain ? !options.weights_only : is_wanted(value.name, options)) found.asked.insert(value.name);
    }
    refuse_damage(checkpoint, found.asked);

    std::unordered_map<std::string_view, const Tensor*> tensors;
    for (const Tensor& tensor : checkpoint.tensors) tensors[tensor.name] = &tensor;
    for (std::size_t i = 0; i < local.tensors.size(); ++i) {
        const LocalTensor& wanted = local.tensors[i];
        if (!found.asked.contains(wanted.name)) continue;
        if (!tensors.contains(wanted.name)) {
            found.lacking.insert(wanted.name);
            continue;
        }
        found.tensors[i] = in_context(fmt::format("'{}'", wanted.name), [&] {
            const Tensor& stored = *tensors.at(wanted.name);
            if (!stored.quantized_with.empty() && stored.dtype != wanted.dtype) {
                throw Error(ErrorKind::usage,
                            "it is quantised, with '{}'. A cast would ignore the scales: dequantise "
                            "it in `transform`.",
                            stored.quantized_with);
            }
            return in_shape(in_dtype(stored, wanted.dtype, options.cast), wanted, found.warnings);
        });
    }
    const StoredValues values(checkpoint.items);
    for (std::size_t i = 0; i < local.values.size(); ++i) {
        const LocalValue& wanted = local.values[i];
        if (!found.asked.contains(wanted.name)) continue;
        if (tensors.contains(wanted.name)) {
            const Tensor& stored = *tensors.at(wanted.name);
            throw Error(ErrorKind::usage, "'{}' is stored as a tensor, {} {}, but the state has a value there",
                        wanted.name, name_of(stored.dtype), format_shape(stored.shape));
        }
        found.values[i] = stored_value(values, wanted);
        if (!found.values[i]) found.lacking.insert(wanted.name);
    }
    return found;
}

LoadReport judge_names(const Context& context, const Checkpoint& checkpoint, const std::set<std::string>& asked,
                       const std::set<std::string>& lacking, const LoadOptions& options) {
    std::set<std::string> unasked;
    const auto consider = [&](const std::string& name) {
        if (!asked.contains(name) && is_wanted(name, options)) unasked.insert(name);
    };
    for (const Tensor& tensor : checkpoint.tensors) consider(tensor.name);
    for (const Item& item : checkpoint.items) {
        if (const std::optional<std::string> key = key_of_cell(item.name)) consider(*key);
    }
    LoadReport report{sorted(lacking), sorted(unasked)};

    using enum Strictness;
    const Strictness mode = options.strictness;
    std::string complaint;
    if (!lacking.empty()) {
        complaint = fmt::format(" It lacks {}.{}", quote_some(report.only_in_state),
                                suggestion(report.only_in_state.front(), report.only_in_checkpoint));
    }
    if (!unasked.empty() && (mode == raise_all || mode == log_all)) {
        complaint += fmt::format(" No rank asks for {}.", quote_some(report.only_in_checkpoint));
    } else if (!unasked.empty() && !lacking.empty()) {
        complaint += fmt::format(" It has {}.", quote_some(report.only_in_checkpoint));
    }
    if (complaint.empty()) return report;
    complaint = fmt::format("{} does not match the state.{}", checkpoint.label, complaint);
    if (mode == assume_ok_unexpected || mode == raise_unexpected || mode == raise_all) {
        throw Error(ErrorKind::usage, "{} Another `strictness` would load the rest.", complaint);
    }
    if (mode == log_unexpected || mode == log_all) context.options.log(complaint);
    return report;
}

}  // namespace shardwright::training::detail

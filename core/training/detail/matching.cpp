#include "core/training/detail/matching.h"

#include <algorithm>
#include <unordered_map>

#include "core/base/text.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/tensor_composer.h"
#include "core/tensor/cast.h"
#include "core/training/detail/stored_values.h"

namespace shardwright::training::detail {
namespace {

/// Throws unless `stored` may be made to fit `wanted`.
void require_fit(const Tensor& stored, const LocalTensor& wanted, bool may_cast, std::vector<std::string>& warnings) {
    if (stored.dtype != wanted.dtype && !stored.quantized_with.empty()) {
        throw Error(ErrorKind::usage,
                    "it is quantised, with '{}'. A cast would ignore the scales: dequantise it in `transform`.",
                    stored.quantized_with);
    }
    const bool can_cast = kind_of(stored.dtype) == NumberKind::floating && is_cast_target(wanted.dtype);
    if (stored.dtype != wanted.dtype && !(can_cast && may_cast)) {
        throw Error(ErrorKind::usage, "it is stored as {}, but the state has {}.{}", name_of(stored.dtype),
                    name_of(wanted.dtype), can_cast ? " Set `cast` to convert it." : "");
    }
    if (stored.shape == wanted.shape) return;
    const std::string shapes = fmt::format("stored as {}, but the state's global shape is {}",
                                           format_shape(stored.shape), format_shape(wanted.shape));
    if (!wanted.allows_shape_mismatch || stored.shape.size() != wanted.shape.size()) {
        throw Error(ErrorKind::usage, "it is {}. Only a vocabulary's padding may differ, with `allow_shape_mismatch`.",
                    shapes);
    }
    warnings.push_back(fmt::format("'{}' is {}: it is cut off or continued with zeros.", wanted.name, shapes));
}

Tensor fitted(Tensor stored, DType dtype, const Dims& shape) {
    if (kind_of(stored.dtype) == NumberKind::floating) stored = cast(std::move(stored), dtype);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) stored = resized(stored, axis, shape[axis]);
    return stored;
}

std::unordered_map<std::string_view, const Tensor*> tensors_by_name(const Checkpoint& checkpoint) {
    std::unordered_map<std::string_view, const Tensor*> tensors;
    for (const Tensor& tensor : checkpoint.tensors) tensors[tensor.name] = &tensor;
    return tensors;
}

Value stored_value(const StoredValues& values, const LocalValue& wanted) {
    if (wanted.object == nullptr) return values.find(wanted.name);
    const Value cell = values.find(cell_name(wanted.name, wanted.object->global_offset, wanted.object->global_shape));
    return cell.is(ValueKind::list) && cell.size() == 1 ? Value(cell[0]) : cell;
}

/// What is wrong with entries that nobody asks for does not matter, so the weights of a step with a broken optimizer
/// can be had.
void refuse_faults(const Checkpoint& checkpoint, const std::set<std::string>& asked, const LoadOptions& options) {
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
        throw Error(ErrorKind::damaged, damage.diagnostic());
    }
    Diagnostics notices = checkpoint.notices;
    std::erase_if(notices, [&](const Diagnostic& notice) {
        return !notice.entries.empty() && std::ranges::none_of(notice.entries, is_asked);
    });
    refuse_harms(notices, options.allow);
}

std::vector<std::string> sorted(const std::set<std::string>& names) {
    std::vector<std::string> list(names.begin(), names.end());
    std::ranges::stable_sort(list, natural_less);
    return list;
}

bool is_wanted(const std::string& name, const LoadOptions& options) {
    return !options.weights_only || role_of(name) == Role::model;
}

LoadReport judge_names(const Checkpoint& checkpoint, const std::set<std::string>& asked,
                       const std::set<std::string>& lacking, const LoadOptions& options, const Log& log) {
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
    if (mode == log_unexpected || mode == log_all) log(complaint);
    return report;
}

}  // namespace

LoadMatch match(const LocalState& local, const Checkpoint& checkpoint, const LoadOptions& options) {
    LoadMatch found{std::vector<Tensor>(local.tensors.size()), std::vector<Value>(local.values.size()), {}, {}, {}};
    for (const LocalTensor& tensor : local.tensors) {
        if (is_wanted(tensor.name, options)) found.asked.insert(tensor.name);
    }
    for (const LocalValue& value : local.values) {
        const bool is_plain = value.object == nullptr;
        if (is_plain ? !options.weights_only : is_wanted(value.name, options)) found.asked.insert(value.name);
    }
    refuse_faults(checkpoint, found.asked, options);

    const auto tensors = tensors_by_name(checkpoint);
    for (std::size_t i = 0; i < local.tensors.size(); ++i) {
        const LocalTensor& wanted = local.tensors[i];
        if (!found.asked.contains(wanted.name)) continue;
        if (!tensors.contains(wanted.name)) {
            found.lacking.insert(wanted.name);
            continue;
        }
        found.tensors[i] = in_entry(wanted.name, [&] {
            const Tensor& stored = *tensors.at(wanted.name);
            require_fit(stored, wanted, options.cast, found.warnings);
            return fitted(stored, wanted.dtype, wanted.shape);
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

std::vector<Tensor> match_all(const GlobalIndex& wanted, const Checkpoint& checkpoint, const LoadOptions& options) {
    const auto tensors = tensors_by_name(checkpoint);
    std::vector<Tensor> found(wanted.size());
    for (std::size_t i = 0; i < wanted.size(); ++i) {
        const auto stored = tensors.find(wanted[i].name);
        if (stored == tensors.end() || !is_wanted(wanted[i].name, options)) continue;
        found[i] = fitted(*stored->second, wanted[i].dtype, wanted[i].shape);
    }
    return found;
}

void hand_over(const LoadMatch& found, const LocalState& local) {
    for (std::size_t i = 0; i < found.values.size(); ++i) {
        if (found.values[i]) *local.values[i].value = found.values[i];
    }
    local.hand_back();
}

std::string pack_names(const LocalState& local) {
    Packer packer;
    for (const LocalTensor& tensor : local.tensors) packer.text(tensor.name);
    for (const LocalValue& value : local.values) packer.text(value.name);
    return packer.finish();
}

void add_names(std::string_view packed, std::set<std::string>& names) {
    for (Unpacker unpacker(packed); unpacker.has_more();) names.emplace(unpacker.text());
}

std::string pack_findings(const LoadMatch& found) {
    Packer warnings;
    for (const std::string& warning : found.warnings) warnings.text(warning);
    Packer lacking;
    for (const std::string& name : found.lacking) lacking.text(name);
    return Packer().text(warnings.finish()).text(lacking.finish()).finish();
}

LoadReport judge(const Checkpoint& checkpoint, const std::set<std::string>& asked,
                 const std::vector<std::string>& findings, const LoadOptions& options, const Log& log) {
    std::set<std::string> warnings;
    std::set<std::string> lacking;
    for (const std::string& finding : findings) {
        Unpacker unpacker(finding);
        add_names(unpacker.text(), warnings);
        add_names(unpacker.text(), lacking);
    }
    LoadReport report = judge_names(checkpoint, asked, lacking, options, log);
    for (const std::string& warning : warnings) log(warning);
    return report;
}

}  // namespace shardwright::training::detail

#include "converters/api/show.h"

#include <algorithm>

#include "converters/api/buckets.h"
#include "converters/api/inspection.h"
#include "converters/containers/numpy.h"
#include "converters/formats/megatron/stored_buckets.h"
#include "converters/shardwright.h"
#include "core/base/text.h"
#include "core/checkpoint/cast.h"
#include "core/engine/bands.h"
#include "core/storage/local/staged_target.h"
#include "core/write/write_job.h"

namespace shardwright::api {
namespace {

constexpr std::int64_t elements_at_a_time = 256 * kibibyte;

bool is_at_or_below(const std::string& name, const std::string& group) {
    return name == group || name.starts_with(group + ".");
}

std::vector<NamedValue> values_below(const Checkpoint& checkpoint, const std::string& name) {
    std::vector<NamedValue> found;
    for (const Item& item : checkpoint.items) {
        if (!is_at_or_below(item.name, name) && !is_at_or_below(name, item.name)) continue;
        for (NamedValue& value : values_of(item)) {
            if (is_at_or_below(value.name, name)) found.push_back(std::move(value));
        }
    }
    return found;
}

void require_npy_file(const std::filesystem::path& path) {
    if (path.extension() == ".npy" || !std::filesystem::exists(path)) return;
    if (const std::string head = open_file(path)->head(6); head.empty() || head == "\x93NUMPY") return;
    throw Error(ErrorKind::usage,
                refusal("target-not-an-array", "{} exists and is no .npy file, so it is left alone.", path.string()));
}

Error unknown_name(const Checkpoint& checkpoint, const std::string& name) {
    std::vector<std::string> names;
    std::vector<std::string> below;
    for (const Tensor& tensor : checkpoint.tensors) {
        (is_at_or_below(tensor.name, name) ? below : names).push_back(tensor.name);
    }
    for (const Item& item : checkpoint.items) {
        names.push_back(item.name);
        // Only the item that the name leads into is opened, since another may be large or damaged.
        if (!is_at_or_below(name, item.name)) continue;
        for (NamedValue& value : values_of(item)) names.push_back(std::move(value.name));
    }
    if (!below.empty()) {
        return {ErrorKind::not_found, "{}: '{}' is a group. Name one of its tensors: {}.", checkpoint.label, name,
                quote_some(below)};
    }
    return {ErrorKind::not_found, "{} has no tensor or value '{}'.{}", checkpoint.label, name, suggestion(name, names)};
}

}  // namespace

ShowResult run_show(const ShowRequest& request) {
    Checkpoint whole = entries_of(step_named(request.input), request.input);
    const Diagnostics opened = whole.notices;
    if (!megatron::is_of_buckets(request.name)) map_buckets_for(whole, request.input);
    Model stored = Model::of(std::move(whole), Families::with(request.input.families));
    ShowResult result{model_of(std::move(stored), request.input).checkpoint, {}, {}, {}};
    const Checkpoint& checkpoint = result.checkpoint;
    if (const Tensor* tensor = checkpoint.find_tensor(request.name)) {
        result.tensor = *tensor;
        result.allow = request.input.allow;
        result.harms = harms_of_source(checkpoint.notices, opened, request.input.allow);
        std::erase_if(result.harms, [&](const Diagnostic& found) {
            return !found.entries.empty() && std::ranges::count(found.entries, request.name) == 0;
        });
        result.slice = in_context(fmt::format("'{}' ({})", tensor->name, format_shape(tensor->shape)),
                                  [&] { return parse_slice(request.slice, tensor->shape); });
        // With an unknown part lost, the tensor could even have the wrong shape.
        const auto unknown =
            std::ranges::find_if(checkpoint.damage, [](const Damage& damage) { return damage.names.empty(); });
        if (unknown != checkpoint.damage.end()) {
            result.checkpoint.notices.push_back(warning("damaged", "{}", unknown->message));
        }
        return result;
    }
    for (const Damage& damage : checkpoint.damage) {
        if (std::ranges::count(damage.names, request.name) > 0) throw Error(ErrorKind::damaged, damage.diagnostic());
    }
    const bool has_tensors_below = std::ranges::any_of(
        checkpoint.tensors, [&](const Tensor& tensor) { return is_at_or_below(tensor.name, request.name); });
    if (!has_tensors_below) result.values = values_below(checkpoint, request.name);
    if (result.values.empty()) throw unknown_name(checkpoint, request.name);
    if (!request.slice.empty()) throw Error(ErrorKind::usage, "'{}' is no tensor, so it has no slices", request.name);
    return result;
}

void read_box(const Tensor& tensor, const Box& box, bool check_all, Progress& progress,
              const std::function<void(std::span<const std::byte>)>& take) {
    ChecksumLedger ledger;
    TileReader reader(cpu_device(), &ledger);
    const Bands bands(box, elements_at_a_time);
    progress.begin("Reading", volume(box.shape) * width_of(tensor.dtype));
    for (std::int64_t band = 0; band < bands.count(); ++band) {
        progress.throw_if_cancelled();
        const auto bytes = reader.read(tensor, bands[band]);
        take(bytes);
        progress.advance(std::ssize(bytes));
    }
    if (check_all) ledger.settle(1, progress);
}

DType save_npy(const ShowResult& shown, const std::filesystem::path& target, bool force, Progress& progress) {
    if (!shown.tensor) throw Error(ErrorKind::usage, "only a tensor can be saved as a .npy file");
    if (std::filesystem::is_directory(target)) {
        throw Error(ErrorKind::usage, "{} is a folder. Name the .npy file to write.", target.string());
    }
    refuse_harms(shown.harms, {});
    refuse_overlap(shown.checkpoint, target);
    Checkpoint single;
    single.tensors = {*shown.tensor};
    if (!numpy::has_dtype(shown.tensor->dtype)) single = cast(std::move(single), DType::float32);
    const Tensor& tensor = single.tensors.front();
    const std::string header = in_context(fmt::format("'{}'", tensor.name),
                                          [&] { return numpy::npy_header(tensor.dtype, shown.slice.shape); });

    StagedTarget staged(
        target, force,
        {.guard = require_npy_file, .readers = readers_of(shown.checkpoint, {}, target), .allow = shown.allow});
    std::int64_t offset = std::ssize(header);
    const OutputFile file(staged.path(), target.string(), offset + volume(shown.slice.shape) * width_of(tensor.dtype));
    file.write(0, header);
    read_box(tensor, shown.slice.box, true, progress, [&](std::span<const std::byte> bytes) {
        file.write(offset, bytes);
        offset += std::ssize(bytes);
    });
    file.sync();
    staged.commit();
    return tensor.dtype;
}

}  // namespace shardwright::api

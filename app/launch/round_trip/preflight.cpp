#include "app/launch/round_trip/preflight.h"

#include <algorithm>

#include "app/launch/round_trip/request.h"
#include "converters/model/layout/bound_state.h"
#include "core/base/error.h"
#include "core/base/units.h"
#include "core/storage/local/staged_target.h"

namespace shardwright::launch {
namespace {

void require_space(const api::RoundTrip& trip, const Checkpoint& model, const std::filesystem::path& scratch) {
    std::int64_t bytes = 0;
    for (const Tensor& tensor : model.tensors) bytes += tensor.byte_count();
    const int copies = trip.saves_again || trip.stager == "cached" ? 2 : 1;
    const std::int64_t free = free_space_at(scratch / "shardwright-scratch");
    if (bytes <= free / copies) return;
    throw Error(ErrorKind::usage, "a round trip saves {}{}, and {} has {} free. Choose another --scratch.",
                format_bytes(bytes), copies > 1 ? " twice" : "", scratch.string(), format_bytes(free));
}

}  // namespace

std::size_t count_uncovered(const TripOrder& order, const Checkpoint& model) {
    std::size_t most = 0;
    for (const std::string& mesh : {order.trip.save_as, order.trip.load_as}) {
        const Layout layout = order.layout(mesh, model);
        most = std::max(most, place(as_held(model, order.trip, layout), layout).uncovered.size());
    }
    return most;
}

std::string obstacle_to(const TripOrder& order, const Checkpoint& model, const api::RoundTripRequest& request) {
    if (!model.damage.empty()) return "the checkpoint is damaged, so there is nothing to compare with";
    if (model.tensors.empty()) return "the checkpoint has no tensors";
    if (order.trip.expects_other_seed && order.synthetic_bytes == 0) return "only a synthetic state has a seed";
    const auto is_padded = [&](const std::string& mesh) {
        return !std::ranges::equal(as_held(model, order.trip, order.layout(mesh, model)).tensors, model.tensors, {},
                                   &Tensor::shape, &Tensor::shape);
    };
    if (order.trip.pads_vocabulary && !is_padded(order.trip.save_as) && !is_padded(order.trip.load_as)) {
        return "neither layout pads a vocabulary of this model";
    }
    try {
        std::ignore = count_uncovered(order, model);
    } catch (const Error& error) {
        // The built-in suite was not written for this model.
        if (request.suite == built_in_suite) return error.what();
        throw error.within(describe(order.trip));
    }
    require_space(order.trip, model, scratch_parent(request));
    return "";
}

std::vector<Finding> state_bound_elsewhere(Checkpoint model, const api::RoundTrip& trip) {
    const auto bound = std::ranges::find(model.tensors, LayoutDependence::flat_optimizer,
                                         [](const Tensor& tensor) { return layout_dependence_of(tensor.name); });
    const std::string name = bound != model.tensors.end() ? bound->name : "";
    try {
        model = api::described(std::move(model), {}).checkpoint;
        for (const std::string& mesh : {trip.save_as, trip.load_as}) {
            Checkpoint copy = model;
            drop_layout_bound_state(copy, Mesh::parse(mesh));
        }
    } catch (const Error& error) {
        if (error.causes().empty()) return {{error.what(), name}};
        const Diagnostic& cause = error.causes().front();
        std::string line = cause.text;  // A check's message is one line.
        for (const Remedy& remedy : cause.remedies) line += fmt::format(" {}: {}.", remedy.effect, remedy.as_flag());
        return {{line, name}};
    }
    return {};
}

}  // namespace shardwright::launch

#include "converters/api/layouts.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "converters/model/layout/model_rules.h"
#include "converters/shardwright.h"
#include "core/base/checked.h"
#include "core/base/text.h"
#include "core/base/units.h"
#include "core/layout/cuts.h"

namespace shardwright::api {
namespace {

std::vector<int> divisors_of(int number) {
    std::vector<int> divisors;
    for (int divisor = 1; divisor <= number; ++divisor) {
        if (number % divisor == 0) divisors.push_back(divisor);
    }
    return divisors;
}

/// The bytes of some weights on a rank, before `ep` deals out the experts.
struct HeldBytes {
    std::int64_t dense = 0;
    std::int64_t experts = 0;

    [[nodiscard]] std::int64_t with(int ep) const { return dense + experts / ep; }
};

/// What one `tp` and `etp` leave on a rank. The pipelines and `ep` follow by arithmetic, so a model of a hundred
/// thousand tensors is cut a few times, and not once for each layout.
struct RankLoad {
    std::vector<HeldBytes> layers;
    HeldBytes first_stage = {};
    HeldBytes last_stage = {};
    HeldBytes every_stage = {};
    /// The copy of the embedding on a last stage that is not the first.
    std::int64_t tied = 0;
    bool is_cut = false;

    void add(const Tensor& tensor, const TensorCut& cut, const Mesh& mesh);
    [[nodiscard]] std::vector<std::int64_t> on_stages(std::span<const int> layers_on_stages, int ep) const;
};

/// `mesh` has two stages, of which the second has all layers.
void RankLoad::add(const Tensor& tensor, const TensorCut& cut, const Mesh& mesh) {
    Dims shape = tensor.shape;
    for (const auto& [mesh_axis, axis] : cut.steps) {
        const MeshAxis& cutter = mesh.axes()[mesh_axis];
        if (cutter.name != "tp" || cutter.size == 1) continue;
        shape[axis] = divide_up(shape[axis], cutter.size);
        is_cut = true;
    }
    const std::int64_t bytes = volume(shape) * width_of(tensor.dtype);
    const auto share_in = [&](HeldBytes& held) -> std::int64_t& {
        return cut.is_of_experts ? held.experts : held.dense;
    };
    const std::int64_t count = std::ssize(layers);
    if (cut.layers.axis && !cut.stage) {
        for (HeldBytes& layer : layers) share_in(layer) += bytes / count;
    } else if (cut.layers.count == count && cut.stage == 1 && cut.layers.number.value_or(count) < count) {
        share_in(layers[cut.layers.number.value_or(0)]) += bytes;
    } else {
        share_in(!cut.stage ? every_stage : cut.stage == 0 ? first_stage : last_stage) += bytes;
    }
    if (cut.is_tied) tied += bytes;
}

std::vector<std::int64_t> RankLoad::on_stages(std::span<const int> layers_on_stages, int ep) const {
    std::vector<std::int64_t> bytes;
    auto layer = layers.begin();
    for (const int count : layers_on_stages) {
        bytes.push_back(every_stage.with(ep));
        for (const auto end = layer + count; layer != end; ++layer) bytes.back() += layer->with(ep);
    }
    bytes.front() += first_stage.with(ep);
    bytes.back() += last_stage.with(ep) + (bytes.size() > 1 ? tied : 0);
    return bytes;
}

/// As evenly as can be. The stages at the ends, which have the embedding and the head, get the fewest.
std::vector<int> dealt_layers(int layers, int stages) {
    std::vector<int> counts(stages, layers / stages);
    const int rest = layers % stages;
    std::fill_n(counts.begin() + (stages - rest + 1) / 2, rest, layers / stages + 1);
    return counts;
}

class LayoutFinder {
public:
    LayoutFinder(const Model& model, Rules users, int gpus)
        : weights_(model.checkpoint),
          layout_{.mesh = {}, .rules = std::move(users), .model = rules_for(model)},
          gpus_(gpus) {
        const Cuts whole = cuts_of(weights_, layout_);
        layers_ = static_cast<int>(whole.stage_of_layer.size());
        const bool has_experts = std::ranges::any_of(whole.tensors, &TensorCut::is_of_experts);
        for (const int size : divisors_of(gpus)) {
            if (size == 1 || (layers_ > 0 && layers_ % size == 0)) pps_.push_back(size);
            if (size == 1 || (has_experts && may_fit(size, eps_) && cut(fmt::format("ep={}", size)))) {
                eps_.push_back(size);
            }
        }
        if (pps_.size() > 1) return;
        std::ranges::copy_if(divisors_of(gpus), std::back_inserter(pps_),
                             [&](int pp) { return pp > 1 && pp <= layers_; });
    }

    std::vector<FittingLayout> find() {
        std::vector<FittingLayout> found;
        std::vector<int> tps;
        for (const int tp : divisors_of(gpus_)) {
            if (!may_fit(tp, tps)) continue;
            const std::size_t before = found.size();
            add_layouts(found, tp, tp);
            // Narrow experts are usually left whole, and dealt out over the ranks of tp too.
            if (tp > 1 && eps_.size() > 1) add_layouts(found, tp, 1);
            if (found.size() > before) tps.push_back(tp);
        }
        std::ranges::stable_sort(found, {},
                                 [](const FittingLayout& one) { return std::tuple(one.tp, one.pp, one.ep); });
        return found;
    }

    /// The weights that `tp` leaves whole for lack of a rule.
    [[nodiscard]] const std::vector<std::string>& uncovered() const { return uncovered_; }

private:
    /// A size divides the model only if its own divisors do, and those are among the `fitting`.
    static bool may_fit(int size, const std::vector<int>& fitting) {
        return std::ranges::all_of(divisors_of(size),
                                   [&](int part) { return part == size || std::ranges::count(fitting, part) > 0; });
    }

    /// Nothing if the mesh does not divide the model.
    std::optional<Cuts> cut(const std::string& mesh) {
        layout_.mesh = Mesh::parse(mesh);
        try {
            Cuts cuts = cuts_of(weights_, layout_);
            if (find_code(cuts.notices, "heads-cut") == nullptr) return cuts;
        } catch (const Error& error) {
            if (error.kind() != ErrorKind::usage) throw;
        }
        return std::nullopt;
    }

    void add_layouts(std::vector<FittingLayout>& found, int tp, int etp) {
        const std::string stages = layers_ > 0 ? fmt::format(",pp=2,layers=0+{}", layers_) : "";
        const std::optional<Cuts> cuts = cut(fmt::format("tp={},etp={}{}", tp, etp, stages));
        if (!cuts) return;
        if (tp > 1) uncovered_ = cuts->uncovered;
        RankLoad load{std::vector<HeldBytes>(layers_)};
        const Mesh of_experts = layout_.mesh.experts();
        for (std::size_t i = 0; i < cuts->tensors.size(); ++i) {
            const TensorCut& one = cuts->tensors[i];
            load.add(weights_.tensors[i], one, one.is_of_experts ? of_experts : layout_.mesh);
        }
        if (tp > 1 && !load.is_cut) return;
        for (const int pp : pps_) {
            if (gpus_ / tp % pp != 0) continue;
            const std::vector<int> layers = dealt_layers(layers_, pp);
            for (const int ep : eps_) {
                if (gpus_ / pp / etp % ep != 0 || (ep == 1 && etp != tp)) continue;
                FittingLayout layout{"", tp, pp, ep, etp, gpus_ / tp / pp, load.on_stages(layers, ep)};
                layout.text = text_of(layout, layers);
                found.push_back(std::move(layout));
            }
        }
    }

    [[nodiscard]] std::string text_of(const FittingLayout& layout, const std::vector<int>& layers) const {
        std::vector<std::string> terms;
        if (layout.tp > 1) terms.push_back(fmt::format("tp={}", layout.tp));
        if (layout.pp > 1) terms.push_back(fmt::format("pp={}", layout.pp));
        if (layout.ep > 1) terms.push_back(fmt::format("ep={}", layout.ep));
        if (layout.etp != layout.tp) terms.push_back(fmt::format("etp={}", layout.etp));
        if (layout.dp > 1 || terms.empty()) terms.push_back(fmt::format("dp={}", layout.dp));
        if (layers_ % layout.pp != 0) terms.push_back(fmt::format("layers={}", fmt::join(layers, "+")));
        return join(terms, ",");
    }

    const Checkpoint& weights_;
    Layout layout_;
    int gpus_;
    int layers_ = 0;
    std::vector<int> pps_;
    std::vector<int> eps_;
    std::vector<std::string> uncovered_;
};

}  // namespace

LayoutsReport list_layouts(const LayoutsRequest& request) {
    if (request.gpus < 1) throw Error(ErrorKind::usage, "Say with --gpus how many GPUs the layouts are for.");
    InputRequest input = request.input;
    input.selection.weights_only = true;
    const Model model = model_of(described(open_checkpoint(input.path, input.step), input), input);
    model.checkpoint.require_sound();
    Rules users;
    if (!request.rules.empty()) {
        users = Rules::parse(open_file(request.rules)->read_all(64 * mebibyte), request.rules.string());
    }

    LayoutFinder finder(model, std::move(users), request.gpus);
    LayoutsReport report{finder.find(), totals_of(model.checkpoint).bytes, model.checkpoint.notices};
    if (const std::vector<std::string>& names = finder.uncovered(); !names.empty()) {
        report.notices.push_back(warning("no-rule", "No rule covers {}: {}. Each counts as whole on every rank.",
                                         counted(names.size(), "tensor"), quote_some(names))
                                     .about(names)
                                     .with({"hf-assets", "FOLDER", "Take the model's config.json"})
                                     .with({"rules", "FILE", "Say how to cut them"}));
    }
    return report;
}

}  // namespace shardwright::api

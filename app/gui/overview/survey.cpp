#include "app/gui/overview/survey.h"

#include <algorithm>
#include <cmath>

#include "converters/api/scan.h"
#include "converters/checks/config_check.h"
#include "core/base/units.h"
#include "views/numbers.h"
#include "views/text.h"

namespace shardwright::gui {
namespace {

using views::number_text;
using views::Shade;
using views::shown;
using views::Tone;

constexpr std::size_t most_leads = 300;
/// A check of thousands of tensors must leave room for the other findings.
constexpr std::size_t most_leads_of_a_check = 5;

/// Without the checkpoint's folder, which the sidebar has.
QString within(const Checkpoint& checkpoint, std::string_view message) {
    return shown(message).remove(shown(checkpoint.label) + '/');
}

Lead lead_to(const Survey& survey, const Finding& finding, Tone tone) {
    const Holdings& holdings = survey.holdings;
    const bool has_rank = holdings.is_by_rank() && finding.rank >= 0 && finding.rank < std::ssize(holdings.tiles());
    Lead lead{.tone = tone,
              .title = within(survey.document->checkpoint(), finding.message),
              .spot = Spot::of(finding),
              .tile = has_rank ? finding.rank : holdings.tile_of(finding.file)};
    // The rest of a long message follows its first clause in plain letters.
    if (const qsizetype end = lead.title.indexOf(", so "); end > 0) {
        lead.details << QObject::tr("So %1").arg(lead.title.mid(end + 5));
        lead.title.truncate(end);
    }
    if (lead.tile && holdings.is_by_rank()) lead.details << holdings.name_of(*lead.tile);
    return lead;
}

void add_damage(Survey& survey) {
    const Checkpoint& checkpoint = survey.document->checkpoint();
    for (const Damage& damage : std::span(checkpoint.damage).first(std::min(checkpoint.damage.size(), most_leads))) {
        Finding finding{damage.message};
        if (!damage.files.empty()) finding.file = damage.files.front();
        Lead& lead = survey.leads.emplace_back(lead_to(survey, finding, Tone::bad));
        lead.spot = {.tensor = damage.names.empty() || !checkpoint.find_tensor(damage.names.front())
                                   ? ""
                                   : damage.names.front()};
    }
    if (!checkpoint.damage.empty()) return;
    survey.assurances << QObject::tr("No file is missing or short");
}

void add_config_check(Survey& survey) {
    const Checkpoint& checkpoint = survey.document->checkpoint();
    if (!checkpoint.damage.empty()) return;
    const Check check = checks::check_config(survey.document->description.with(checkpoint));
    if (check.status == CheckStatus::pass) survey.assurances << QObject::tr("The weights fit the settings");
    if (check.status != CheckStatus::fail) return;
    for (const Finding& finding :
         std::span(check.findings).first(std::min(check.findings.size(), most_leads_of_a_check))) {
        Lead& lead = survey.leads.emplace_back(lead_to(survey, finding, Tone::bad));
        if (checkpoint.find_tensor(finding.tensor) == nullptr) lead.spot = {};
    }
}

Shade shade_of(const Figures& figures, Measure measure) {
    if (figures.non_finite() > 0) return {Shade::Kind::non_finite};
    if (figures.count == 0) return {Shade::Kind::unread};
    switch (measure) {
        case Measure::rms: return {Shade::Kind::ratio, figures.rms()};
        case Measure::largest: return {Shade::Kind::ratio, figures.largest()};
        case Measure::zeros: break;
        case Measure::non_finite: return {Shade::Kind::plain};
    }
    // Most weights have next to no zeros. With this floor, one that is all zeros gets the strongest colour among them.
    const double share = static_cast<double>(figures.zeros) / static_cast<double>(figures.count);
    return {Shade::Kind::ratio, share + 1 / Shade::widest_ratio};
}

void fill_table(Outlook& outlook, const Outlook::Choices& choices) {
    const ModelMap& map = *outlook.figures->map;
    const bool has_weights = std::ranges::count(map.modules, Role::model, &Module::role) > 0;
    std::vector<views::ModuleTable::Entry> entries;
    for (std::size_t cell = 0; cell < map.cells.size(); ++cell) {
        const MappedTensor& tensor = map.tensor_of(cell);
        if (has_weights && tensor.role != choices.role) continue;
        const auto& read = outlook.figures->tensors[map.cells[cell].tensor];
        Shade shade = shade_of(outlook.figures->cells[cell], choices.measure);
        if (read && shade.kind == Shade::Kind::unread) shade.kind = Shade::Kind::empty;
        const bool is_torn =
            read && !read->unreadable.empty() && outlook.figures->cells[cell].count < volume(map.box_of(cell).shape);
        if (is_torn && shade.kind != Shade::Kind::non_finite) shade.kind = Shade::Kind::missing;
        entries.push_back({tensor.module, map.cells[cell].layer, map.cells[cell].expert, shade});
        outlook.cells.push_back(cell);
    }
    std::vector<std::string> labels(map.modules.size());
    std::ranges::transform(map.modules, labels.begin(), &Module::label);
    outlook.table = views::ModuleTable::of(labels, entries);
}

/// The one that is to blame, or else all that hold some of its cell.
std::set<std::int64_t> tiles_of(const Outlook& outlook, const Anomaly& anomaly) {
    std::set<std::int64_t> tiles;
    const auto add = [&](const Shard& shard) {
        if (const std::optional<int> tile = outlook.survey->holdings.tile_of(shard)) tiles.insert(*tile);
    };
    if (anomaly.shard) add(*anomaly.shard);
    const bool is_of_one_shard = anomaly.shard && anomaly.kind != Anomaly::Kind::non_finite;
    for (const PieceFigures& piece : outlook.figures->pieces_of(anomaly.cell)) {
        const bool is_concerned = anomaly.kind != Anomaly::Kind::non_finite || piece.figures.non_finite() > 0;
        if (!is_of_one_shard && is_concerned) add(outlook.figures->shard_of(anomaly.cell, piece));
    }
    return tiles;
}

Spot spot_of(const ModelMap& map, std::size_t cell, const Shard* shard) {
    Spot spot{map.tensor_of(cell).name, map.cells[cell].layer, map.cells[cell].expert};
    if (shard == nullptr) return spot;
    spot.rank = shard->rank;
    spot.file = shard->file->name();
    return spot;
}

Lead lead_to(const Outlook& outlook, const Anomaly& anomaly, const std::set<std::int64_t>& tiles) {
    const Holdings& holdings = outlook.survey->holdings;
    const Checkpoint& checkpoint = outlook.survey->document->checkpoint();
    Lead lead{.tone = anomaly.status == CheckStatus::fail ? Tone::bad : Tone::warning,
              .title = shown(anomaly.title),
              .spot = spot_of(*outlook.figures->map, anomaly.cell, anomaly.shard ? &*anomaly.shard : nullptr),
              .cell = anomaly.cell};
    lead.spot.index = anomaly.index;
    if (!anomaly.detail.empty()) lead.details << within(checkpoint, anomaly.detail);
    if (anomaly.shard) lead.tile = holdings.tile_of(*anomaly.shard);
    if (lead.tile && holdings.tiles().size() > 1) {
        lead.details << holdings.name_of(*lead.tile);
        if (holdings.is_by_rank()) lead.details << shown(lead.spot.file);
    } else if (holdings.is_by_rank() && !tiles.empty()) {
        lead.details << QObject::tr("ranks %1").arg(ranges_text(tiles));
    }
    return lead;
}

Shade shade_of(const Anomaly& anomaly) {
    switch (anomaly.kind) {
        case Anomaly::Kind::non_finite: return {Shade::Kind::non_finite};
        case Anomaly::Kind::unreadable: return {Shade::Kind::missing};
        case Anomaly::Kind::blank: return {Shade::Kind::ratio, 0};
        case Anomaly::Kind::outlier: return {Shade::Kind::ratio, anomaly.ratio};
        case Anomaly::Kind::odd_shard: break;
    }
    return {Shade::Kind::other};
}

void mark(Outlook& outlook, std::int64_t tile, const Shade& shade) {
    Shade& own = outlook.findings[static_cast<std::size_t>(tile)];
    if (own.kind != Shade::Kind::missing && shade.is_graver_than(own)) own = shade;
}

void shade_tiles(Outlook& outlook) {
    const std::vector<Holdings::Tile>& tiles = outlook.survey->holdings.tiles();
    std::int64_t most = 1;
    for (const Holdings::Tile& tile : tiles) most = std::max(most, tile.bytes);
    for (const Holdings::Tile& tile : tiles) {
        Shade shade{Shade::Kind::amount, static_cast<double>(tile.bytes) / static_cast<double>(most)};
        if (tile.bytes == 0) shade = {Shade::Kind::empty};
        if (tile.is_damaged) shade = {Shade::Kind::missing};
        outlook.bytes.push_back(shade);
        outlook.findings.push_back(shade.kind == Shade::Kind::amount ? Shade{Shade::Kind::plain} : shade);
    }
}

/// Returns those that `validate` would fail, for the other pages.
std::vector<Finding> add_anomalies(Outlook& outlook) {
    const CheckpointFigures& figures = *outlook.figures;
    const bool is_damage_told = !outlook.survey->document->checkpoint().damage.empty();
    std::vector<Finding> faults;
    for (const Anomaly& anomaly : figures.anomalies) {
        if (anomaly.kind == Anomaly::Kind::unreadable && is_damage_told) continue;
        const std::set<std::int64_t> tiles = tiles_of(outlook, anomaly);
        for (const std::int64_t tile : tiles) mark(outlook, tile, shade_of(anomaly));
        if (++outlook.lead_count <= most_leads) outlook.leads.push_back(lead_to(outlook, anomaly, tiles));
        if (anomaly.status != CheckStatus::fail) continue;
        const std::string& name = figures.map->tensor_of(anomaly.cell).name;
        const std::optional<Shard>& shard = anomaly.shard;
        faults.push_back(shard ? finding_in(*shard, name, anomaly.title) : Finding{anomaly.title, name});
        faults.back().index = anomaly.index;
    }
    return faults;
}

/// What Validate has found, or the reading has met, unless it is told already.
void add_other_faults(Outlook& outlook, const std::vector<Finding>& told, std::span<const Finding> faults) {
    if (!outlook.survey->leads.empty()) return;
    std::set<std::string_view> tensors;
    for (const Finding& finding : told) tensors.insert(finding.tensor);
    std::vector<Finding> others;
    for (const std::string& warning : outlook.figures->warnings) others.push_back({warning});
    std::ranges::copy_if(faults, std::back_inserter(others),
                         [&](const Finding& fault) { return !tensors.contains(fault.tensor); });
    outlook.lead_count += others.size();
    others.resize(std::min(others.size(), most_leads_of_a_check));
    for (const Finding& finding : others) {
        const Lead& lead = outlook.leads.emplace_back(lead_to(*outlook.survey, finding, Tone::bad));
        if (lead.tile) mark(outlook, *lead.tile, {Shade::Kind::other});
    }
}

}  // namespace

Survey Survey::of(const SharedDocument& document, const ModelMap& map) {
    Survey survey{document, ModelCard::of(*document, map), Holdings(document->checkpoint(), map)};
    add_damage(survey);
    add_config_check(survey);
    return survey;
}

Outlook Outlook::of(std::shared_ptr<const Survey> survey, SharedFigures figures, const Choices& choices) {
    Outlook outlook{std::move(survey), std::move(figures)};
    const CheckpointFigures& read = *outlook.figures;
    fill_table(outlook, choices);
    shade_tiles(outlook);
    outlook.leads = outlook.survey->leads;
    outlook.lead_count = outlook.leads.size();
    std::vector<Finding> faults = add_anomalies(outlook);
    add_other_faults(outlook, faults, choices.faults ? std::span(*choices.faults) : std::span<const Finding>());
    std::ranges::stable_partition(outlook.leads, [](const Lead& lead) { return lead.tone == Tone::bad; });

    outlook.assurances = outlook.survey->assurances;
    const auto lacks = [&](Anomaly::Kind kind) {
        return std::ranges::count(read.anomalies, kind, &Anomaly::kind) == 0;
    };
    if (read.time && read.unread_weight_bytes == 0 && lacks(Anomaly::Kind::unreadable)) {
        const QString subject = read.is_complete() ? QObject::tr("tensor") : QObject::tr("weight");
        if (std::ranges::none_of(read.cells, &Figures::non_finite)) {
            outlook.assurances << QObject::tr("Every %1 is finite").arg(subject);
        }
        if (read.anomalies.empty() && read.map->layer_count > 2) {
            outlook.assurances << QObject::tr("No layer is far from its peers");
        }
    }
    if (const std::optional<api::Verdict> verdict = api::verdict_of(read)) {
        outlook.verdict = Verdict::of(*verdict, outlook.survey->document->stamp);
        outlook.verdict->findings = std::make_shared<const std::vector<Finding>>(std::move(faults));
    }
    return outlook;
}

std::optional<std::size_t> Outlook::entry_of(std::size_t cell) const {
    const auto found = std::ranges::lower_bound(cells, cell);
    if (found == cells.end() || *found != cell) return std::nullopt;
    return static_cast<std::size_t>(found - cells.begin());
}

Lead Outlook::about_cell(std::size_t cell) const {
    const ModelMap& map = *figures->map;
    const Figures& own = figures->cells[cell];
    const double ratio = figures->ratio_of(cell);
    const PieceFigures* worst = figures->worst_piece(cell, ratio < 1);
    const Shard* shard = worst != nullptr && own.non_finite() > 0 ? &figures->shard_of(cell, *worst) : nullptr;
    Lead lead{.tone = Tone::plain, .title = shown(map.name_of(cell)), .spot = spot_of(map, cell, shard), .cell = cell};
    if (const auto told = std::ranges::find(leads, lead.cell, &Lead::cell); told != leads.end()) {
        lead.spot = told->spot;
        lead.tile = told->tile;
    }
    if (own.count == 0) {
        lead.details << QObject::tr("not read");
        return lead;
    }
    if (own.nans > 0) lead.details << shown(counted(own.nans, "NaN"));
    if (own.infinities > 0) lead.details << shown(counted(own.infinities, "infinite value"));
    lead.details << QObject::tr("RMS %1").arg(number_text(own.rms()));
    if (std::isfinite(ratio) && map.module_of(cell).cells.size() > 1) {
        lead.details.last() += QObject::tr(", %1× the median").arg(number_text(ratio));
    }
    lead.details << QObject::tr("max %1").arg(number_text(own.largest()))
                 << QObject::tr("zeros %1")
                        .arg(views::percent_text(static_cast<double>(own.zeros) / static_cast<double>(own.count)));
    return lead;
}

Lead Outlook::about_tile(int tile, std::optional<std::size_t> cell) const {
    const Holdings& holdings = survey->holdings;
    Lead lead{.tone = Tone::plain, .title = holdings.describe(tile), .cell = cell, .tile = tile};
    if (const auto& files = holdings.tiles()[tile].files; !files.empty()) lead.spot.file = files.front()->name();
    if (!cell) return lead;
    const ModelMap& map = *figures->map;
    for (const Shard& shard : map.tensor_of(*cell).source->shards()) {
        const std::optional<Box> part =
            holdings.tile_of(shard) == tile ? intersect(shard.box, map.box_of(*cell)) : std::nullopt;
        if (!part) continue;
        lead.details << QObject::tr("%1 of %2").arg(shown(format_box(*part)), shown(map.title_of(*cell)));
        lead.spot = spot_of(map, *cell, &shard);
        break;
    }
    return lead;
}

}  // namespace shardwright::gui

#pragma once

#include "app/gui/common/workspace.h"
#include "app/gui/overview/holdings.h"
#include "app/gui/overview/model_card.h"
#include "core/analysis/figures.h"
#include "views/module_table.h"

/// All that the Overview shows, as plain results that jobs make.
namespace shardwright::gui {

/// A finding, with the way to it.
struct Lead {
    views::Tone tone = views::Tone::warning;
    QString title = {};
    QStringList details = {};
    Spot spot = {};
    std::optional<std::size_t> cell = std::nullopt;
    std::optional<int> tile = std::nullopt;
};

/// What the index tells.
struct Survey {
    SharedDocument document;
    ModelCard card = {};
    Holdings holdings = {};
    /// Damage, and weights that are not as the config says.
    std::vector<Lead> leads = {};
    QStringList assurances = {};

    [[nodiscard]] static Survey of(const SharedDocument& document, const ModelMap& map);
};

/// What the grid is coloured by.
enum class Measure : std::uint8_t { rms, largest, zeros, non_finite };

/// What the figures add to that, as far as they have been read.
struct Outlook {
    struct Choices {
        Measure measure = Measure::rms;
        Role role = Role::model;
        /// What Validate has found. May be null.
        std::shared_ptr<const std::vector<Finding>> faults = nullptr;
    };

    std::shared_ptr<const Survey> survey;
    SharedFigures figures;
    views::ModuleTable table = {};
    std::vector<std::size_t> cells = {};  ///< For each entry of the table, ascending.
    /// For each tile of the mesh.
    std::vector<views::Shade> bytes = {};
    std::vector<views::Shade> findings = {};
    /// The worst first. Beyond a few hundred they are only counted.
    std::vector<Lead> leads = {};
    std::size_t lead_count = 0;
    QStringList assurances = {};
    /// Nothing while too little has been read.
    std::optional<Verdict> verdict = std::nullopt;

    [[nodiscard]] static Outlook of(std::shared_ptr<const Survey> survey, SharedFigures figures,
                                    const Choices& choices);

    /// Nothing if the grid does not show it.
    [[nodiscard]] std::optional<std::size_t> entry_of(std::size_t cell) const;
    /// Its name and its figures. It leads to the shard that is most unlike the cell's peers.
    [[nodiscard]] Lead about_cell(std::size_t cell) const;
    /// What it holds, and which part of `cell`.
    [[nodiscard]] Lead about_tile(int tile, std::optional<std::size_t> cell) const;
};

}  // namespace shardwright::gui

#include "converters/api/diff_export.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/storage/local/staged_target.h"

namespace shardwright::api {
namespace {

std::string capitalised(std::string text) {
    if (!text.empty() && text[0] >= 'a' && text[0] <= 'z') text[0] = static_cast<char>(text[0] - 'a' + 'A');
    return text;
}

std::string sentence_on(const DiffEntry& entry) {
    if (!std::isfinite(entry.max_abs)) return fmt::format("{} differs by NaN or infinity.", entry.name);
    if (entry.against_peers > notable_ratio_to_peers) {
        return fmt::format("{} changed {:.0f} times as much as its peers.", entry.name, entry.against_peers);
    }
    return fmt::format("The worst is {}.{}", entry.name, entry.why().empty() ? "" : " " + entry.why() + ".");
}

std::string csv_quoted(std::string_view text) {
    std::string cell = "\"";
    for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
    return cell + '"';
}

/// Quotes alone do not keep a spreadsheet from reading a cell as something else.
std::string csv_text(std::string_view raw) {
    static const RE2 word(R"([\pL_])");
    static const RE2 other_type(
        R"((?i)true|false|nan|inf|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-./ ,\d]*\d)");
    const std::string text = printable(raw);
    re2::StringPiece start(text);
    const bool is_safe = text.empty() || (RE2::Consume(&start, word) && !RE2::FullMatch(text, other_type));
    return csv_quoted(is_safe ? text : "'" + text);
}

/// A setting that is a plain number may stay one.
std::string csv_value(const std::string& text) {
    static const RE2 number(R"(-?(0|[1-9]\d{0,13})(\.\d+)?(e[-+]\d+)?)");
    return RE2::FullMatch(text, number) ? text : csv_text(text);
}

/// `if_none` for a figure that does not apply.
std::string figure_text(double value, bool applies, int digits, const char* if_none) {
    if (!applies) return if_none;
    if (!std::isfinite(value)) return std::isnan(value) ? "NaN" : "Inf";
    return fmt::format("{:.{}g}", value, digits);
}

std::string csv_row(const DiffEntry& entry, const ModelMap& map) {
    const Cell cell = entry.cell ? map.cells[*entry.cell] : Cell();
    const auto whole = [](std::optional<std::int64_t> number) { return number ? std::to_string(*number) : ""; };
    const auto figure = [](double value, bool applies) { return figure_text(value, applies, 9, ""); };
    const bool has_figures = entry.compared > 0;
    return fmt::format(
        "{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{}\r\n", csv_text(entry.name), name_of(entry.section),
        name_of(entry.status), whole(cell.layer), whole(cell.expert), csv_value(entry.left.text),
        csv_value(entry.right.text), entry.compared, entry.differing, figure(entry.max_abs, has_figures),
        figure(entry.relative_l2, has_figures), figure(entry.against_peers, !std::isnan(entry.against_peers)),
        figure(entry.cosine, !std::isnan(entry.cosine)),
        csv_quoted(entry.first_index ? fmt::format("[{}]", fmt::join(*entry.first_index, ", ")) : ""),
        csv_text(entry.reason()), csv_text(entry.left_name.empty() ? entry.right_name : entry.left_name));
}

std::string html_text(std::string_view raw) {
    std::string text;
    for (const char letter : printable(raw)) {
        switch (letter) {
            case '&': text += "&amp;"; break;
            case '<': text += "&lt;"; break;
            case '>': text += "&gt;"; break;
            case '"': text += "&quot;"; break;
            default: text += letter;
        }
    }
    return text;
}

constexpr std::string_view html_head = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width"><title>Comparison</title>
<style>
:root { color-scheme: light dark; }
body { font: 14px/1.45 system-ui, sans-serif; margin: 2em; }
h1 { font-size: 1.4em; } h2 { font-size: 1.1em; margin-top: 2em; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; padding: 3px 10px 3px 0; border-bottom: 1px solid #8884; overflow-wrap: anywhere; }
th, dt, summary, .remark { color: #7a8290; } summary { cursor: pointer; margin: .6em 0; }
.figures :is(th, td):nth-child(n+3) { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 1em; } dd { margin: 0; }
.notable { background: #d0303028; }
</style></head><body>
)";

std::string html_table(std::span<const DiffEntry> entries, bool is_of_settings) {
    if (entries.empty()) return {};
    std::string table = is_of_settings ? "<table><tr><th>Name<th>Left<th>Right\n"
                                       : "<table class=\"figures\"><tr><th>Name<th>Why it differs<th>Elements"
                                         "<th>Max |Δ|<th>Relative L2<th>Against peers<th>Cosine\n";
    for (const DiffEntry& entry : entries) {
        const bool is_notable = entry.status == DiffStatus::differs &&
                                (!std::isfinite(entry.max_abs) || entry.against_peers > notable_ratio_to_peers);
        table += fmt::format("<tr{}><td>{}", is_notable ? " class=\"notable\"" : "", html_text(entry.name));
        if (is_of_settings) {
            const bool is_told_by_texts = entry.status == DiffStatus::equal || entry.left.text != entry.right.text;
            table += fmt::format("<td>{}<td>{}{}\n", html_text(entry.left.text), html_text(entry.right.text),
                                 is_told_by_texts ? "" : " (" + html_text(entry.reason()) + ")");
            continue;
        }
        const bool has_figures = entry.compared > 0;
        table += fmt::format("<td>{}<td>{}<td>{}<td>{}<td>{}<td>{}\n", html_text(entry.reason()),
                             has_figures ? fmt::format("{} of {}", entry.differing, entry.compared) : "–",
                             figure_text(entry.max_abs, has_figures, 3, "–"),
                             figure_text(entry.relative_l2, has_figures, 3, "–"),
                             figure_text(entry.against_peers, !std::isnan(entry.against_peers), 3, "–"),
                             figure_text(entry.cosine, !std::isnan(entry.cosine), 6, "–"));
    }
    return table + "</table>\n";
}

}  // namespace

DiffHeading heading_of(const Triage& triage, const DiffRequest& request, const DiffSides& sides,
                       const DiffReport* report) {
    DiffHeading heading{.left = sides.left.label,
                        .right = sides.right.label,
                        .command = command_line(request),
                        .remarks = sides.matching};
    std::vector<std::string> clauses;
    std::vector<std::string> sentences;
    if (const DiffEntry* worst = triage.standout()) sentences.push_back(sentence_on(*worst));
    bool is_equal = true;
    for (const DiffSection section : diff_sections) {
        std::string summary = triage.summary(section);
        if (summary.empty()) continue;
        const bool differs = triage.differences(section) > 0;
        if (!differs && request.options.tolerance) summary += " within the tolerance";
        // A verdict that begins with "equal" must also hold the first thing that is not.
        if (clauses.empty() || (differs && is_equal)) {
            clauses.push_back(std::move(summary));
        } else {
            sentences.push_back(capitalised(summary) + '.');
        }
        is_equal = is_equal && !differs;
    }
    const bool is_sound = !sides.has_harm && sides.left.damage.empty() && sides.right.damage.empty() &&
                          (report == nullptr || report->warnings.empty());
    if (!is_sound) clauses.emplace_back("a side is not sound");
    if (clauses.empty()) clauses.emplace_back("nothing is compared");
    heading.verdict = capitalised((report == nullptr ? "so far, " : "") + join(clauses, "; "));
    heading.detail = join(sentences, " ");
    heading.is_same = report != nullptr && is_equal && is_sound;
    if (report == nullptr) return heading;
    heading.remarks.insert(heading.remarks.end(), report->warnings.begin(), report->warnings.end());
    for (const Diagnostic& notice : report->notices) {
        if (notice.severity != Severity::note) heading.remarks.push_back(notice.text);
    }
    return heading;
}

std::string csv_of(const Triage& triage) {
    std::string text =
        "\xEF\xBB\xBF"
        "name,section,status,layer,expert,left,right,compared,differing,max_abs,relative_l2,against_peers,cosine,"
        "first_index,why,tensor\r\n";
    for (const DiffEntry& entry : triage.entries) text += csv_row(entry, triage.map);
    return text;
}

std::string html_of(const Triage& triage, const DiffHeading& heading) {
    std::string page(html_head);
    page +=
        fmt::format("<h1>{}</h1>\n<p>{}</p>\n<dl><dt>Left<dd>{}<dt>Right<dd>{}<dt>Command<dd><code>{}</code></dl>\n",
                    html_text(heading.verdict), html_text(heading.detail), html_text(heading.left),
                    html_text(heading.right), html_text(heading.command));
    for (const std::string& remark : heading.remarks) page += "<p class=\"remark\">" + html_text(remark) + "</p>\n";
    for (const DiffSection section : diff_sections) {
        const std::span<const DiffEntry> entries = triage.in(section);
        if (entries.empty()) continue;
        const std::size_t differences = triage.differences(section);
        const bool is_of_settings = section == DiffSection::settings;
        page += fmt::format("<h2>{}</h2>\n{}", capitalised(triage.summary(section)),
                            html_table(entries.first(differences), is_of_settings));
        if (differences == entries.size()) continue;
        page += fmt::format("<details><summary>{} equal</summary>\n{}</details>\n", entries.size() - differences,
                            html_table(entries.subspan(differences), is_of_settings));
    }
    return page + "</body></html>\n";
}

void require_export_suffix(const std::filesystem::path& target) {
    const std::string suffix = lower_case(target.extension().string());
    if (suffix == ".csv" || suffix == ".html") return;
    throw Error(ErrorKind::usage, "{}: a comparison is exported as .csv or .html. End the name with one of these.",
                target.string());
}

void export_diff(const Triage& triage, const DiffHeading& heading, const std::filesystem::path& target) {
    require_export_suffix(target);
    write_whole_file(target,
                     lower_case(target.extension().string()) == ".csv" ? csv_of(triage) : html_of(triage, heading));
}

}  // namespace shardwright::api

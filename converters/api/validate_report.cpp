#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "converters/api/report_json.h"
#include "converters/api/validate.h"
#include "core/analysis/scan.h"
#include "core/base/json.h"
#include "core/base/text.h"

namespace shardwright::api {
namespace {

/// For each check. JSON has them all.
constexpr std::size_t max_findings_in_text = 20;
constexpr std::size_t max_findings_in_junit = 500;
constexpr std::size_t max_name_width = 24;

std::ptrdiff_t count_of(const ValidateReport& report, CheckStatus status) {
    return std::ranges::count(report.checks, status, &Check::status);
}

/// "'a' at [3, 7] · rank 1 · __1_0.distcp", for findings that differ only in their tensors.
std::string place_text(std::span<const Finding> findings) {
    const Finding& first = findings.front();
    std::vector<std::string> parts;
    if (!first.tensor.empty()) {
        std::vector<std::string> names;
        for (const Finding& finding : findings) {
            if (finding.tensors.empty()) names.push_back(finding.tensor);
            names.insert(names.end(), finding.tensors.begin(), finding.tensors.end());
        }
        parts.push_back(quote_some(names));
        if (first.index && !first.index->empty()) parts.back() += " at " + format_index(*first.index);
    }
    if (first.rank != unknown_rank) parts.push_back(fmt::format("rank {}", first.rank));
    if (!first.file.empty()) parts.push_back(first.file);
    return join(parts, " · ");
}

/// Printable lines. Neighbours with one cause in one file are told together.
std::vector<std::string> finding_lines(std::span<const Finding> findings, std::size_t most) {
    std::vector<std::string> lines;
    for (std::size_t told = 0; !findings.empty() && told < most; ++told) {
        const Finding& first = findings.front();
        const auto end = std::ranges::find_if(findings, [&](const Finding& other) {
            return other.message != first.message || other.file != first.file || other.rank != first.rank ||
                   other.index != first.index;
        });
        const std::string place = place_text({findings.begin(), end});
        if (!place.empty()) lines.push_back(printable(place));
        // Only a finding without a tensor, such as a rank's last output, has lines of its own. A name must not forge
        // any.
        const bool has_lines = first.tensor.empty() && first.file.empty() && first.rank != unknown_rank;
        for (const std::string_view line :
             has_lines ? split(first.message, '\n') : std::vector{std::string_view(first.message)}) {
            lines.push_back((place.empty() ? "" : "  ") + printable(line));
        }
        findings = {end, findings.end()};
    }
    if (!findings.empty()) lines.push_back(fmt::format("and {} more, which --json lists", findings.size()));
    return lines;
}

std::string checks_text(const ValidateReport& report, bool only_faults) {
    std::size_t width = 0;
    for (const Check& check : report.checks) {
        if (check.name.size() <= max_name_width) width = std::max(width, check.name.size());
    }
    std::string text;
    for (const Check& check : report.checks) {
        const bool is_fault = check.status == CheckStatus::fail || check.status == CheckStatus::warn;
        if (only_faults && !is_fault) continue;
        std::string_view status = name_of(check.status);
        if (is_fault) status = check.status == CheckStatus::fail ? "FAIL" : "WARN";
        text += fmt::format("{}  {:{}}  {}\n", status, printable(check.name), width, printable(check.message));
        for (const std::string& line : finding_lines(check.findings, max_findings_in_text)) {
            text += fmt::format("        {}\n", line);
        }
    }
    return text;
}

std::string conclusion(const ValidateReport& report) {
    std::string text = fmt::format("{}: {} passed, {} failed, {}, {} skipped, in {}", report.is_ok ? "OK" : "FAILED",
                                   count_of(report, CheckStatus::pass), count_of(report, CheckStatus::fail),
                                   counted(count_of(report, CheckStatus::warn), "warning"),
                                   count_of(report, CheckStatus::skip), format_duration(report.seconds));
    if (report.is_of_index_alone) text += " · only the index was checked";
    if (report.transport == "none" || report.transport == "unknown") return text;
    return fmt::format("{} · {} on {} over {}", text, counted(report.ranks, "rank"), report.device, report.transport);
}

double to_milliseconds(double seconds) {
    return std::round(seconds * 1000) / 1000;
}

Json check_json(const Check& check) {
    const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
    Json findings = Json::array();
    for (const Finding& finding : check.findings) {
        findings.push_back({{"tensor", or_null(finding.tensor)},
                            {"tensors", finding.tensors.empty() && !finding.tensor.empty() ? std::vector{finding.tensor}
                                                                                           : finding.tensors},
                            {"file", or_null(finding.file)},
                            {"rank", finding.rank == unknown_rank ? Json() : Json(finding.rank)},
                            {"index", finding.index ? Json(*finding.index) : Json()},
                            {"message", finding.message}});
    }
    return {{"name", check.name},
            {"status", name_of(check.status)},
            {"message", check.message},
            {"seconds", to_milliseconds(check.seconds)},
            {"findings", std::move(findings)}};
}

/// For an attribute or for content. XML 1.0 has no way to hold control characters, U+FFFE or U+FFFF.
std::string xml(std::string_view text) {
    const std::string shown = printable(text);
    std::string escaped;
    for (std::size_t i = 0; i < shown.size(); ++i) {
        const std::string_view next = std::string_view(shown).substr(i, 3);
        if (next == "\xef\xbf\xbe" || next == "\xef\xbf\xbf") {
            escaped += next.back() == '\xbe' ? R"(\ufffe)" : R"(\uffff)";
            i += 2;
            continue;
        }
        switch (shown[i]) {
            case '&': escaped += "&amp;"; break;
            case '<': escaped += "&lt;"; break;
            case '>': escaped += "&gt;"; break;
            case '"': escaped += "&quot;"; break;
            default: escaped += shown[i];
        }
    }
    return escaped;
}

/// JUnit knows no warnings, so a check with one passes and says so in its output.
std::string junit_body(const Check& check) {
    std::string details;
    for (const std::string& line : finding_lines(check.findings, max_findings_in_junit)) details += "\n" + xml(line);
    const std::string message = xml(check.message);
    switch (check.status) {
        case CheckStatus::fail: return fmt::format(R"(<failure message="{0}">{0}{1}</failure>)", message, details);
        case CheckStatus::skip: return fmt::format(R"(<skipped message="{}"/>)", message);
        case CheckStatus::warn: return fmt::format("<system-out>warning: {}{}</system-out>", message, details);
        case CheckStatus::pass: break;
    }
    return fmt::format("<system-out>{}</system-out>", message);
}

}  // namespace

std::string report_as_text(const ValidateReport& report) {
    const std::string summary = report.summary.empty() ? "" : printable(report.summary) + "\n";
    return fmt::format("{}\n{}\n{}\n{}", conclusion(report), printable(report.subject), summary,
                       checks_text(report, false));
}

std::string faults_as_text(const ValidateReport& report) {
    return checks_text(report, true);
}

std::string report_as_json(const ValidateReport& report) {
    Json json{{"ok", report.is_ok},
              {"subject", report.subject},
              {"summary", report.summary},
              {"ranks", report.ranks},
              {"device", report.device},
              {"transport", report.transport},
              {"seconds", to_milliseconds(report.seconds)},
              {"checks", Json::array()},
              {"phases", Json::array()},
              {"warnings", warnings_among(report.notices)},
              {"notes", notes_among(report.notices)},
              {"diagnostics", json_of(report.notices)}};
    for (const Check& check : report.checks) json["checks"].push_back(check_json(check));
    for (const RankPhase& phase : report.phases) {
        json["phases"].push_back({{"rank", phase.rank},
                                  {"name", phase.name},
                                  {"began", to_milliseconds(phase.began)},
                                  {"ended", to_milliseconds(phase.ended)}});
    }
    return dump_json(json, 1) + "\n";
}

std::string report_as_junit(const ValidateReport& report) {
    const std::string totals =
        fmt::format(R"(tests="{}" failures="{}" errors="0" skipped="{}" time="{:.3f}")", report.checks.size(),
                    count_of(report, CheckStatus::fail), count_of(report, CheckStatus::skip), report.seconds);
    std::string text =
        fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="shardwright validate" {0}>
  <testsuite name="{1}" {0}>
    <properties>
      <property name="ranks" value="{2}"/>
      <property name="device" value="{3}"/>
      <property name="transport" value="{4}"/>
    </properties>
)",
                    totals, xml(report.subject), report.ranks, xml(report.device), xml(report.transport));
    for (const Check& check : report.checks) {
        text += fmt::format(R"(    <testcase classname="shardwright.validate" name="{}" time="{:.3f}">
      {}
    </testcase>
)",
                            xml(check.name), check.seconds, junit_body(check));
    }
    return text + "  </testsuite>\n</testsuites>\n";
}

}  // namespace shardwright::api

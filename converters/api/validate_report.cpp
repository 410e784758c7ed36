#include <fmt/format.h>

#include <algorithm>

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
        for (const Finding& finding : findings) names.push_back(finding.tensor);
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
    if (report.transport == "none" || report.transport == "unknown") return text;
    return fmt::format("{} · {} on {} over {}", text, counted(report.ranks, "rank"), report.device, report.transport);
}

std::string json_or_null(const std::string& text) {
    return text.empty() ? "null" : json_string(text);
}

/// One element on each line, at `depth`.
template <typename Elements, typename Print>
std::string json_list(const Elements& elements, std::size_t depth, const Print& print) {
    std::string json;
    for (const auto& element : elements) {
        json += (json.empty() ? "\n" : ",\n") + std::string(depth, ' ') + print(element);
    }
    return "[" + json + "]";
}

std::string finding_json(const Finding& finding) {
    return fmt::format(R"({{"tensor": {}, "file": {}, "rank": {}, "index": {}, "message": {}}})",
                       json_or_null(finding.tensor), json_or_null(finding.file),
                       finding.rank == unknown_rank ? "null" : std::to_string(finding.rank),
                       finding.index ? format_index(*finding.index) : "null", json_string(finding.message));
}

std::string check_json(const Check& check) {
    return fmt::format(R"({{"name": {}, "status": "{}", "message": {}, "seconds": {:.3f}, "findings": {}}})",
                       json_string(check.name), name_of(check.status), json_string(check.message), check.seconds,
                       json_list(check.findings, 3, finding_json));
}

std::string phase_json(const RankPhase& phase) {
    return fmt::format(R"({{"rank": {}, "name": {}, "began": {:.3f}, "ended": {:.3f}}})", phase.rank,
                       json_string(phase.name), phase.began, phase.ended);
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
    return fmt::format("{}\n{}\n{}\n{}\n", printable(report.subject), summary, checks_text(report, false),
                       conclusion(report));
}

std::string faults_as_text(const ValidateReport& report) {
    return checks_text(report, true);
}

std::string report_as_json(const ValidateReport& report) {
    return fmt::format(R"({{
 "ok": {},
 "subject": {},
 "summary": {},
 "ranks": {},
 "device": {},
 "transport": {},
 "seconds": {:.3f},
 "checks": {},
 "phases": {},
 "notes": {}
}}
)",
                       report.is_ok, json_string(report.subject), json_string(report.summary), report.ranks,
                       json_string(report.device), json_string(report.transport), report.seconds,
                       json_list(report.checks, 2, check_json), json_list(report.phases, 2, phase_json),
                       json_list(texts_of(report.notices), 2, json_string));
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

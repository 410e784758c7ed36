#include "converters/api/figure_cache.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <unordered_map>

#include "converters/api/options.h"
#include "converters/trainers/paths.h"
#include "core/analysis/hash.h"
#include "core/base/error.h"
#include "core/ranks/message.h"
#include "core/storage/crc32.h"
#include "core/storage/store.h"

namespace shardwright::api {
namespace {

using training::detail::Packer;
using training::detail::Unpacker;
using WallClock = std::chrono::system_clock;

/// It is part of every entry's name. Raise it when their form changes, or what counts as a flaw.
constexpr std::int64_t cache_edition = 1;

std::string entry_name(std::string_view kind, std::string_view key) {
    const std::string bytes = Packer().number(cache_edition).text(kind).text(key).finish();
    Sha256 digest;
    digest.add(std::as_bytes(std::span(bytes)));
    return digest.finish();
}

/// Calls `read` on the entry, if there is one. False if there is none, or it is broken.
template <typename Read>
bool read_entry(const CacheFolder& folder, const std::string& name, const Read& read) {
    const std::optional<std::string> bytes = folder.find(name);
    if (!bytes) return false;
    try {
        Unpacker in(*bytes);
        read(in);
        return true;
    } catch (const Error&) {
        return false;
    }
}

void require_in_entry(bool holds) {
    if (!holds) throw Error(ErrorKind::damaged, "an entry of the cache is broken");
}

template <typename Plain>
std::string_view bytes_in(std::span<const Plain> values) {
    static_assert(std::is_trivially_copyable_v<Plain>);
    return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

template <typename Plain>
std::vector<Plain> plain_values_in(std::string_view bytes) {
    require_in_entry(bytes.size() % sizeof(Plain) == 0);
    std::vector<Plain> values(bytes.size() / sizeof(Plain));
    if (!bytes.empty()) std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    return values;
}

CheckStatus status_in(Unpacker& in) {
    const std::int64_t status = in.number();
    require_in_entry(status >= 0 && status <= static_cast<int>(CheckStatus::fail));
    return static_cast<CheckStatus>(status);
}

/// Tells a tensor from one of its name that a selection or another version of ours has cut otherwise.
std::string tensor_key(const MappedTensor& tensor) {
    Packer form;
    form.text(name_of(tensor.dtype)).dims(tensor.shape).number(static_cast<int>(tensor.role));
    form.count(tensor.layers.axis.value_or(max_axes)).count(tensor.experts.axis.value_or(max_axes));
    for (const Shard& shard : tensor.source->shards()) form.dims(shard.box.origin).dims(shard.box.shape);
    return fmt::format("{:08x}{}", crc_of(form.finish()), tensor.name);
}

std::string packed(const MappedTensor& tensor, const TensorFigures& figures) {
    const std::span<const Shard> shards = tensor.source->shards();
    Packer out;
    out.text(bytes_in<PieceFigures>(figures.pieces))
        .text(figures.unreadable)
        .number(std::bit_cast<std::int64_t>(figures.norm));
    for (const Flaw& flaw : figures.flaws) {
        const auto shard = flaw.shard ? std::ranges::find(shards, flaw.shard->box, &Shard::box) : shards.end();
        out.text(flaw.code.name()).number(static_cast<int>(flaw.status)).text(flaw.text).number(shard - shards.begin());
        out.number(flaw.may_be_fresh ? 1 : 0).number(flaw.may_be_padding ? 1 : 0).number(flaw.index ? 1 : 0);
        for (const std::int64_t position : flaw.index.value_or(Dims())) out.number(position);
    }
    return out.finish();
}

TensorFigures unpacked(const MappedTensor& tensor, std::string_view bytes) {
    const std::span<const Shard> shards = tensor.source->shards();
    Unpacker in(bytes);
    TensorFigures figures{plain_values_in<PieceFigures>(in.text())};
    for (const PieceFigures& piece : figures.pieces) {
        require_in_entry(piece.cell < tensor.cell_count() && piece.shard < shards.size() &&
                         piece.first_non_finite < volume(tensor.shape));
    }
    figures.unreadable = in.text();
    figures.norm = std::bit_cast<double>(in.number());
    while (in.has_more()) {
        Flaw flaw{Code::received(in.text()), status_in(in), std::string(in.text())};
        if (const std::size_t shard = in.count(); shard < shards.size()) flaw.shard = shards[shard];
        flaw.may_be_fresh = in.number() != 0;
        flaw.may_be_padding = in.number() != 0;
        if (in.number() != 0) {
            flaw.index.emplace();
            for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) flaw.index->push_back(in.number());
            require_in_entry(lies_inside({*flaw.index, Dims(flaw.index->size(), 1)}, tensor.shape));
        }
        figures.flaws.push_back(std::move(flaw));
    }
    return figures;
}

/// A checkpoint's entry, with each tensor's figures still packed.
struct KeptReadings {
    std::optional<WallClock::time_point> time;
    std::vector<std::string> warnings;
    std::unordered_map<std::string, std::string> tensors;

    static KeptReadings in(const CacheFolder& folder, const std::string& name) {
        KeptReadings kept;
        const bool is_sound = read_entry(folder, name, [&](Unpacker& entry) {
            kept.time = WallClock::time_point(WallClock::duration(entry.number()));
            for (std::size_t count = entry.count(); count > 0; --count) kept.warnings.emplace_back(entry.text());
            while (entry.has_more()) {
                const std::string key(entry.text());
                kept.tensors[key] = entry.text();
            }
        });
        return is_sound ? kept : KeptReadings();
    }
};

void pack_identity(Packer& out, const Identity& identity) {
    for (const Identity::File& file : identity.files) out.text(file.address).text(file.version);
}

std::string verdict_name(const std::filesystem::path& path, Verdict::By by) {
    return entry_name(by == Verdict::By::scan ? "scan" : "validate", runs::real_path(runs::named(path)).native());
}

std::optional<Verdict> kept_verdict(const std::filesystem::path& path, Verdict::By by) {
    Verdict verdict{by};
    Identity identity;
    const bool is_kept = read_entry(CacheFolder::of_user(), verdict_name(path, by), [&](Unpacker& in) {
        verdict = {by, status_in(in), std::string(in.text()), std::string(in.text()),
                   WallClock::time_point(WallClock::duration(in.number()))};
        while (in.has_more()) identity.files.push_back({std::string(in.text()), std::string(in.text())});
    });
    return is_kept && identity.is_current() ? std::optional(verdict) : std::nullopt;
}

}  // namespace

FigureCache::FigureCache(const std::string& label, Identity identity, InputRequest how)
    : identity_(std::move(identity)) {
    how.step.reset();
    how.allow.clear();
    // Renaming comes after selecting, and may give one name to other tensors under another selection.
    const bool keeps_names =
        how.renaming.rules.empty() && how.renaming.strip_prefixes.empty() && !how.translation().changes_names();
    if (keeps_names) how.selection = {};
    const Arguments arguments = arguments_of(options_of(how));
    if (!folder_.is_on() || !identity_.is_lasting() || std::ranges::any_of(arguments, &Argument::is_path)) return;
    Packer key;
    key.text(runs::real_path(label).native()).text(shell_words(arguments));
    // However the path to them was spelled.
    std::vector<std::string> versions;
    versions.reserve(identity_.files.size());
    for (const Identity::File& file : identity_.files) {
        versions.push_back(file.version + std::filesystem::path(file.address).filename().native());
    }
    std::ranges::sort(versions);
    for (const std::string& version : versions) key.text(version);
    name_ = entry_name("figures", key.finish());
}

Readings FigureCache::find(const ModelMap& map) const {
    Readings readings;
    readings.tensors.resize(map.tensors.size());
    KeptReadings kept = name_.empty() ? KeptReadings() : KeptReadings::in(folder_, name_);
    for (std::size_t i = 0; i < map.tensors.size() && kept.time; ++i) {
        const auto bytes = kept.tensors.find(tensor_key(map.tensors[i]));
        if (bytes == kept.tensors.end()) continue;
        try {
            readings.tensors[i] = std::make_shared<const TensorFigures>(unpacked(map.tensors[i], bytes->second));
            readings.time = kept.time;
        } catch (const Error&) {
            continue;  // It is read again.
        }
    }
    if (readings.time) readings.warnings = std::move(kept.warnings);
    return readings;
}

void FigureCache::keep(const ModelMap& map, const Readings& readings, bool replaces) const {
    if (name_.empty() || !readings.time || !identity_.is_current()) return;
    KeptReadings kept = replaces ? KeptReadings() : KeptReadings::in(folder_, name_);
    for (const std::string& warning : readings.warnings) {
        if (std::ranges::count(kept.warnings, warning) == 0) kept.warnings.push_back(warning);
    }
    for (std::size_t i = 0; i < map.tensors.size(); ++i) {
        if (readings.tensors[i]) {
            kept.tensors[tensor_key(map.tensors[i])] = packed(map.tensors[i], *readings.tensors[i]);
        }
    }
    Packer out;
    out.number(readings.time->time_since_epoch().count()).count(kept.warnings.size());
    for (const std::string& warning : kept.warnings) out.text(warning);
    for (const auto& [key, bytes] : kept.tensors) out.text(key).text(bytes);
    folder_.keep(name_, out.finish());
}

StepChanges FigureCache::find_changes(const FigureCache& earlier) const {
    if (name_.empty() || earlier.name_.empty()) return {};
    StepChanges changes;
    const bool is_sound = read_entry(folder_, entry_name("changes", earlier.name_ + name_), [&](Unpacker& in) {
        while (in.has_more()) {
            const std::string name(in.text());
            for (const StepChange& change : plain_values_in<StepChange>(in.text())) changes[name] = change;
        }
    });
    return is_sound ? changes : StepChanges();
}

void FigureCache::keep_changes(const FigureCache& earlier, const StepChanges& changes) const {
    if (name_.empty() || earlier.name_.empty() || !identity_.is_current() || !earlier.identity_.is_current()) return;
    Packer out;
    for (const auto& [name, change] : changes) out.text(name).text(bytes_in<StepChange>({&change, 1}));
    folder_.keep(entry_name("changes", earlier.name_ + name_), out.finish());
}

void keep_verdict(const Checkpoint& checkpoint, Identity identity, const Verdict& verdict) {
    // What finishes a save need not touch its files.
    const bool is_unfinished = std::ranges::count(checkpoint.damage, DamageKind::unfinished, &Damage::kind) > 0;
    const CacheFolder folder = CacheFolder::of_user();
    if (!folder.is_on() || is_unfinished || !identity.is_lasting() || !identity.is_current()) return;
    // The folder changes with a file that arrives.
    const SharedSource whole = memory_source("", "", checkpoint.label);
    std::ranges::move(Identity::of({&whole, 1}).files, std::back_inserter(identity.files));
    Packer out;
    out.number(static_cast<int>(verdict.status)).text(verdict.word).text(verdict.text);
    out.number(verdict.time.time_since_epoch().count());
    pack_identity(out, identity);
    folder.keep(verdict_name(checkpoint.label, verdict.by), out.finish());
}

void keep_verdict(const Checkpoint& checkpoint, const Verdict& verdict) {
    keep_verdict(checkpoint, identity_of(checkpoint), verdict);
}

std::optional<Verdict> known_verdict(const std::filesystem::path& path) {
    std::optional<Verdict> of_scan = kept_verdict(path, Verdict::By::scan);
    std::optional<Verdict> of_validate = kept_verdict(path, Verdict::By::validate);
    if (!of_scan || !of_validate) return of_scan ? of_scan : of_validate;
    const bool is_scan_worse =
        std::tie(of_scan->status, of_scan->time) > std::tie(of_validate->status, of_validate->time);
    return is_scan_worse ? of_scan : of_validate;
}

}  // namespace shardwright::api

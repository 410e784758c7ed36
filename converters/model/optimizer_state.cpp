#include "converters/model/optimizer_state.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <set>
#include <unordered_map>

#include "core/base/text.h"
#include "core/base/units.h"
#include "core/checkpoint/cast.h"
#include "core/checkpoint/role.h"
#include "core/checkpoint/stored_tensor.h"
#include "core/checkpoint/value_builder.h"
#include "core/checkpoint/value_walk.h"
#include "core/engine/tile_reader.h"

namespace shardwright::optimizer {
namespace {

/// They choose among implementations of one update, and so are the job's to set.
constexpr auto implementation_keys =
    std::to_array<std::string_view>({"foreach", "fused", "capturable", "differentiable"});

std::optional<double> plain_number(ValueRef value) {
    const ValueRef plain = value.plain();
    if (plain.is(ValueKind::integer)) return static_cast<double>(plain.as_integer());
    return plain.is(ValueKind::real) ? std::optional(plain.as_real()) : std::nullopt;
}

bool is_sequence(ValueRef value) {
    return value.is(ValueKind::list) || value.is(ValueKind::tuple);
}

bool is_same_setting(ValueRef one, ValueRef other) {
    const auto is_same = [](ValueRef a, ValueRef b) {
        return plain_number(a) ? plain_number(a) == plain_number(b) : describe(a, mebibyte) == describe(b, mebibyte);
    };
    if (!is_sequence(one) || !is_sequence(other)) return is_same(one, other);
    if (one.size() != other.size()) return false;
    for (std::size_t i = 0; i < one.size(); ++i) {
        if (!is_same(one[i], other[i])) return false;
    }
    return true;
}

template <typename Make>
Value made_value(const Make& make) {
    const auto graph = std::make_shared<ValueGraph>();
    return Value(graph->at(make(*graph)));
}

template <typename Number>
std::string bytes_of_number(Number number) {
    const auto bytes = std::bit_cast<std::array<char, sizeof(Number)>>(number);
    return {bytes.begin(), bytes.end()};
}

template <typename Number>
double only_number(const Tensor& tensor) {
    TileReader reader;
    Number number = 0;
    std::memcpy(&number, reader.read(tensor, Box::whole(tensor.shape)).data(), sizeof(number));
    return static_cast<double>(number);
}

/// The member of `value` that the dotted `name` leads to. A key may hold dots itself.
ValueRef member_at(ValueRef value, std::string_view name) {
    for (std::size_t i = 0; value.has_members() && i < value.plain().size(); ++i) {
        const std::string key = member_name(value, i);
        if (name == key) return value.plain()[i];
        if (!is_within(name, key)) continue;
        if (const ValueRef found = member_at(value.plain()[i], name.substr(key.size() + 1))) return found;
    }
    return {};
}

/// An item, and its keys below the value that is being put together.
struct SpreadItem {
    KeyPath keys;
    const Item* item;
};

KeyPath keys_below(const Item& item, std::string_view name) {
    const std::string_view rest = std::string_view(item.name).substr(name.empty() ? 0 : name.size() + 1);
    for (auto first = item.path.begin(); first != item.path.end(); ++first) {
        KeyPath keys(first, item.path.end());
        if (name_of(keys) == rest) return keys;
    }
    KeyPath keys;
    for (const std::string_view key : split(rest, '.')) keys.push_back({std::string(key), parse_integer(key) >= 0});
    return keys;
}

ValueBuilder::Id gather_items(ValueBuilder& builder, std::span<const SpreadItem> items, std::size_t depth) {
    if (depth > max_nesting) throw Error(ErrorKind::unsupported, "it is nested more than {} deep", max_nesting);
    std::vector<std::vector<SpreadItem>> members;
    std::unordered_map<std::string_view, std::size_t> numbers;
    bool is_list = true;
    for (const SpreadItem& spread : items) {
        if (spread.keys.size() == depth) return builder.copy(spread.item->load());
        const Key& key = spread.keys[depth];
        const auto [number, is_new] = numbers.try_emplace(key.text, members.size());
        if (is_new) members.emplace_back();
        members[number->second].push_back(spread);
        is_list = is_list && key.is_index;
    }
    const auto key_of = [&](const std::vector<SpreadItem>& member) { return member.front().keys[depth].text; };
    if (is_list) std::ranges::sort(members, natural_less, key_of);
    std::vector<ValueBuilder::Id> elements;
    std::vector<ValueBuilder::Member> named;
    named.reserve(members.size());
    for (const std::vector<SpreadItem>& member : members) {
        named.emplace_back(key_of(member), elements.emplace_back(gather_items(builder, member, depth + 1)));
    }
    return is_list ? builder.list(elements) : builder.dict(named);
}

std::vector<std::string> moment_keys_of(const Parameter& parameter) {
    std::vector<std::string> keys;
    keys.reserve(parameter.moments.size());
    for (const auto& [key, moment] : parameter.moments) keys.push_back(key);
    return keys;
}

/// The keys of `example`, with the values of `own` where it has them.
Values settings_like(const Values& own, const Values& example) {
    Values settings = example;
    for (const auto& [key, value] : own.members()) {
        if (example.find(key) && std::ranges::count(implementation_keys, key) == 0) settings.set(key, value);
    }
    return settings;
}

/// Finds what keeps one job's optimizer from taking another's state. Only the first fault of each kind is told.
class Regrouping {
public:
    Regrouping(const State& state, const State& example)
        : groups(example.groups), state_(state), firsts_(example.groups.size()) {}

    void add(const Parameter& own, const Parameter& wanted) {
        parameters.emplace_back(own).group = wanted.group;
        if (!wanted.moments.empty() && moment_keys_of(own) != moment_keys_of(wanted)) {
            report("moments", fmt::format("For '{}' the job's optimizer keeps {}, and the source's {}.", own.name,
                                          quote_some(moment_keys_of(wanted)),
                                          own.moments.empty() ? "nothing" : quote_some(moment_keys_of(own))));
        }
        const Values settings = settings_like(state_.groups[own.group], groups[wanted.group]);
        const Parameter*& first = firsts_[wanted.group];
        if (first == nullptr) {
            first = &own;
            groups[wanted.group] = settings;
        } else if (const auto keys = settings.differences(groups[wanted.group]); !keys.empty()) {
            report("groups", fmt::format("The job has '{}' and '{}' in one group, and in the source they differ in {}.",
                                         first->name, own.name, quote_some(keys)));
        }
    }

    void report(const std::string& kind, std::string_view cause) {
        if (kinds_.insert(kind).second) harms.push_back(state_lost(cause));
    }

    std::vector<Values> groups;
    std::vector<Parameter> parameters;
    Diagnostics harms;

private:
    const State& state_;
    std::vector<const Parameter*> firsts_;
    std::set<std::string> kinds_;
};

}  // namespace

Values Values::of(ValueRef dict) {
    Values values;
    const ValueRef members = dict.plain();
    for (std::size_t i = 0; members.is(ValueKind::dict) && i < members.size(); ++i) {
        if (members.key(i).is(ValueKind::text)) values.members_.emplace_back(members.key(i).as_string(), members[i]);
    }
    return values;
}

Value Values::find(std::string_view key) const {
    const auto member = std::ranges::find(members_, key, &Member::first);
    return member == members_.end() ? Value() : member->second;
}

std::optional<double> Values::number(std::string_view key) const {
    return plain_number(find(key));
}

void Values::set(std::string_view key, ValueRef value) {
    const auto member = std::ranges::find(members_, key, &Member::first);
    if (member == members_.end()) {
        members_.emplace_back(key, value);
    } else {
        member->second = Value(value);
    }
}

void Values::set_real(std::string_view key, double value) {
    set(key, made_value([&](ValueGraph& graph) { return graph.add_real(value); }));
}

void Values::set_integer(std::string_view key, std::int64_t value) {
    set(key, made_value([&](ValueGraph& graph) { return graph.add_integer(value); }));
}

void Values::set_boolean(std::string_view key, bool value) {
    set(key, made_value([&](ValueGraph&) { return ValueBuilder::boolean(value); }));
}

void Values::erase(std::string_view key) {
    std::erase_if(members_, [&](const Member& member) { return member.first == key; });
}

Value Values::dict() const {
    ValueBuilder builder;
    std::vector<ValueBuilder::Member> members;
    members.reserve(members_.size());
    for (const auto& [key, value] : members_) members.emplace_back(key, builder.copy(value));
    const ValueBuilder::Id root = builder.dict(members);
    return std::move(builder).finish(root);
}

std::vector<std::string> Values::differences(const Values& other) const {
    std::vector<std::string> keys;
    for (const auto& [key, value] : members_) {
        if (const Value theirs = other.find(key); theirs && !is_same_setting(value, theirs)) keys.push_back(key);
    }
    return keys;
}

Diagnostics regroup(State& state, const State& example) {
    std::unordered_map<std::string_view, const Parameter*> untaken;
    for (const Parameter& parameter : state.parameters) untaken.emplace(parameter.name, &parameter);
    Regrouping regrouping(state, example);
    for (const Parameter& wanted : example.parameters) {
        if (const auto own = untaken.extract(wanted.name)) {
            regrouping.add(*own.mapped(), wanted);
        } else if (wanted.moments.empty()) {
            regrouping.parameters.push_back({wanted.name, wanted.group});
        } else {
            regrouping.report("lacking",
                              fmt::format("The job trains '{}', for which the source has no state.", wanted.name));
        }
    }
    for (const Parameter& own : state.parameters) {
        if (own.moments.empty() || !untaken.contains(own.name)) continue;
        regrouping.report("frozen", fmt::format("The source trains '{}', and the job does not.", own.name));
    }
    state.parameters = std::move(regrouping.parameters);
    state.groups = std::move(regrouping.groups);
    return std::move(regrouping.harms);
}

void merge_groups(State& state) {
    std::vector<Values> merged;
    std::map<std::size_t, std::size_t> places;
    for (const Parameter& parameter : state.parameters) places.try_emplace(parameter.group);
    for (auto& [group, place] : places) {
        const Values& settings = state.groups[group];
        const auto same = std::ranges::find_if(merged, [&](const Values& other) {
            const auto is_shared = [&](const Values::Member& member) { return bool(other.find(member.first)); };
            return other.members().size() == settings.members().size() &&
                   std::ranges::all_of(settings.members(), is_shared) && other.differences(settings).empty();
        });
        place = static_cast<std::size_t>(same - merged.begin());
        if (same == merged.end()) merged.push_back(settings);
    }
    for (Parameter& parameter : state.parameters) parameter.group = places.at(parameter.group);
    state.groups = std::move(merged);
}

bool is_within(std::string_view name, std::string_view root) {
    return name.starts_with(root) && (name.size() == root.size() || name[root.size()] == '.');
}

Entry entry_after(const Checkpoint& checkpoint, KeyPath path) {
    std::size_t position = 0;
    for (const Tensor& tensor : checkpoint.tensors) position = std::max(position, tensor.position + 1);
    for (const Item& item : checkpoint.items) position = std::max(position, item.position + 1);
    std::string name = name_of(path);
    return {std::move(name), std::move(path), position};
}

Tensor scalar_tensor(Entry entry, DType dtype, std::int64_t number) {
    const bool is_exact = dtype == DType::int64 || dtype == DType::int32 || dtype == DType::float64;
    std::string bytes = dtype == DType::int64     ? bytes_of_number(number)
                        : dtype == DType::int32   ? bytes_of_number(static_cast<std::int32_t>(number))
                        : dtype == DType::float64 ? bytes_of_number(static_cast<double>(number))
                                                  : bytes_of_number(static_cast<float>(number));
    const DType stored = is_exact ? dtype : DType::float32;
    const SharedSource file = memory_source(std::move(bytes), entry.name, entry.name);
    const std::vector<Shard> shards{{Box::whole({}), file, unknown_rank, 0, file->size()}};
    auto source = std::make_shared<StoredTensor>(stored, Dims(), shards, locate_bare_shard);
    return {std::move(entry), stored, {}, std::move(source), {}};
}

std::optional<double> number_in(const Tensor& tensor) {
    if (volume(tensor.shape) != 1) return std::nullopt;
    if (tensor.dtype == DType::int64) return only_number<std::int64_t>(tensor);
    if (tensor.dtype == DType::int32) return only_number<std::int32_t>(tensor);
    if (tensor.dtype == DType::float64) return only_number<double>(tensor);
    if (kind_of(tensor.dtype) != NumberKind::floating) return std::nullopt;
    return only_number<float>(cast(tensor, DType::float32));
}

std::optional<std::int64_t> count_in(const Tensor& tensor) {
    const std::optional<double> number = number_in(tensor);
    if (!number || !(std::abs(*number) < 0x1p62) || *number != std::floor(*number)) return std::nullopt;
    return static_cast<std::int64_t>(*number);
}

Value value_at(const Checkpoint& checkpoint, std::string_view name) {
    std::vector<SpreadItem> below;
    for (const Item& item : checkpoint.items) {
        if (item.name == name) return in_entry(item.name, item.load);
        if (name.empty() || is_within(item.name, name)) {
            below.push_back({keys_below(item, name), &item});
        } else if (item.name.empty() || is_within(name, item.name)) {
            const Value whole = in_entry(item.name, item.load);
            const ValueRef member = member_at(whole, name.substr(item.name.empty() ? 0 : item.name.size() + 1));
            if (member) return Value(member);
        }
    }
    if (below.empty()) return {};
    ValueBuilder builder;
    const ValueBuilder::Id root = gather_items(builder, below, 0);
    return std::move(builder).finish(root);
}

}  // namespace shardwright::optimizer

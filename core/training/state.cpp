#include "core/training/state.h"

#include <array>

#include "core/base/error.h"
#include "core/base/little_endian.h"
#include "core/base/text.h"
#include "core/checkpoint/value_graph.h"

namespace shardwright::training {
namespace {

template <typename Add>
Value make_value(Add add) {
    const auto graph = std::make_shared<ValueGraph>();
    return Value(graph->at(add(*graph)));
}

template <typename Wanted, typename Content>
auto& expect(Content& content) {
    static constexpr std::array kinds{"a dict",           "a whole tensor", "a sharded tensor",
                                      "a sharded object", "a plain value",  "a Stateful object"};
    if (auto* found = std::get_if<Wanted>(&content)) return *found;
    throw Error(ErrorKind::usage, "this entry of the state is {}, not {}", kinds[content.index()],
                kinds[State::Content(Wanted()).index()]);
}

bool is_empty(const State& state) {
    const auto* members = std::get_if<State::Members>(&state.content());
    return members != nullptr && members->empty();
}

State matching(const State& dict, const std::string& prefix, const std::string& glob) {
    State kept;
    for (const auto& [key, member] : dict.members()) {
        if (glob_matches(glob, prefix + key)) {
            kept[key] = member;
        } else if (std::holds_alternative<Stateful*>(member.content())) {
            throw Error(ErrorKind::usage,
                        "'{}{}' is a Stateful object, which cannot be taken in part. Use `only` on "
                        "its state_dict().",
                        prefix, key);
        } else if (std::holds_alternative<State::Members>(member.content())) {
            State below = matching(member, prefix + key + ".", glob);
            if (!is_empty(below)) kept[key] = std::move(below);
        }
    }
    return kept;
}

}  // namespace

State::State(std::string_view text)
    : content_(make_value([&](ValueGraph& graph) { return graph.add_string(ValueKind::text, text); })) {}

Value State::boolean(bool truth) {
    return make_value([&](ValueGraph&) { return truth ? ValueGraph::true_id : ValueGraph::false_id; });
}

Value State::integer(std::int64_t number) {
    return make_value([&](ValueGraph& graph) { return graph.add_integer(number); });
}

Value State::unsigned_integer(std::uint64_t number) {
    if (std::in_range<std::int64_t>(number)) return integer(static_cast<std::int64_t>(number));
    std::string bytes;
    append(bytes, number);
    return make_value([&](ValueGraph& graph) { return graph.add_string(ValueKind::big_integer, bytes + '\0'); });
}

Value State::real(double number) {
    return make_value([&](ValueGraph& graph) { return graph.add_real(number); });
}

State& State::operator[](std::string_view key) {
    return expect<Members>(content_)[std::string(key)];
}

const State& State::at(std::string_view key) const {
    if (const auto found = members().find(key); found != members().end()) return found->second;
    std::vector<std::string> keys;
    keys.reserve(members().size());
    for (const auto& member : members()) keys.push_back(member.first);
    throw Error(ErrorKind::not_found, "the state has no key '{}'.{}", key, suggestion(key, keys));
}

void State::add(ShardedTensor shard) {
    if (is_empty(*this)) content_ = Shards();
    expect<Shards>(content_).push_back(std::move(shard));
}

void State::add(ShardedObject object) {
    if (is_empty(*this)) content_ = Objects();
    expect<Objects>(content_).push_back(std::move(object));
}

State State::only(const std::string& glob) const {
    return matching(*this, "", glob);
}

const State::Members& State::members() const {
    return expect<Members>(content_);
}

const Value& State::value() const {
    return expect<Value>(content_);
}

const TensorView& State::tensor() const {
    return expect<TensorView>(content_);
}

const State::Objects& State::objects() const {
    return expect<Objects>(content_);
}

}  // namespace shardwright::training

#include "converters/containers/python_json.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <limits>

#include "converters/containers/big_integer.h"
#include "core/base/error.h"
#include "core/base/json.h"
#include "core/base/units.h"
#include "core/checkpoint/format.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright {
namespace {

/// The parser knows no NaN or Infinity, but it tells how a number was spelled. These spellings stand in for the two.
constexpr std::string_view nan_stand_in = "0.0e-0000000";
constexpr std::string_view infinity_stand_in = "0.0e+0000000";

std::string with_stand_ins(std::string_view text) {
    constexpr std::string_view nan = "NaN";
    constexpr std::string_view infinity = "Infinity";
    std::string strict;
    strict.reserve(text.size());
    bool is_in_string = false;
    while (!text.empty()) {
        std::size_t length = is_in_string && text.starts_with('\\') ? std::min<std::size_t>(2, text.size()) : 1;
        if (!is_in_string && text.starts_with(nan)) {
            strict += nan_stand_in;
            length = nan.size();
        } else if (!is_in_string && text.starts_with(infinity)) {
            strict += infinity_stand_in;
            length = infinity.size();
        } else {
            strict += text.substr(0, length);
            is_in_string ^= text.starts_with('"');
        }
        text.remove_prefix(length);
    }
    return strict;
}

class GraphBuilder final : public Json::json_sax_t {
public:
    [[nodiscard]] Value root() const { return Value(graph_->at(pending_.front())); }

    bool null() override { return push(ValueGraph::none_id); }
    bool boolean(bool value) override { return push(value ? ValueGraph::true_id : ValueGraph::false_id); }
    bool number_integer(std::int64_t value) override { return push(graph_->add_integer(value)); }
    bool number_unsigned(std::uint64_t value) override { return push(add_unsigned_integer(*graph_, value)); }
    bool string(std::string& text) override { return push(graph_->add_string(ValueKind::text, text)); }
    bool key(std::string& text) override { return string(text); }
    bool binary(binary_t& /*bytes*/) override { return false; }
    bool start_object(std::size_t /*size*/) override { return open(); }
    bool start_array(std::size_t /*size*/) override { return open(); }
    bool end_object() override { return close(ValueKind::dict); }
    bool end_array() override { return close(ValueKind::list); }

    bool number_float(double value, const std::string& spelling) override {
        if (spelling.find_first_not_of("-0123456789") == std::string::npos) {
            return push(add_decimal_integer(*graph_, spelling));
        }
        if (spelling == nan_stand_in) value = std::numeric_limits<double>::quiet_NaN();
        if (spelling.ends_with(infinity_stand_in)) value = std::copysign(HUGE_VAL, value);
        return push(graph_->add_real(value));
    }

    bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& failure) override {
        const std::string_view message = failure.what();
        throw Error(ErrorKind::damaged, "not valid JSON: {}", message.substr(message.find("] ") + 2, 300));
    }

private:
    bool push(ValueGraph::Id value) {
        pending_.push_back(value);
        return true;
    }

    bool open() {
        if (starts_.size() == max_nesting) throw Error(ErrorKind::unsupported, "it is nested too deeply");
        starts_.push_back(pending_.size());
        return true;
    }

    bool close(ValueKind kind) {
        const ValueGraph::Id container = graph_->add_parent(kind, std::span(pending_).subspan(starts_.back()));
        pending_.resize(starts_.back());
        starts_.pop_back();
        return push(container);
    }

    std::shared_ptr<ValueGraph> graph_ = std::make_shared<ValueGraph>();
    /// The members of the open containers, and where those of each start.
    std::vector<ValueGraph::Id> pending_;
    std::vector<std::size_t> starts_;
};

}  // namespace

Value parse_python_json(std::string_view text, std::string_view label) {
    GraphBuilder builder;
    in_context(label, [&] { Json::sax_parse(with_stand_ins(text), &builder); });
    return builder.root();
}

Value read_python_json(const ByteSource& file) {
    reject_stand_in(file);
    return parse_python_json(file.read_all(gibibyte), file.label());
}

ValueRef required_field(ValueRef object, std::string_view key) {
    const ValueRef field = object.find(key);
    if (!field) throw Error(ErrorKind::damaged, "expected \"{}\" in {}", key, describe(object));
    return field;
}

}  // namespace shardwright

#include "converters/containers/python_json.h"

#include <unordered_map>

#include "converters/containers/big_integer.h"
#include "core/base/error.h"
#include "core/base/json_reader.h"
#include "core/base/units.h"
#include "core/checkpoint/format.h"
#include "core/checkpoint/value_walk.h"

namespace shardwright {
namespace {

static_assert(max_json_nesting <= max_nesting);

class GraphBuilder final : public JsonListener {
public:
    [[nodiscard]] Value root() const { return Value(graph_->at(pending_.front())); }

    void on_null() override { push(ValueGraph::none_id); }
    void on_boolean(bool value) override { push(value ? ValueGraph::true_id : ValueGraph::false_id); }
    void on_integer(std::int64_t value) override { push(graph_->add_integer(value)); }
    void on_unsigned(std::uint64_t value) override { push(add_unsigned_integer(*graph_, value)); }
    void on_real(double value) override { push(graph_->add_real(value)); }
    void on_text(std::string& text) override { push(graph_->add_string(ValueKind::text, text)); }
    void on_key(std::string& key) override { on_text(key); }
    void on_begin(bool /*is_object*/) override { starts_.push_back(pending_.size()); }

    void on_big_integer(const std::string& digits, double /*nearest*/) override {
        push(add_decimal_integer(*graph_, digits));
    }

    void on_end(bool is_object) override {
        if (is_object) merge_repeated_keys();
        const ValueGraph::Id container = graph_->add_parent(is_object ? ValueKind::dict : ValueKind::list,
                                                            std::span(pending_).subspan(starts_.back()));
        pending_.resize(starts_.back());
        starts_.pop_back();
        push(container);
    }

private:
    void push(ValueGraph::Id value) { pending_.push_back(value); }

    /// As in Python, a key keeps its first place and gets its last value.
    void merge_repeated_keys() {
        std::unordered_map<std::string_view, std::size_t> places;
        std::size_t end = starts_.back();
        for (std::size_t at = end; at < pending_.size(); at += 2) {
            const auto [place, is_new] = places.try_emplace(graph_->at(pending_[at]).as_string(), end);
            pending_[place->second] = pending_[at];
            pending_[place->second + 1] = pending_[at + 1];
            if (is_new) end += 2;
        }
        pending_.resize(end);
    }

    std::shared_ptr<ValueGraph> graph_ = std::make_shared<ValueGraph>();
    /// The members of the open containers, and where those of each start.
    std::vector<ValueGraph::Id> pending_;
    std::vector<std::size_t> starts_;
};

}  // namespace

Value parse_python_json(std::string_view text, std::string_view label) {
    GraphBuilder builder;
    read_json(text, label, builder);
    return builder.root();
}

Value read_python_json(const ByteSource& file) {
    reject_empty_or_lfs_pointer(file);
    return parse_python_json(file.read_all(gibibyte), file.label());
}

ValueRef required_field(ValueRef object, std::string_view key) {
    const ValueRef field = object.find(key);
    if (!field) throw Error(ErrorKind::damaged, "expected \"{}\" in {}", key, describe(object));
    return field;
}

}  // namespace shardwright

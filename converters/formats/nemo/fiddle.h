#pragma once

#include <string>
#include <vector>

#include "core/base/json.h"

/// io.json, in which the library Fiddle records how each of NeMo's objects was made.
///
/// Values are given as NeMo's YAML has them: an object with a `_target_` is a call of that class, with
/// `_partial_` one that lacks arguments yet, and with `_call_: false` the function or dtype itself.
namespace shardwright::nemo {

/// The graph that makes `root`, which is a call.
[[nodiscard]] nlohmann::ordered_json fiddle_graph(const Json& root);

/// One call in a graph, which must outlive this.
class FiddleCall {
public:
    [[nodiscard]] static std::vector<FiddleCall> all_in(nlohmann::ordered_json& graph);

    /// Whether it is reached by `path`, such as "<root>.model".
    [[nodiscard]] bool is_at(const std::string& path) const;
    [[nodiscard]] bool has(const std::string& argument) const { return find(argument) != nullptr; }
    /// Whether it has `argument`, and that is not None.
    [[nodiscard]] bool is_set(const std::string& argument) const;
    /// `value` is plain data, a function or a dtype.
    void set(const std::string& argument, const Json& value);

private:
    FiddleCall(nlohmann::ordered_json& objects, nlohmann::ordered_json& call) : objects_(&objects), call_(&call) {}

    [[nodiscard]] nlohmann::ordered_json* find(const std::string& argument) const;

    nlohmann::ordered_json* objects_;
    nlohmann::ordered_json* call_;
};

}  // namespace shardwright::nemo

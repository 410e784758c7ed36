#pragma once

#include <vector>

#include "core/base/json_reader.h"

namespace shardwright {

/// Builds one of nlohmann's documents. An integer beyond 64 bits becomes the nearest double.
template <typename Document>
class JsonBuilder : public JsonListener {
public:
    explicit JsonBuilder(Document& root) : member_(&root) {}

    void on_null() override { next() = nullptr; }
    void on_boolean(bool value) override { next() = value; }
    void on_integer(std::int64_t value) override { next() = value; }
    void on_unsigned(std::uint64_t value) override { next() = value; }
    void on_big_integer(const std::string& /*digits*/, double nearest) override { next() = nearest; }
    void on_real(double value) override { next() = value; }
    void on_text(std::string& text) override { next() = std::move(text); }
    void on_key(std::string& key) override { member_ = &(*open_.back())[std::move(key)]; }
    void on_begin(bool is_object) override {
        open_.push_back(&(next() = is_object ? Document::object() : Document::array()));
    }
    void on_end(bool /*is_object*/) override { open_.pop_back(); }

protected:
    Document& next() { return !open_.empty() && open_.back()->is_array() ? open_.back()->emplace_back() : *member_; }

private:
    std::vector<Document*> open_;
    /// Where the next value goes, unless an array is open.
    Document* member_;
};

}  // namespace shardwright

#include "core/storage/store.h"

#include <algorithm>
#include <typeinfo>

#include "core/base/error.h"
#include "core/base/text.h"

namespace shardwright {
namespace {

class Placeholder final : public ByteSource {
public:
    using ByteSource::ByteSource;

    [[nodiscard]] std::int64_t size() const override { throw Error(ErrorKind::damaged, "{} is missing", label()); }

private:
    void read_within(std::int64_t /*offset*/, std::span<std::byte> /*into*/) const override {}
};

}  // namespace

std::optional<Store::Stat> Store::stat(const std::string& name) const {
    if (has_folder(name)) return Stat{};
    const SharedSource file = find(name);
    return file ? std::optional(Stat{file->size()}) : std::nullopt;
}

SharedSource Store::open(const std::string& name) const {
    SharedSource source = find(name);
    if (!source) throw Error(ErrorKind::damaged, "{} is missing", label(name));
    return source;
}

SharedSource Store::open_or_placeholder(const std::string& name) const {
    SharedSource source = find(name);
    return source ? source : std::make_shared<Placeholder>(name, label(name));
}

bool Store::has_file(const std::string& name) const {
    return std::ranges::binary_search(list().files, name, natural_less);
}

bool Store::has_folder(const std::string& name) const {
    return std::ranges::binary_search(list().folders, name, natural_less);
}

bool is_placeholder(const ByteSource& source) {
    return typeid(source) == typeid(Placeholder);
}

}  // namespace shardwright

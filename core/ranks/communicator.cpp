#include "core/ranks/communicator.h"

#include "core/base/error.h"

namespace shardwright::training {
namespace {

class SingleProcess final : public Communicator {
public:
    [[nodiscard]] int rank() const override { return 0; }
    [[nodiscard]] int size() const override { return 1; }

    [[nodiscard]] std::vector<std::string> all_gather(std::string_view message) override {
        return {std::string(message)};
    }

    void exchange(std::span<const Transfer> transfers) override {
        if (!transfers.empty()) throw Error(ErrorKind::usage, "a single process has no rank to exchange with");
    }
};

}  // namespace

Communicator& single_process() {
    static SingleProcess communicator;
    return communicator;
}

}  // namespace shardwright::training

// Lists a checkpoint's weights, and writes them for two tensor-parallel ranks: reshard-example SOURCE TARGET

#include <iostream>

#include "converters/shardwright.h"

namespace {

using namespace shardwright;

void reshard(const std::filesystem::path& source, const std::filesystem::path& target) {
    const Checkpoint weights = select(open_checkpoint(source), {.weights_only = true});
    for (const Tensor& tensor : weights.tensors) std::cout << tensor.name << ' ' << format_shape(tensor.shape) << '\n';

    const Conversion conversion(weights, writable_format("dcp"), target, {.layout = Layout{Mesh::parse("tp=2")}});
    for (const std::string& notice : conversion.plan().notices) std::cerr << notice << '\n';
    Progress progress;
    for (const std::string& warning : conversion.run(Engine({}, progress))) std::cerr << warning << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
    if (argc != 3) throw Error(ErrorKind::usage, "usage: reshard-example SOURCE TARGET");
    reshard(argv[1], argv[2]);
    return 0;
} catch (const std::exception& failure) {
    std::cerr << failure.what() << '\n';
    return 2;
}

#include <cstdio>

#include "app/worker/keeper.h"
#include "app/worker/rank.h"
#include "app/worker/watcher.h"
#include "core/base/error.h"
#include "core/base/text.h"

namespace {

constexpr std::string_view usage =
    R"(shardwright-worker is one rank of Shardwright. `shardwright` starts it when it needs ranks.

To use the ranks of an MPI job of your own, start it in place of `shardwright`, with the same arguments:

  mpirun -n 8 shardwright-worker validate --synthetic 2GB --save-as tp=2,pp=4 --load-as tp=4,pp=2
  srun -n 16 shardwright-worker convert run/step_1000 resharded --layout fsdp=64 --ranks 16
)";

int run(const std::vector<std::string>& words) {
    using namespace shardwright::worker;
    if (words.empty() || words[0] == "--help" || words[0] == "-h") {
        fmt::print(words.empty() ? stderr : stdout, "{}", usage);
        return words.empty() ? exit_trouble : 0;
    }
    if (words[0] == "--job" && words.size() == 2) return watch_launched_rank(words[1]);
    if (words[0] == "--keep" && words.size() > 3) {
        return keep_launcher({words.begin() + 3, words.end()}, {words[1], words[2]});
    }
    return watch_joined_rank(words);
}

}  // namespace

int main(int argc, char** argv) {
    try {
        return run({argv + 1, argv + argc});
    } catch (const std::exception& failure) {
        std::fprintf(stderr, "shardwright-worker: %s\n", shardwright::printable(failure.what()).c_str());
        return shardwright::worker::exit_trouble;
    }
}

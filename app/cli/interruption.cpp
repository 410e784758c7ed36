#include "app/cli/interruption.h"

#include <atomic>
#include <csignal>

namespace shardwright::cli {
namespace {

std::atomic<Progress*> watched = nullptr;
std::atomic<int> caught = 0;

void on_signal(int number) {
    caught = number;
    if (Progress* progress = watched) progress->cancel();
}

}  // namespace

Interruption::Interruption(Progress& progress) {
    watched = &progress;
    std::signal(SIGINT, on_signal);
    std::signal(SIGTERM, on_signal);
    if (std::signal(SIGHUP, on_signal) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // under nohup
    std::signal(SIGXFSZ, SIG_IGN);  // A write past `ulimit -f` then fails like any other.
}

Interruption::~Interruption() {
    watched = nullptr;
}

void Interruption::pass_on() {
    if (caught == 0) return;
    std::signal(caught, SIG_DFL);
    std::raise(caught);
}

}  // namespace shardwright::cli

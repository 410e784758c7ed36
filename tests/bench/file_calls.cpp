#include "tests/bench/file_calls.h"

#include <dlfcn.h>

#include <atomic>
#include <cstring>
#include <vector>

namespace shardwright::bench {
namespace {

thread_local bool is_main_thread = false;
std::atomic<long> main_calls = 0;
std::atomic<long> other_calls = 0;

std::vector<const char*>& watched_folders() {
    static auto* folders = new std::vector<const char*>;  // Files are still closed after `main`.
    return *folders;
}

void count() {
    ++(is_main_thread ? main_calls : other_calls);
}

void count_if_watched(long path) {
    const char* text = nullptr;
    std::memcpy(static_cast<void*>(&text), &path, sizeof text);
    for (const char* folder : watched_folders()) {
        if (text != nullptr && std::strncmp(text, folder, std::strlen(folder)) == 0) return count();
    }
}

}  // namespace

void watch_folder(const char* folder) {
    is_main_thread = true;
    watched_folders().push_back(folder);
}

FileCalls file_calls() {
    return {main_calls, other_calls};
}

// All of these take at most five integers or pointers, which travel in registers whatever their types.
#define STAND_IN(function, note)                                                                           \
    long stand_in_##function(long first, long second, long third, long fourth, long fifth) asm(#function); \
    long stand_in_##function(long first, long second, long third, long fourth, long fifth) {               \
        static auto* real = reinterpret_cast<long (*)(long, ...)>(dlsym(RTLD_NEXT, #function));            \
        (note);                                                                                            \
        return real(first, second, third, fourth, fifth);                                                  \
    }

STAND_IN(access, count_if_watched(first))
STAND_IN(fopen, count_if_watched(first))
STAND_IN(fopen64, count_if_watched(first))
STAND_IN(lstat, count_if_watched(first))
STAND_IN(open, count_if_watched(first))
STAND_IN(open64, count_if_watched(first))
STAND_IN(openat, count_if_watched(second))
STAND_IN(opendir, count_if_watched(first))
STAND_IN(realpath, count_if_watched(first))
STAND_IN(stat, count_if_watched(first))
STAND_IN(stat64, count_if_watched(first))
STAND_IN(statvfs, count_if_watched(first))
STAND_IN(statx, count_if_watched(second))
STAND_IN(pread, count())
STAND_IN(preadv, count())
STAND_IN(pwrite, count())
STAND_IN(pwritev, count())

}  // namespace shardwright::bench

#pragma once

/// Counts the calls to the C library that touch files, by standing in for its functions in the whole program.
namespace shardwright::bench {

struct FileCalls {
    long on_main_thread;
    long on_other_threads;
};

/// From now on counts the calls for a path that starts with `folder`, which must stay alive, and all positional reads
/// and writes. Qt's own fonts and plugins are elsewhere. Call it on the main thread, before there are others.
void watch_folder(const char* folder);

[[nodiscard]] FileCalls file_calls();

}  // namespace shardwright::bench

// Preloaded into a program, this logs its calls on files below one folder, and makes one of them go wrong.
// faulty_run.cpp sets these variables:
//
//   FAULT_PROGRAM   The only program that is affected. Its children inherit the library.
//   FAULT_ROOT      The folder.
//   FAULT_LOG       Gets a line for each call: its name, its paths, and whether the fault struck it.
//   FAULT_PLAN      "CALL NUMBER EFFECT VALUE". The call "any" counts them all.
//   FAULT_QUIRKS    What the file system or the process lacks: "rename-flags", "locks", "descriptors", "frozen-date".
//
// The file system is like NFS: an fsync or a close that fails loses the writes before it, and says so only once.

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <mutex>
#include <set>
#include <sstream>
#include <string>

namespace shardwright::test {
namespace {

constexpr unsigned seconds_until_hung = 120;

std::string variable(const char* name) {
    const char* value = std::getenv(name);
    return value != nullptr ? value : "";
}

std::string link_target(const std::string& link) {
    std::array<char, 4096> text{};
    const ssize_t length = ::readlink(link.c_str(), text.data(), text.size());
    return {text.data(), static_cast<std::size_t>(std::max<ssize_t>(length, 0))};
}

std::string path_of(int descriptor) {
    return link_target(descriptor == AT_FDCWD ? "/proc/self/cwd" : "/proc/self/fd/" + std::to_string(descriptor));
}

std::string path_of(int folder, const char* name) {
    if (name[0] == '/') return name;
    return name[0] == '\0' ? path_of(folder) : path_of(folder) + "/" + name;
}

void kill_after(long microseconds) {
    if (microseconds == 0) ::kill(::getpid(), SIGKILL);
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGKILL;
    timer_t timer{};
    const itimerspec delay{{}, {0, microseconds * 1000}};
    if (::timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 || ::timer_settime(timer, 0, &delay, nullptr) != 0) {
        std::abort();
    }
}

/// What a call must do in place of its job.
struct Verdict {
    int error = 0;
    bool is_short = false;
};

class Injector {
public:
    Injector() {
        std::istringstream(variable("FAULT_PLAN")) >> call_ >> number_ >> effect_ >> value_;
        const std::string log = variable("FAULT_LOG");
        log_ = ::syscall(SYS_openat, AT_FDCWD, log.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
        ::alarm(seconds_until_hung);
    }

    [[nodiscard]] bool watches(const std::string& path) const { return path.starts_with(root_); }
    [[nodiscard]] bool lacks(const char* feature) const { return quirks_.find(feature) != std::string::npos; }

    Verdict meet(const std::string& call, const std::string& path, const std::string& second_path = "") {
        if (!watches(path)) return {};
        const std::scoped_lock lock(mutex_);
        const bool counts = call == call_ || call_ == "any";
        if (counts) ++count_;
        const bool strikes = counts && (count_ == number_ || (count_ > number_ && effect_ == "fail-from"));
        const std::string line = call + "\t" + path + "\t" + second_path + (strikes ? "\tstruck\n" : "\t\n");
        ::syscall(SYS_write, log_, line.data(), line.size());
        if (call == "write") unsaved_.insert(path);
        const bool has_unsaved_writes = (call == "fsync" || call == "close") && unsaved_.erase(path) > 0;
        if (!strikes) return {};
        if (effect_ == "kill") kill_after(value_);
        if (effect_ == "pause") ::raise(SIGSTOP);
        if (!effect_.starts_with("fail")) return {.is_short = effect_ == "short"};
        if (has_unsaved_writes) lose_content(path);
        return {.error = static_cast<int>(value_)};
    }

private:
    static void lose_content(const std::string& path) {
        struct stat status{};
        if (::stat(path.c_str(), &status) != 0 || ::truncate(path.c_str(), 0) != 0 ||
            ::truncate(path.c_str(), status.st_size) != 0) {
            std::abort();
        }
    }

    std::string root_ = variable("FAULT_ROOT") + "/";
    std::string quirks_ = variable("FAULT_QUIRKS");
    std::string call_;
    long number_ = 0;
    std::string effect_;
    long value_ = 0;
    long log_ = -1;
    std::mutex mutex_;
    long count_ = 0;
    std::set<std::string> unsaved_;
};

/// Null in other programs, and until this library is initialised. Never destroyed, since files are closed after `main`.
Injector* const injector = variable("FAULT_PROGRAM") == program_invocation_short_name ? new Injector : nullptr;

bool lacks(const char* feature, const std::string& path) {
    return injector != nullptr && injector->lacks(feature) && injector->watches(path);
}

int failure(int code) {
    errno = code;
    return -1;
}

/// Straight to the kernel. `dlsym` allocates, and a sanitizer's allocator calls back into this library.
template <typename... Args>
int real(long number, Args... args) {
    return static_cast<int>(::syscall(number, args...));
}

Verdict meet(const char* call, int folder, const char* name = "") {
    return injector != nullptr ? injector->meet(call, path_of(folder, name)) : Verdict();
}

Verdict meet_rename(const std::string& from, const std::string& to) {
    return injector != nullptr ? injector->meet("rename", from, to) : Verdict();
}

std::size_t share_of(std::size_t length, const Verdict& verdict) {
    return verdict.is_short ? (length + 1) / 2 : length;
}

}  // namespace

// The labels give these the C library's names without meeting its declarations.
ssize_t faulty_write(int file, const void* bytes, std::size_t length) asm("write");
ssize_t faulty_pwrite(int file, const void* bytes, std::size_t length, off_t offset) asm("pwrite");
ssize_t faulty_pread(int file, void* bytes, std::size_t length, off_t offset) asm("pread");
int faulty_open(const char* path, int flags, mode_t mode) asm("open");
int faulty_close(int file) asm("close");
int faulty_fsync(int file) asm("fsync");
int faulty_ftruncate(int file, off_t size) asm("ftruncate");
int faulty_fallocate(int file, int mode, off_t offset, off_t length) asm("fallocate");
int faulty_mkdir(const char* path, mode_t mode) asm("mkdir");
int faulty_rename(const char* from, const char* to) asm("rename");
int faulty_renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) asm("renameat2");
int faulty_remove(const char* path) asm("remove");
int faulty_unlinkat(int folder, const char* name, int flags) asm("unlinkat");
int faulty_statx(int folder, const char* name, int flags, unsigned mask, struct statx* status) asm("statx");
int faulty_flock(int file, int operation) asm("flock");
int faulty_fstatfs(int file, struct statfs* system) asm("fstatfs");
int faulty_getrlimit(int resource, rlimit* limit) asm("getrlimit");
int faulty_clock_gettime(clockid_t clock, timespec* time) asm("clock_gettime");

ssize_t faulty_write(int file, const void* bytes, std::size_t length) {
    const Verdict verdict = meet("write", file);
    if (verdict.error != 0) return failure(verdict.error);
    return ::syscall(SYS_write, file, bytes, share_of(length, verdict));
}

ssize_t faulty_pwrite(int file, const void* bytes, std::size_t length, off_t offset) {
    const Verdict verdict = meet("write", file);
    if (verdict.error != 0) return failure(verdict.error);
    return ::syscall(SYS_pwrite64, file, bytes, share_of(length, verdict), offset);
}

ssize_t faulty_pread(int file, void* bytes, std::size_t length, off_t offset) {
    const Verdict verdict = meet("read", file);
    if (verdict.error != 0) return failure(verdict.error);
    return ::syscall(SYS_pread64, file, bytes, share_of(length, verdict), offset);
}

int faulty_open(const char* path, int flags, mode_t mode) {
    if (const int code = meet((flags & O_CREAT) != 0 ? "create" : "open", AT_FDCWD, path).error) return failure(code);
    return real(SYS_openat, AT_FDCWD, path, flags, mode);
}

int faulty_close(int file) {
    const bool is_writable = injector != nullptr && (::fcntl(file, F_GETFL) & O_ACCMODE) != O_RDONLY;
    const int code = is_writable ? meet("close", file).error : 0;
    const int result = real(SYS_close, file);
    return code != 0 ? failure(code) : result;
}

/// The log tells whether everything was synced in time, so nobody need wait for a disk.
int faulty_fsync(int file) {
    if (injector == nullptr || !injector->watches(path_of(file))) return real(SYS_fsync, file);
    const int code = meet("fsync", file).error;
    return code != 0 ? failure(code) : 0;
}

int faulty_ftruncate(int file, off_t size) {
    if (const int code = meet("resize", file).error) return failure(code);
    return real(SYS_ftruncate, file, size);
}

int faulty_fallocate(int file, int mode, off_t offset, off_t length) {
    if (const int code = meet("reserve", file).error) return failure(code);
    return real(SYS_fallocate, file, mode, offset, length);
}

int faulty_mkdir(const char* path, mode_t mode) {
    if (const int code = meet("mkdir", AT_FDCWD, path).error) return failure(code);
    return real(SYS_mkdirat, AT_FDCWD, path, mode);
}

int faulty_rename(const char* from, const char* to) {
    return faulty_renameat2(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int faulty_renameat2(int from_folder, const char* from, int to_folder, const char* to, unsigned flags) {
    if (flags != 0 && lacks("rename-flags", path_of(from_folder, from))) return failure(EINVAL);
    if (const int code = meet_rename(path_of(from_folder, from), path_of(to_folder, to)).error) return failure(code);
    return real(SYS_renameat2, from_folder, from, to_folder, to, flags);
}

int faulty_remove(const char* path) {
    if (const int code = meet("remove", AT_FDCWD, path).error) return failure(code);
    const int result = real(SYS_unlinkat, AT_FDCWD, path, 0);
    return result != 0 && errno == EISDIR ? real(SYS_unlinkat, AT_FDCWD, path, AT_REMOVEDIR) : result;
}

int faulty_unlinkat(int folder, const char* name, int flags) {
    if (const int code = meet("remove", folder, name).error) return failure(code);
    return real(SYS_unlinkat, folder, name, flags);
}

int faulty_statx(int folder, const char* name, int flags, unsigned mask, struct statx* status) {
    if (const int code = meet("stat", folder, name).error) return failure(code);
    return real(SYS_statx, folder, name, flags, mask, status);
}

int faulty_flock(int file, int operation) {
    return lacks("locks", path_of(file)) ? failure(ENOSYS) : real(SYS_flock, file, operation);
}

/// So that the same calls are made wherever the temporary folder is.
int faulty_fstatfs(int file, struct statfs* system) {
    const int result = real(SYS_fstatfs, file, system);
    if (result == 0 && injector != nullptr && injector->watches(path_of(file))) system->f_type = NFS_SUPER_MAGIC;
    return result;
}

int faulty_getrlimit(int resource, rlimit* limit) {
    const int result = real(SYS_prlimit64, 0, resource, nullptr, limit);
    if (resource == RLIMIT_NOFILE && injector != nullptr && injector->lacks("descriptors")) limit->rlim_cur = 8;
    return result;
}

/// The date stands still, so that two runs write the same bytes.
int faulty_clock_gettime(clockid_t clock, timespec* time) {
    const int result = real(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && injector != nullptr && !injector->lacks("frozen-date")) *time = {1'700'000'000, 0};
    return result;
}

}  // namespace shardwright::test

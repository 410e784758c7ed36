#include "converters/formats/hdf5/library/probe.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <set>

#include "converters/formats/hdf5/containers.h"
#include "converters/formats/hdf5/library/handle.h"
#include "core/base/units.h"

namespace shardwright::hdf5 {
namespace {

/// The processor time that the child may spend without coming to a new part of a file.
constexpr time_t most_busy_seconds = 10;
/// A child that is silent for this long sleeps on a lock which another thread held when it was forked.
constexpr time_t most_silent_seconds = 300;
constexpr std::int64_t most_message_bytes = mebibyte;

bool is_child = false;

/// From the child. The name follows a `find`. The answer is a number: the file's size, or the count of bytes that
/// follow.
struct Question {
    enum class Kind : std::int64_t { find, read, done };  // NOLINT(performance-enum-size): no padding is sent.

    Kind kind;
    std::int64_t file = 0;  ///< Files are numbered as they were found.
    std::int64_t offset = 0;
    std::int64_t length = 0;
};

constexpr std::int64_t no_such_file = -1;
constexpr std::int64_t unreadable_file = -2;

/// One end of a socket pair. Its calls return false once the other end is gone.
class Channel {
public:
    explicit Channel(int socket) : socket_(socket) {}
    Channel(const Channel&) = delete;
    Channel& operator=(const Channel&) = delete;
    ~Channel() { ::close(socket_); }

    bool send(std::span<const std::byte> bytes) const {
        return transfer(bytes, [&](auto rest) { return ::send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL); });
    }
    bool receive(std::span<std::byte> bytes) const {
        return transfer(bytes, [&](auto rest) { return ::recv(socket_, rest.data(), rest.size(), 0); });
    }
    template <typename Plain>
    bool put(const Plain& value) const {
        return send(std::as_bytes(std::span(&value, 1)));
    }
    template <typename Plain>
    bool get(Plain& value) const {
        return receive(std::as_writable_bytes(std::span(&value, 1)));
    }

private:
    template <typename Bytes, typename Call>
    static bool transfer(Bytes rest, Call call) {
        while (!rest.empty()) {
            const ssize_t count = call(rest);
            if (count < 0 && errno == EINTR) continue;
            if (count < 0 && errno == EAGAIN) throw Error(ErrorKind::io, "the process that tries HDF5 files is stuck");
            if (count <= 0) return false;
            rest = rest.subspan(static_cast<std::size_t>(count));
        }
        return true;
    }

    int socket_;
};

void restart_clock() {
    const itimerval timer{{}, {most_busy_seconds, 0}};
    ::setitimer(ITIMER_PROF, &timer, nullptr);
}

std::int64_t ask(const Channel& parent, const Question& question, std::string_view name = {}) {
    std::int64_t answer = 0;
    if (!parent.put(question) || !parent.send(std::as_bytes(std::span(name))) || !parent.get(answer)) ::_exit(1);
    if (answer == unreadable_file) throw Error(ErrorKind::damaged, "it cannot be read");
    return answer;
}

class ParentsFile final : public ByteSource {
public:
    ParentsFile(const Channel& parent, const std::string& name, std::int64_t number, std::int64_t size)
        : ByteSource(name, name), parent_(parent), number_(number), size_(size) {}

    [[nodiscard]] std::int64_t size() const override { return size_; }

private:
    void read_within(std::int64_t offset, std::span<std::byte> into) const override {
        if (seen_.insert(offset).second) restart_clock();
        while (!into.empty()) {
            const std::int64_t length = std::min<std::int64_t>(std::ssize(into), most_message_bytes);
            ask(parent_, {Question::Kind::read, number_, offset, length});
            if (!parent_.receive(into.first(length))) ::_exit(1);
            into = into.subspan(length);
            offset += length;
        }
    }

    const Channel& parent_;
    std::int64_t number_;
    std::int64_t size_;
    mutable std::set<std::int64_t> seen_;
};

class ParentsFolder final : public Store {
public:
    explicit ParentsFolder(const Channel& parent) : parent_(parent) {}

    [[nodiscard]] FileLabel label(const std::string& name) const override { return FileLabel(name); }
    [[nodiscard]] const Listing& list() const override { return nothing_; }
    [[nodiscard]] SharedSource find(const std::string& name) const override {
        const std::int64_t size = ask(parent_, {.kind = Question::Kind::find, .length = std::ssize(name)}, name);
        return size == no_such_file ? nullptr : std::make_shared<ParentsFile>(parent_, name, found_++, size);
    }

private:
    const Channel& parent_;
    Listing nothing_;
    mutable std::int64_t found_ = 0;
};

/// The child must end without a trace: no handler of the program's, no core file, no word from the C library.
void prepare_to_crash() {
    sigset_t fatal{};
    ::sigemptyset(&fatal);
    for (const int number : {SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGPROF}) {
        std::ignore = std::signal(number, SIG_DFL);
        ::sigaddset(&fatal, number);
    }
    ::pthread_sigmask(SIG_UNBLOCK, &fatal, nullptr);
    ::prctl(PR_SET_DUMPABLE, 0);
    ::dup2(::open("/dev/null", O_WRONLY), STDERR_FILENO);
}

[[noreturn]] void be_the_child(int socket, const std::function<void(const Store&)>& read) try {
    is_child = true;
    Lock::forget_holder();
    const Channel parent(::fcntl(socket, F_DUPFD, STDERR_FILENO + 1));
    prepare_to_crash();
    restart_clock();
    try {
        read(ParentsFolder(parent));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the parent will meet it for itself.
    }
    parent.put(Question{Question::Kind::done});
    ::_exit(0);
} catch (...) {
    ::_exit(1);  // It must never unwind into the parent's frames.
}

/// The parent's side.
class Child {
public:
    Child(pid_t id, int socket, const Store& folder) : id_(id), channel_(socket), folder_(folder) {
        const timeval patience{most_silent_seconds, 0};
        ::setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    }
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child() {
        // One that has ended may have been reaped by the program, and its number be another's by now.
        if (!has_ended_) ::kill(id_, SIGKILL);
        while (::waitpid(id_, nullptr, 0) < 0 && errno == EINTR) continue;
    }

    /// Whether it came to its end. The exit status is no use, since a program may ignore SIGCHLD.
    bool serve() {
        Question question{};
        bool is_alive = channel_.get(question);
        while (is_alive && question.kind != Question::Kind::done) is_alive = answer(question) && channel_.get(question);
        has_ended_ = true;
        return is_alive;
    }

    [[nodiscard]] FileLabel last_file() const { return last_ ? last_->label() : folder_.label(""); }

private:
    bool answer(const Question& question) {
        try {
            if (question.kind == Question::Kind::find) return channel_.put(find(question.length));
            last_ = files_.at(static_cast<std::size_t>(question.file));
            const std::string bytes = last_->read(question.offset, question.length);
            return channel_.put(question.length) && channel_.send(std::as_bytes(std::span(bytes)));
        } catch (const Error&) {
            return channel_.put(unreadable_file);
        }
    }

    std::int64_t find(std::int64_t name_length) {
        std::string name(static_cast<std::size_t>(name_length), '\0');
        SharedSource file = channel_.receive(std::as_writable_bytes(std::span(name))) ? folder_.find(name) : nullptr;
        if (!file) return no_such_file;
        if (Checkpoint unused; is_keras_archive(file)) file = open_keras_archive(file, unused);
        const std::int64_t size = file->size();
        files_.push_back(std::move(file));
        return size;
    }

    pid_t id_;
    Channel channel_;
    const Store& folder_;
    std::vector<SharedSource> files_;
    SharedSource last_;
    bool has_ended_ = false;
};

}  // namespace

void probe(const Store& folder, const std::function<void(const Store&)>& read) {
    std::array<int, 2> sockets{};
    pid_t id = -1;
    {
        // With it, the child gets the library between two calls, and no other probe's child gets its socket.
        const Lock lock;
        if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) return;
        id = ::fork();
        ::close(sockets[id == 0 ? 0 : 1]);
        if (id == 0) be_the_child(sockets[1], read);
    }
    if (id < 0) {
        ::close(sockets[0]);
        return;
    }
    Child child(id, sockets[0], folder);
    if (child.serve()) return;
    throw Error(ErrorKind::damaged,
                refusal("hdf5-unparsable", "{} is damaged: libhdf5 crashes or hangs on its structure or attributes.",
                        child.last_file())
                    .in_file(child.last_file()));
}

bool is_probing() {
    return is_child;
}

}  // namespace shardwright::hdf5

#include "tests/support/program.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <QJsonDocument>
#include <array>
#include <chrono>
#include <csignal>
#include <cstring>

#include "tests/support/files.h"
#include "tests/support/places.h"

namespace shardwright::test {
namespace {

/// A pipe, and all that has come through it.
class Capture {
public:
    Capture() {
        if (::pipe2(ends_.data(), O_CLOEXEC) != 0) throw std::runtime_error(std::strerror(errno));
        ::fcntl(outlet(), F_SETFL, O_NONBLOCK);
    }
    Capture(const Capture&) = delete;
    Capture& operator=(const Capture&) = delete;
    ~Capture() {
        for (const int end : ends_) ::close(end);
    }

    [[nodiscard]] int outlet() const { return ends_[0]; }
    [[nodiscard]] int inlet() const { return ends_[1]; }
    [[nodiscard]] const std::string& text() const { return text_; }

    void drain() {
        std::array<char, 4096> block{};
        for (ssize_t count = 0; (count = ::read(outlet(), block.data(), block.size())) > 0;) {
            text_.append(block.data(), count);
        }
    }

private:
    std::array<int, 2> ends_{};
    std::string text_;
};

}  // namespace

QJsonObject Outcome::json() const {
    return QJsonDocument::fromJson(QByteArray::fromStdString(out)).object();
}

// Not a QProcess, whose way of forking ThreadSanitizer cannot follow.
Outcome run_program(const std::string& program, const std::vector<std::string>& arguments) {
    std::vector<const char*> words{
        "sh", "-c", R"(unset DISPLAY WAYLAND_DISPLAY QT_QPA_PLATFORM; exec "$0" "$@" </dev/null)", program.c_str()};
    for (const std::string& argument : arguments) words.push_back(argument.c_str());
    words.push_back(nullptr);

    Capture out;
    Capture err;
    posix_spawn_file_actions_t actions{};
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, out.inlet(), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, err.inlet(), STDERR_FILENO);
    pid_t child = 0;
    const int failure = posix_spawnp(&child, "sh", &actions, nullptr, const_cast<char* const*>(words.data()), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure != 0) return {-1, "", std::strerror(failure)};

    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
    int status = 0;
    for (bool has_ended = false; !has_ended;) {
        if (std::chrono::steady_clock::now() > deadline) ::kill(child, SIGKILL);
        std::array ready{pollfd{out.outlet(), POLLIN, 0}, pollfd{err.outlet(), POLLIN, 0}};
        ::poll(ready.data(), ready.size(), 1);
        has_ended = ::waitpid(child, &status, WNOHANG) != 0;
        out.drain();
        err.drain();
    }
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, out.text(), err.text()};
}

Outcome run_cli(const std::vector<std::string>& arguments) {
    return run_program(built_program("shardwright"), arguments);
}

QJsonObject expected_of(const std::string& name) {
    return QJsonDocument::fromJson(read_file(corpus_folder() / name / "expected.json").c_str()).object();
}

QJsonObject tensors_by_name(const QJsonObject& listing) {
    QJsonObject tensors;
    for (const QJsonValueConstRef entry : listing["tensors"].toArray()) {
        QJsonObject tensor = entry.toObject();
        const QString name = tensor.take("name").toString();
        tensors[name] = tensor;
    }
    return tensors;
}

QJsonObject fingerprint_of(const std::string& path) {
    const Outcome listed = run_cli({"ls", path, "--json", "--sha256"});
    if (listed.status != 0) throw std::runtime_error(listed.err);
    return tensors_by_name(listed.json());
}

}  // namespace shardwright::test

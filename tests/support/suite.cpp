#include "tests/support/suite.h"

#include <QTemporaryDir>
#include <map>

#include "core/base/error.h"

namespace shardwright::test {
namespace {

auto& suites_by_file() {
    static std::map<QString, std::unique_ptr<QObject> (*)()> suites;
    return suites;
}

}  // namespace

bool register_suite(const char* file, std::unique_ptr<QObject> (*make)()) {
    return suites_by_file().emplace(file, make).second;
}

int run_suite(QStringList arguments) {
    const QTemporaryDir cache;
    qputenv("XDG_CACHE_HOME", cache.path().toLocal8Bit());
    const QString name = arguments.size() > 1 ? arguments.takeAt(1) : QString();
    for (const auto& [file, make] : suites_by_file()) {
        if (file.endsWith("tests/" + name + "_test.cpp")) return QTest::qExec(make().get(), arguments);
    }
    qCritical("There is no suite '%s' in this program. `ctest -N` lists them.", qUtf8Printable(name));
    return 2;
}

std::string error_of(const std::function<void()>& work) {
    try {
        work();
    } catch (const Error& error) {
        return error.what();
    }
    return "(no error)";
}

std::string refusal_of(const std::function<void()>& work) {
    try {
        work();
    } catch (const Error& error) {
        return error.causes().empty() ? error.what() : std::string(error.causes().front().code.name());
    }
    return "(no error)";
}

std::string lacking(std::string_view text, std::initializer_list<std::string_view> words) {
    for (const std::string_view word : words) {
        if (text.find(word) == std::string_view::npos) return fmt::format("\"{}\" is not in: {}", word, text);
    }
    return "";
}

}  // namespace shardwright::test

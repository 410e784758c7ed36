#pragma once

#include <QDebug>
#include <QTest>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#if QT_VERSION < QT_VERSION_CHECK(6, 5, 0)
/// Lets QCOMPARE print strings, and containers of them.
inline QDebug operator<<(QDebug debug, const std::string& text) {
    return debug << QString::fromStdString(text);
}
#endif

namespace shardwright::test {

using Names = std::vector<std::string>;

bool register_suite(const char* file, std::unique_ptr<QObject> (*make)());

/// Runs the suite that `arguments[1]` names, such as "core/tensor/box". The other arguments are Qt Test's.
int run_suite(QStringList arguments);

/// The message of the Error that `work` throws, or "(no error)".
[[nodiscard]] std::string error_of(const std::function<void()>& work);

/// The code of the first cause of the Error that `work` throws. The message if it has none, or "(no error)".
[[nodiscard]] std::string refusal_of(const std::function<void()>& work);

/// "" if `text` holds each of `words`; otherwise what is lacking, and the text.
[[nodiscard]] std::string lacking(std::string_view text, std::initializer_list<std::string_view> words);

}  // namespace shardwright::test

#define SHARDWRIGHT_SUITE(Suite)                                            \
    const bool is_##Suite##_registered = shardwright::test::register_suite( \
        __FILE__, []() -> std::unique_ptr<QObject> { return std::make_unique<Suite>(); });

/// Fails unless `text` holds each of the words that follow.
#define VERIFY_MENTIONS(text, ...)                                                      \
    do {                                                                                \
        const std::string what_lacks = shardwright::test::lacking(text, {__VA_ARGS__}); \
        QVERIFY2(what_lacks.empty(), what_lacks.c_str());                               \
    } while (false)

/// Fails unless `expression` throws an Error whose message holds each of the words that follow.
#define VERIFY_REFUSED(expression, ...) \
    VERIFY_MENTIONS(shardwright::test::error_of([&] { static_cast<void>(expression); }), __VA_ARGS__)

#include "tests/support/program.h"

#include <QJsonDocument>
#include <QProcess>

#include "tests/support/places.h"

namespace shardwright::test {

QJsonObject Outcome::json() const {
    return QJsonDocument::fromJson(QByteArray::fromStdString(out)).object();
}

Outcome run_program(const std::string& program, const std::vector<std::string>& arguments) {
    QStringList words;
    for (const std::string& argument : arguments) words << QString::fromStdString(argument);
    QProcessEnvironment environment = QProcessEnvironment::systemEnvironment();
    for (const char* name : {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"}) environment.remove(name);
    QProcess process;
    process.setProcessEnvironment(environment);
    process.start(QString::fromStdString(program), words);
    if (!process.waitForFinished(120'000)) return {-1, "", process.errorString().toStdString()};
    return {process.exitStatus() == QProcess::NormalExit ? process.exitCode() : -1,
            process.readAllStandardOutput().toStdString(), process.readAllStandardError().toStdString()};
}

Outcome run_cli(const std::vector<std::string>& arguments) {
    return run_program(built_program("shardwright"), arguments);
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

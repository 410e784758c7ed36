#include "app/gui/common/job_runner.h"

#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <QCoreApplication>
#include <QSocketNotifier>
#include <cerrno>
#include <utility>

namespace shardwright::gui {
namespace {

/// Puts this thread, and all that it starts, behind the UI thread. A job keeps every core busy, and a repaint would get
/// only its share of one. QThread's priorities do nothing under Linux's default scheduler.
void give_way_to_ui() {
    constexpr int steps = 10;
    ::setpriority(PRIO_PROCESS, ::gettid(), ::getpriority(PRIO_PROCESS, ::getpid()) + steps);
}

/// Wakes the UI thread when any job has ended. It carries nothing, and the job's thread does not touch Qt for it.
int doorbell() {
    static const int descriptor = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (descriptor < 0) qFatal("cannot create an eventfd: %s", qUtf8Printable(qt_error_string(errno)));
    return descriptor;
}

/// Belongs to the UI thread. It silences the bell before any runner looks at its job, so no ring is lost.
const QSocketNotifier* doorbell_listener() {
    static const QSocketNotifier* const listener = [] {
        auto* made = new QSocketNotifier(doorbell(), QSocketNotifier::Read, QCoreApplication::instance());
        QObject::connect(made, &QSocketNotifier::activated, [] {
            eventfd_t rings = 0;
            ::eventfd_read(doorbell(), &rings);
        });
        return made;
    }();
    return listener;
}

}  // namespace

/// All that the two threads share. Once it is posted, the UI thread touches only `progress` until it `has_ended`.
struct JobRunner::Job {
    Progress progress;
    std::function<void(Progress&)> work;
    std::optional<Error> error;
    std::atomic<bool> has_ended = false;

    void run() {
        give_way_to_ui();
        try {
            progress.throw_if_cancelled();
            work(progress);
        } catch (const Error& failure) {
            error = failure;
        } catch (const std::bad_alloc&) {
            error = Error(ErrorKind::io, "out of memory");
        } catch (const std::exception& failure) {
            error = Error(ErrorKind::io, "{}", failure.what());
        }
        work = nullptr;
        has_ended = true;
        ::eventfd_write(doorbell(), 1);
    }
};

JobRunner::JobRunner(QObject* parent) : QObject(parent) {
    pause_.setSingleShot(true);
    connect(&pause_, &QTimer::timeout, this, &JobRunner::postJob);
    connect(doorbell_listener(), &QSocketNotifier::activated, this, &JobRunner::deliverIfEnded);
}

JobRunner::~JobRunner() {
    cancel();
}

void JobRunner::cancel() {
    if (isRunning()) awaited_.job->progress.cancel();
}

void JobRunner::stop() {
    cancel();
    queue_.drain();
}

void JobRunner::abandon() {
    cancel();
    pause_.stop();
    if (std::exchange(awaited_, {}).job) emit runningChanged();
}

Progress::Snapshot JobRunner::snapshot() const {
    return isRunning() ? awaited_.job->progress.snapshot() : Progress::Snapshot();
}

void JobRunner::launch(std::function<void(Progress&)> work, std::function<void()> done, Failed failed) {
    abandon();
    awaited_ = {std::make_shared<Job>(), std::move(done), std::move(failed)};
    awaited_.job->work = std::move(work);
    pause_.interval() > 0 ? pause_.start() : postJob();
    emit runningChanged();
}

void JobRunner::postJob() {
    queue_.post([job = awaited_.job] { job->run(); });
}

void JobRunner::deliverIfEnded() {
    if (!isRunning() || !awaited_.job->has_ended) return;
    const auto [job, done, failed] = std::exchange(awaited_, {});
    emit runningChanged();
    const std::optional<Error>& error = job->error;
    error ? failed(*error) : done();
}

}  // namespace shardwright::gui

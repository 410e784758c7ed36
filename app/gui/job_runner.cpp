#include "app/gui/job_runner.h"

#include <sys/resource.h>
#include <unistd.h>

#include <utility>

namespace shardwright::gui {
namespace {

/// Puts this thread, and all that it starts, behind the UI thread. A job keeps every core busy, and a repaint would get
/// only its share of one. QThread's priorities do nothing under Linux's default scheduler.
void give_way_to_ui() {
    constexpr int steps = 10;
    ::setpriority(PRIO_PROCESS, ::gettid(), ::getpriority(PRIO_PROCESS, ::getpid()) + steps);
}

}  // namespace

JobRunner::JobRunner(QObject* parent) : QObject(parent) {
    pool_.setMaxThreadCount(1);
    pause_.setSingleShot(true);
    connect(&pause_, &QTimer::timeout, this, &JobRunner::startWaiting);
}

JobRunner::~JobRunner() {
    cancel();
    pool_.waitForDone();
}

void JobRunner::cancel() {
    if (progress_) progress_->cancel();
}

void JobRunner::abandon() {
    cancel();
    pause_.stop();
    waiting_ = nullptr;
    if (std::exchange(progress_, nullptr)) emit runningChanged();
}

Progress::Snapshot JobRunner::snapshot() const {
    return progress_ ? progress_->snapshot() : Progress::Snapshot();
}

void JobRunner::startWaiting() {
    pool_.start(std::exchange(waiting_, nullptr));
}

void JobRunner::launch(std::function<Delivery(Progress&)> job, Failed failed) {
    abandon();
    progress_ = std::make_shared<Progress>();
    waiting_ = [this, progress = progress_, job = std::move(job), failed = std::move(failed)] {
        give_way_to_ui();
        Delivery delivery;
        try {
            progress->throw_if_cancelled();
            delivery = job(*progress);
        } catch (const Error& error) {
            delivery = [failed, error] { failed(error); };
        } catch (const std::exception& failure) {
            delivery = [failed, error = Error(ErrorKind::io, "{}", failure.what())] { failed(error); };
        }
        auto deliver = [this, progress, delivery = std::move(delivery)] {
            if (progress != progress_) return;
            progress_.reset();
            emit runningChanged();
            delivery();
        };
        QMetaObject::invokeMethod(this, std::move(deliver), Qt::QueuedConnection);
    };
    pause_.interval() > 0 ? pause_.start() : startWaiting();
    emit runningChanged();
}

}  // namespace shardwright::gui

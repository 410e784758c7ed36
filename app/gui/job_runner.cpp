#include "app/gui/job_runner.h"

namespace shardwright::gui {

JobRunner::JobRunner(QObject* parent) : QObject(parent) {
    pool_.setMaxThreadCount(1);
}

JobRunner::~JobRunner() {
    abandon();
    pool_.waitForDone();
}

void JobRunner::cancel() {
    if (progress_) progress_->cancel();
}

void JobRunner::abandon() {
    cancel();
    progress_.reset();
}

Progress::Snapshot JobRunner::snapshot() const {
    return progress_ ? progress_->snapshot() : Progress::Snapshot();
}

void JobRunner::launch(std::function<Delivery(Progress&)> job, Failed failed) {
    abandon();
    progress_ = std::make_shared<Progress>();
    pool_.start([this, progress = progress_, job = std::move(job), failed = std::move(failed)] {
        Delivery delivery;
        try {
            progress->throw_if_cancelled();
            delivery = job(*progress);
        } catch (const Error& error) {
            delivery = [failed, error] { failed(error); };
        } catch (const std::exception& failure) {
            delivery = [failed, error = Error(ErrorKind::io, "{}", failure.what())] { failed(error); };
        }
        const auto deliver = [this, progress, delivery] {
            if (progress != progress_) return;
            progress_.reset();
            delivery();
        };
        QMetaObject::invokeMethod(this, deliver, Qt::QueuedConnection);
    });
}

}  // namespace shardwright::gui

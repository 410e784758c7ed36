#include "converters/model/model.h"

namespace shardwright {

Model Model::of(Checkpoint checkpoint, std::shared_ptr<const Families> families) {
    Model model{std::move(checkpoint), std::move(families)};
    model.follow_trainer();
    return model;
}

void Model::follow_trainer() {
    config = ModelConfig::of(checkpoint, *families);
    family = families->find(config.model_type());
}

void Model::follow_settings() {
    config = config.updated(checkpoint, *families);
    family = families->find(config.model_type());
}

}  // namespace shardwright

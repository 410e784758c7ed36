#include "converters/model/model.h"

namespace shardwright {

Model Model::of(Checkpoint checkpoint, std::shared_ptr<const Families> families) {
    ModelConfig config = ModelConfig::of(checkpoint, *families);
    const Family* family = families->find(config.model_type());
    return {std::move(checkpoint), std::move(families), std::move(config), family};
}

void Model::follow_settings() {
    config = config.updated(checkpoint, *families);
    family = families->find(config.model_type());
}

}  // namespace shardwright

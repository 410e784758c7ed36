#include "app/gui/welcome/examples.h"

#include <QCoreApplication>
#include <QDir>

namespace shardwright::gui {

std::vector<Example> examples() {
    return {{Page::overview,
             QObject::tr("Overview"),
             QObject::tr("A run that blew up. Find the layer, the rank and the step."),
             {"tiny-blow-up"}},
            {Page::browse,
             QObject::tr("Browse"),
             QObject::tr("A training run of four ranks. Find the NaN in its last step."),
             {"tiny-run"},
             "model.model.layers.1.mlp.up_proj.weight"},
            {Page::compare,
             QObject::tr("Compare"),
             QObject::tr("See what changed between two steps of that run."),
             {"tiny-run"}},
            {Page::convert,
             QObject::tr("Convert"),
             QObject::tr("Reshard a Llama and its Adam state from four ranks to six."),
             {"tiny-llama"},
             {},
             "fsdp=3,tp=2"},
            {Page::merge,
             QObject::tr("Merge LoRA"),
             QObject::tr("Fold an adapter into its base. PEFT's own merge is there too."),
             {"tiny-lora/base", "tiny-lora/adapter", "tiny-lora/merged"}},
            {Page::validate,
             QObject::tr("Validate"),
             QObject::tr("Check that run's last step, and follow each finding to its place."),
             {"tiny-run"}}};
}

const QString& examples_folder() {
    static const QString folder = [] {
        const QString above = QDir::cleanPath(QCoreApplication::applicationDirPath() + "/..");
        const QString installed = above + "/share/shardwright/examples";
        return QDir(installed).exists() ? installed : above + "/examples";
    }();
    return folder;
}

}  // namespace shardwright::gui

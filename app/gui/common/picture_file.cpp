#include "app/gui/common/picture_file.h"

#include <QBuffer>

#include "core/base/error.h"
#include "core/storage/local/staged_target.h"

namespace shardwright::gui {

void save_picture(const QImage& picture, const std::filesystem::path& target) {
    QBuffer png;
    if (!picture.save(&png, "PNG")) throw Error(ErrorKind::io, "cannot make a picture for {}", target.string());
    write_whole_file(target, png.data().toStdString());
}

}  // namespace shardwright::gui

#include <new>

#include "app/cli/arguments.h"
#include "app/cli/interruption.h"
#include "app/cli/terminal.h"
#include "core/base/error.h"

int main(int argc, char** argv) {
    using namespace shardwright;
    using namespace shardwright::cli;
    try {
        const std::optional<Arguments> arguments = parse_arguments(argc, argv);
        if (!arguments) return exit_fine;
        const int status =
            std::visit([&](const auto& command) { return run(command, arguments->output); }, arguments->command);
        flush_output();
        return status;
    } catch (const Error& error) {
        print_error(error.kind() == ErrorKind::cancelled ? "interrupted; the target is as it was before"
                                                         : error.what());
    } catch (const std::bad_alloc&) {
        print_error("out of memory");
    } catch (const std::exception& failure) {
        print_error(failure.what());
    }
    Interruption::pass_on();
    return exit_trouble;
}

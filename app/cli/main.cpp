#include <new>

#include "app/cli/arguments.h"
#include "app/cli/interruption.h"
#include "app/cli/terminal.h"
#include "core/base/error.h"

int main(int argc, char** argv) {
    using namespace shardwright;
    using namespace shardwright::cli;
    try {
        const std::optional<Invocation> invocation = parse_arguments(argc, argv);
        if (!invocation) return exit_fine;
        const int status = invocation->command->run(invocation->common);
        flush_output();
        return status;
    } catch (const Error& error) {
        print_error(error.kind() == ErrorKind::cancelled ? "interrupted; any target is as it was before"
                                                         : error.what());
    } catch (const std::bad_alloc&) {
        print_error("out of memory");
    } catch (const std::exception& failure) {
        print_error(failure.what());
    }
    Interruption::pass_on();
    return exit_trouble;
}

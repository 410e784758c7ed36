#include <fcntl.h>
#include <unistd.h>

#include <new>

#include "app/cli/arguments.h"
#include "app/cli/interruption.h"
#include "app/cli/terminal.h"
#include "app/launch/journal_writer.h"
#include "core/base/error.h"

namespace {

/// A file would otherwise get the number of a closed standard stream, and with it all that is printed.
void occupy_standard_streams() {
    int descriptor = 0;
    do {
        descriptor = ::open("/dev/null", O_RDONLY);
    } while (descriptor >= 0 && descriptor <= STDERR_FILENO);
    if (descriptor >= 0) ::close(descriptor);
}

}  // namespace

int main(int argc, char** argv) {
    using namespace shardwright;
    using namespace shardwright::cli;
    occupy_standard_streams();
    launch::JournalWriter journal;
    try {
        std::optional<Invocation> invocation = parse_arguments(argc, argv);
        if (!invocation) return exit_fine;
        set_verbose(invocation->common.verbose);
        invocation->common.journal = &journal;
        const int status = invocation->command->run(invocation->common);
        flush_output();
        journal.end(status == exit_fine ? launch::JobState::succeeded : launch::JobState::failed);
        return status;
    } catch (const Error& error) {
        error.kind() == ErrorKind::cancelled ? print_error("interrupted; any target is as it was before")
                                             : print_error(error);
        journal.end(error);
    } catch (const std::bad_alloc&) {
        print_error("out of memory");
        journal.end(Error(ErrorKind::io, "out of memory"));
    } catch (const std::exception& failure) {
        print_error(failure.what());
        journal.end(Error(ErrorKind::io, "{}", failure.what()));
    }
    Interruption::pass_on();
    return exit_trouble;
}

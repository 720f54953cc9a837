#include "base/error.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/models/catalogue.h"
#include "cli/models/files.h"
#include "cli/terminal.h"

namespace terrace::cli {

void run_pull(const Arguments& arguments) {
  if (arguments.model.empty()) return print_catalogue(arguments.engine, arguments.json);
  ModelFiles files(arguments.model);
  if (!files.is_of_hub()) fail("{} is a file or folder here, so there is nothing to download", arguments.model);
  const model::Purpose purpose = files.prepare(arguments.engine);
  if (purpose == model::Purpose::chat) files.warn_unless_fits(arguments.engine);
  print(harmless_line(files.download().string()) + "\n");
  if (is_terminal(stderr)) {
    print_aside(fmt::format("It is ready: terrace {} -m {}\n", purpose == model::Purpose::chat ? "chat" : "serve",
                            harmless_line(arguments.model)));
  }
}

}  // namespace terrace::cli

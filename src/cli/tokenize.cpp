#include "base/error.h"
#include "cli/commands.h"
#include "cli/loading.h"
#include "cli/terminal.h"

namespace terrace::cli {

void run_tokenize(const Arguments& arguments) {
  ModelFiles files(arguments.model);
  const Tokenizer tokenizer = load_text_assets(files.preview()).tokenizer;
  const EncodeOptions options{.add_boundaries = !arguments.tokenize.no_boundaries,
                              .match_control = !arguments.tokenize.no_control};
  std::string result;
  for (const int32_t token : tokenizer.encode(read_input_text(arguments.input), options)) {
    if (arguments.tokenize.pieces) {
      result += fmt::format("{:6} '{}'\n", token, harmless_line(tokenizer.spelling(token)));
    } else {
      result += fmt::format("{}{}", result.empty() ? "" : " ", token);
    }
  }
  if (!arguments.tokenize.pieces) result += '\n';
  print(result);
}

}  // namespace terrace::cli

// Answers each line of standard input: chat [MODEL]

#include <terrace/model.h>

#include <iostream>

int main(int count, char** words) try {
  const terrace::Model model(count > 1 ? words[1] : "hf:HuggingFaceTB/SmolLM2-135M-Instruct");
  const auto show = [](std::string_view text) { std::cout << text << std::flush; };

  terrace::Chat chat;
  for (std::string line; std::getline(std::cin, line);) {
    chat.messages.push_back({.text = line});
    chat.messages.push_back(model.chat(chat, {.on_text = show}).message);
    show("\n");
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Continues a prompt with a language model that Python has saved.
//
//   generate FOLDER COUNT ID...
#include <pumice/pumice.h>

#include <iostream>
#include <string>

int main(int argc, char** argv) {
  if (argc < 4) {
    std::cerr << "usage: generate FOLDER COUNT ID...\n";
    return 2;
  }
  try {
    pumice::TokenIds prompt;
    for (int i = 3; i < argc; ++i) prompt.push_back(std::stoll(argv[i]));
    const auto model = pumice::LanguageModel::load(argv[1]);
    pumice::TokenStream stream = model.generate(prompt, std::stoll(argv[2]));
    while (const auto token = stream.next()) std::cout << *token << std::endl;  // NOLINT(*-endl)
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace pumice::cli {

struct Request {
  std::filesystem::path model;
  std::map<std::string, std::string> settings;  ///< for Options::set
  std::vector<std::string> inputs;
  std::filesystem::path output;
  std::filesystem::path trace;
  std::vector<std::int64_t> prompt;
  std::int64_t max_new_tokens = 32;
  bool json = false;
  bool dot = false;
};

void list_devices();
void check(const Request& request);
void inspect(const Request& request);
void run(const Request& request);
void generate(const Request& request);
void bench(const Request& request);
void profile(const Request& request);

}  // namespace pumice::cli

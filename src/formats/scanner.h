#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <string_view>

namespace pumice::formats {

/// The tokens of an expression that Python printed.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}
  virtual ~Scanner() = default;

 protected:
  [[noreturn]] virtual void malformed() const = 0;

  /// A token that ends in a letter must end a word.
  bool is_next(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    const bool goes_on = rest_.size() > token.size() && is_letter(rest_[token.size()]);
    return rest_.starts_with(token) && !(goes_on && is_letter(token.back()));
  }

  bool accept(std::string_view token) {
    if (!is_next(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) malformed();
  }

  std::string_view word() {
    const std::string_view found(rest_.begin(), std::ranges::find_if_not(rest_, is_letter));
    if (found.empty()) malformed();
    rest_.remove_prefix(found.size());
    return found;
  }

  bool is_at_digit() const { return !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '9'; }

  template <typename Number>
  Number number() {
    Number value{};
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{}) malformed();
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  std::string_view rest_;

 private:
  /// Bytes beyond ASCII are parts of letters.
  static bool is_letter(unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c > 127; }
};

}  // namespace pumice::formats

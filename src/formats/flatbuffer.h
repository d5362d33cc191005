// FlatBuffers without generated code. The library's verifier checks each part before it is read.
#pragma once

#include <flatbuffers/base.h>
#include <flatbuffers/table.h>
#include <flatbuffers/verifier.h>

#include <cstring>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/platform.h"

namespace pumice::formats {

/// `size` bytes from `offset`, which must lie within `bytes`.
inline Bytes checked_part(const Bytes& bytes, std::uint64_t offset, std::uint64_t size) {
  if (offset > bytes.data.size() || size > bytes.data.size() - offset) {
    fail("the file is cut short or damaged: {} bytes at {} do not lie within {}", size, offset,
         bytes.data.size());
  }
  return bytes.part(offset, size);
}

/// A field of a header.
template <typename T>
T number_at(const Bytes& bytes, std::uint64_t offset) {
  T number;
  std::memcpy(&number, checked_part(bytes, offset, sizeof(T)).in_memory().data.data(), sizeof(T));
  return number;
}

/// The four characters with which a header names its kind.
inline std::string tag_at(const Bytes& bytes, std::uint64_t offset) {
  return std::string(checked_part(bytes, offset, 4).in_memory().text());
}

/// A field's position in its table's schema, where a union counts twice. It must have a name.
struct Field {
  template <typename Name>
    requires std::is_enum_v<Name>
  Field(Name name) : number(name) {}  // NOLINT(*-explicit-*)
  int number;
};

/// A table. An absent table has no fields, and an absent field has its default.
class Record {
 public:
  Record() = default;

  /// The root. All of `buffer` is read, so it should end where the FlatBuffer does.
  Record(const Bytes& buffer, std::string_view identifier) : buffer_(buffer.in_memory(kMostBytes)) {
    const std::string found = tag_at(buffer_, 4);
    if (found != identifier)
      unsupported("the format is {:?}, and Pumice reads {:?}", found, identifier);
    require(reinterpret_cast<std::uintptr_t>(start()) % sizeof(std::uint64_t) == 0);
    *this = pointed_to(start());
  }

  explicit operator bool() const { return table_ != nullptr; }

  template <typename T>
  T number(Field field, T fallback = 0) const {
    if (table_ == nullptr) return fallback;
    require(table_->VerifyField<T>(verifier(), slot(field), sizeof(T)));
    return table_->GetField<T>(slot(field), fallback);
  }

  /// The memory of a vector of `T`, or of a string.
  template <typename T = std::uint8_t>
  Bytes bytes(Field field) const {
    if (table_ == nullptr) return {};
    require(table_->VerifyOffset(verifier(), slot(field)));
    const auto* vector = table_->GetPointer<const flatbuffers::Vector<T>*>(slot(field));
    if (vector == nullptr) return {};
    require(verifier().VerifyVector(vector));
    return buffer_.part(vector->Data() - start(), vector->size() * sizeof(T));
  }

  /// Names end up in messages, so they must be UTF-8. fmt escapes the bytes that are not.
  std::string text(Field field) const {
    const std::string_view all = bytes(field).text();
    require(fmt::format("{:?}", all).find("\\x") == std::string::npos);
    return std::string(all);
  }

  template <typename T>
  std::vector<T> numbers(Field field) const {
    const auto data = bytes<T>(field).data;
    std::vector<T> all(data.size() / sizeof(T));
    if (!all.empty()) std::memcpy(all.data(), data.data(), data.size());
    return all;
  }

  Record child(Field field) const {
    const std::uint8_t* offset = table_ != nullptr ? table_->GetAddressOf(slot(field)) : nullptr;
    return offset != nullptr ? pointed_to(offset) : Record();
  }

  std::vector<Record> children(Field field) const {
    const auto offsets = bytes<flatbuffers::uoffset_t>(field).data;
    std::vector<Record> all;
    for (std::size_t i = 0; i < offsets.size(); i += sizeof(flatbuffers::uoffset_t))
      all.push_back(pointed_to(reinterpret_cast<const std::uint8_t*>(&offsets[i])));
    return all;
  }

 private:
  static constexpr std::size_t kMostBytes = FLATBUFFERS_MAX_BUFFER_SIZE - 1;

  static void require(bool verified) {
    if (!verified) fail("the file is damaged: its FlatBuffer does not verify");
  }
  static flatbuffers::voffset_t slot(Field field) {
    return static_cast<flatbuffers::voffset_t>((field.number + 2) * sizeof(flatbuffers::voffset_t));
  }
  const std::uint8_t* start() const {
    return reinterpret_cast<const std::uint8_t*>(buffer_.data.data());
  }
  flatbuffers::Verifier verifier() const { return {start(), buffer_.data.size()}; }

  Record pointed_to(const std::uint8_t* offset) const {
    flatbuffers::Verifier checks = verifier();
    const std::size_t distance = checks.VerifyOffset<flatbuffers::uoffset_t>(offset - start());
    require(distance != 0);
    Record record = *this;
    record.table_ = reinterpret_cast<const flatbuffers::Table*>(offset + distance);
    require(record.table_->VerifyTableStart(checks));
    return record;
  }

  Bytes buffer_;
  const flatbuffers::Table* table_ = nullptr;
};

/// The entry that the file refers to by its position.
template <typename T>
const T& entry(const std::vector<T>& all, std::int64_t position, std::string_view what) {
  if (position < 0 || position >= std::ssize(all))
    fail("the file is damaged: it has no {} {}", what, position);
  return all[position];
}

}  // namespace pumice::formats

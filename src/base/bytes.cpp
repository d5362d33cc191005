#include "base/bytes.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/platform.h"

namespace pumice {
namespace {

class Joined final : public ByteSource {
 public:
  Joined(std::vector<Bytes> parts, std::string identity)
      : parts_(std::move(parts)), identity_(std::move(identity)) {
    std::size_t size = 0;
    for (const Bytes& part : parts_) ends_.push_back(size += part.data.size());
    addresses_ = reserve_addresses(size);
  }

  std::span<const std::byte> data() const { return addresses_.data; }
  std::string identity(const std::byte* from) const override {
    return fmt::format("{} from {}", identity_, from - data().data());
  }

  void read(const std::byte* from, std::span<std::byte> to) const override {
    std::size_t offset = from - data().data();
    for (auto i = std::ranges::upper_bound(ends_, offset) - ends_.begin(); !to.empty(); ++i) {
      const std::size_t left = ends_[i] - offset;
      const std::size_t size = std::min(left, to.size());
      parts_[i].part(parts_[i].data.size() - left, size).copy_to(to.data());
      offset += size;
      to = to.subspan(size);
    }
  }

  void verify() const override {
    const ByteSource* last = nullptr;
    for (const Bytes& part : parts_)
      if (std::exchange(last, part.source) != part.source) part.verify();
  }

 private:
  std::vector<Bytes> parts_;
  std::string identity_;
  std::vector<std::size_t> ends_;
  Bytes addresses_;
};

}  // namespace

Bytes Bytes::joined(std::vector<Bytes> parts, std::string identity) {
  const auto source = std::make_shared<const Joined>(std::move(parts), std::move(identity));
  return {source, source->data(), source.get()};
}

std::shared_ptr<std::byte> allocate_on_host(std::size_t bytes) {
  auto* data = static_cast<std::byte*>(::operator new(bytes, std::nothrow));
  if (data == nullptr) no_room("cannot allocate {} bytes of host memory", bytes);
  prefer_huge_pages({data, bytes});
  return {data, [](std::byte* used) { ::operator delete(used); }};
}

Bytes Bytes::of(std::string text) {
  const auto kept = std::make_shared<const std::string>(std::move(text));
  return {kept, std::as_bytes(std::span(*kept))};
}

Bytes Bytes::in_memory(std::size_t most) const {
  Bytes wanted = part(0, std::min(most, data.size()));
  if (source == nullptr) return wanted;
  const std::shared_ptr<std::byte> copy = allocate_on_host(wanted.data.size());
  wanted.copy_to(copy.get());
  verify();
  return {copy, {copy.get(), wanted.data.size()}};
}

std::string Bytes::identity() const {
  return source != nullptr ? source->identity(data.data()) : "";
}

void Bytes::copy_to(std::byte* to) const {
  if (source != nullptr) return source->read(data.data(), {to, data.size()});
  std::ranges::copy(data, to);
}

void Bytes::for_each_piece(
    const std::function<void(std::size_t, std::span<const std::byte>)>& use) const {
  if (source == nullptr) return use(0, data);
  constexpr std::size_t kPieceBytes = 256 << 10;
  const std::shared_ptr<std::byte> piece = allocate_on_host(std::min(data.size(), kPieceBytes));
  for (std::size_t done = 0; done < data.size(); done += kPieceBytes) {
    const std::size_t size = std::min(data.size() - done, kPieceBytes);
    part(done, size).copy_to(piece.get());
    use(done, {piece.get(), size});
  }
}

void Bytes::verify() const {
  if (source != nullptr) source->verify();
}

}  // namespace pumice

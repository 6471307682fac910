// The bytes of a stream that its peer has not acknowledged, kept so that they can be sent again. A long piece is only
// borrowed from its owner at first, and is copied if the owner wants it back before the acknowledgement has come.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail::wire {

// The memory for the copies of all of a rank's streams. The page that was freed last is used first, since it is still
// in the cache.
class page_pool {
 public:
  static constexpr std::size_t page_bytes = 16 << 10;
  static constexpr std::size_t budget = 32 << 20;
  using page = std::unique_ptr<std::array<std::byte, page_bytes>>;

  page take() {
    ++in_use_;
    if (free_.empty()) return std::make_unique_for_overwrite<page::element_type>();
    page last = std::move(free_.back());
    free_.pop_back();
    return last;
  }

  void give_back(page unused) {
    --in_use_;
    if (in_use_ + free_.size() < budget / page_bytes) free_.push_back(std::move(unused));
  }

  [[nodiscard]] bool over_budget() const { return in_use_ >= budget / page_bytes; }

 private:
  std::vector<page> free_;
  std::size_t in_use_ = 0;
};

// Positions count bytes from the start of the stream.
class send_buffer {
 public:
  explicit send_buffer(page_pool& pool) : pool_{pool} {}
  send_buffer(const send_buffer&) = delete;
  send_buffer& operator=(const send_buffer&) = delete;
  ~send_buffer() { discard_before(end_); }

  [[nodiscard]] std::uint64_t end() const { return end_; }
  [[nodiscard]] std::size_t bytes_in_pages() const { return pages_held_ * page_bytes; }

  void append_copy(std::span<const std::byte> bytes) {
    store(end_, bytes);
    end_ += bytes.size();
  }

  void append_borrowed(std::span<const std::byte> bytes) {
    borrowed_.push_back({end_, bytes});
    end_ += bytes.size();
  }

  // Fills `pieces` with as much of the range as they hold, and returns how many it has used.
  [[nodiscard]] std::size_t gather(std::uint64_t from, std::uint64_t to, std::span<iovec> pieces) const {
    auto next = std::ranges::upper_bound(borrowed_, from, {}, &borrowed_range::end);
    std::size_t used = 0;
    for (; from < to && used < pieces.size(); ++used) {
      std::span<const std::byte> piece;
      if (next != borrowed_.end() && next->start <= from) {
        piece = next->bytes.subspan(from - next->start);
        ++next;
      } else {
        piece = std::span{*pages_[(from / page_bytes) - first_page_]}.subspan(from % page_bytes);
        if (next != borrowed_.end()) piece = piece.first(std::min<std::size_t>(piece.size(), next->start - from));
      }
      pieces[used] = {const_cast<std::byte*>(piece.data()), std::min<std::size_t>(piece.size(), to - from)};
      from += pieces[used].iov_len;
    }
    return used;
  }

  [[nodiscard]] std::size_t borrowed_before(std::uint64_t position) const {
    std::size_t total = 0;
    for (auto each = borrowed_.begin(); each != borrowed_.end() && each->start < position; ++each)
      total += each->bytes.size();
    return total;
  }

  // Copies up to `limit` of the borrowed bytes before `position`. It takes the last ones, since the acknowledgement may
  // yet spare it the first.
  void copy_borrowed(std::uint64_t position, std::size_t limit) {
    auto after = std::ranges::lower_bound(borrowed_, position, {}, &borrowed_range::start);
    while (after != borrowed_.begin() && limit != 0) {
      borrowed_range& last = *std::prev(after);
      const std::size_t bytes = std::min(limit, last.bytes.size());
      store(last.end() - bytes, last.bytes.last(bytes));
      last.bytes = last.bytes.first(last.bytes.size() - bytes);
      limit -= bytes;
      if (last.bytes.empty()) after = borrowed_.erase(std::prev(after));
    }
  }

  void discard_before(std::uint64_t position) {
    while (!borrowed_.empty() && borrowed_.front().end() <= position) borrowed_.pop_front();
    if (!borrowed_.empty() && borrowed_.front().start < position)
      borrowed_.front() = {position, borrowed_.front().bytes.last(borrowed_.front().end() - position)};
    for (; !pages_.empty() && (first_page_ < position / page_bytes || position == end_); ++first_page_) {
      if (pages_.front()) {
        pool_.give_back(std::move(pages_.front()));
        --pages_held_;
      }
      pages_.pop_front();
    }
    if (pages_.empty()) first_page_ = position / page_bytes;
  }

 private:
  static constexpr std::size_t page_bytes = page_pool::page_bytes;

  struct borrowed_range {
    std::uint64_t start;
    std::span<const std::byte> bytes;

    [[nodiscard]] std::uint64_t end() const { return start + bytes.size(); }
  };

  void store(std::uint64_t position, std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const std::size_t index = (position / page_bytes) - first_page_;
      while (pages_.size() <= index) pages_.emplace_back();
      if (!pages_[index]) {
        pages_[index] = pool_.take();
        ++pages_held_;
      }
      const std::size_t length = std::min<std::size_t>(bytes.size(), page_bytes - (position % page_bytes));
      std::memcpy(pages_[index]->data() + (position % page_bytes), bytes.data(), length);
      position += length;
      bytes = bytes.subspan(length);
    }
  }

  page_pool& pool_;
  std::uint64_t end_ = 0;
  std::deque<page_pool::page> pages_;  // by position, from `first_page_` on; null where all bytes are borrowed
  std::uint64_t first_page_ = 0;
  std::size_t pages_held_ = 0;
  std::deque<borrowed_range> borrowed_;  // in order
};

}  // namespace rondo::detail::wire

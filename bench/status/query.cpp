#include "query.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <rondo/control/status/status_file.hpp>
#include <rondo/os/thread.hpp>
#include <stdexcept>
#include <tuple>
#include <utility>

namespace status_tool {
namespace {

using namespace rondo::detail;

// The tool's end of one rank's status file.
class status_client {
 public:
  explicit status_client(os::descriptor file) : file_{std::move(file)} {
    if (read(0, status_file::magic.size()) != status_file::magic) wire::reader::malformed();
    if (const auto version = field<std::uint32_t>(status_file::version_at); version != status_file::version)
      throw std::runtime_error{text("its status format is version ", version, ", and this tool reads version ",
                                    status_file::version, "; use the rondo-status of the job's own release")};
    const std::optional<std::string> first = next_record();
    wire::reader in{first ? std::string_view{*first} : ""};
    roster = job_roster::read(in);
    reports_at_ = position_;
  }

  void request() {
    query_before_ = query_ = field<std::uint64_t>(status_file::query_at);
    os::check(::pwrite(file_.get(), "\1", 1, status_file::request_at), "write to a status file");
  }

  // The records that have arrived since the last call. If another tool has started a query meanwhile, what was read
  // may mix the two, so it is dropped and the new query's reports serve.
  std::vector<std::string> take_reports() {
    const auto query = field<std::uint64_t>(status_file::query_at);
    if (query == query_before_) return {};
    if (std::exchange(query_, query) != query) position_ = reports_at_;
    std::vector<std::string> records;
    while (std::optional<std::string> record = next_record()) records.push_back(std::move(*record));
    if (field<std::uint64_t>(status_file::query_at) != query) records.clear();
    return records;
  }

  job_roster roster;

 private:
  // It is shorter than `bytes` at the end of the file.
  [[nodiscard]] std::string read(off_t at, std::size_t bytes) const {
    const off_t size = os::check(::lseek(file_.get(), 0, SEEK_END), "read a status file");
    std::string content(std::min(bytes, static_cast<std::size_t>(std::max<off_t>(size - at, 0))), '\0');
    const ssize_t got = os::check(::pread(file_.get(), content.data(), content.size(), at), "read a status file");
    content.resize(static_cast<std::size_t>(got));
    return content;
  }

  template <class Number>
  [[nodiscard]] Number field(off_t at) const {
    Number number = 0;
    if (const std::string bytes = read(at, sizeof number); bytes.size() == sizeof number)
      std::memcpy(&number, bytes.data(), sizeof number);
    return number;
  }

  std::optional<std::string> next_record() {
    const auto length = field<std::uint32_t>(position_);
    std::string record = read(position_ + off_t{sizeof length}, length);
    if (length == 0 || record.size() != length) return std::nullopt;
    position_ += off_t{sizeof length} + length;
    return record;
  }

  os::descriptor file_;
  off_t position_ = status_file::records_at, reports_at_ = 0;
  std::uint64_t query_before_ = 0, query_ = 0;
};

class job_query {
 public:
  explicit job_query(const local_job& job) : answers{job.id, job.program}, job_{job} {}

  // Returns false when there is nothing more to wait for.
  bool advance() {
    const instant now = clock::now();
    if (started_ == instant{}) start(now);
    for (status_client& client : asked_)
      for (const std::string& record : client.take_reports()) take(record, now);
    if (has_gateway_) return now < deadline();
    if (now >= next_request_ && !unasked_.empty()) ask_next(now);
    if (!unasked_.empty()) return now - started_ < time_to_start;
    return now - started_ < time_to_start && std::ranges::any_of(
                                                 job_.ranks,
                                                 [&](const local_rank& each) {
                                                   return answers.running.contains(each.rank) &&
                                                          !answers.reports.contains(each.rank) && each.is_in_job();
                                                 });
  }

  [[nodiscard]] bool has_ended() const {
    return answers.roster.ranks.empty() ||
           (answers.reports.empty() && std::ranges::none_of(job_.ranks, &local_rank::is_in_job));
  }

  job_answers answers;

 private:
  static constexpr interval time_to_start = 3s;

  void start(instant now) {
    started_ = now;
    for (const local_rank& each : job_.ranks) {
      if (answers.roster.ranks.empty())
        if (const std::optional<status_client> client = connect(each)) answers.roster = client->roster;
      if (each.is_stopped()) {
        answers.stopped.insert(each.rank);
      } else {
        answers.running.insert(each.rank);
        unasked_.push_back(&each);
      }
    }
  }

  // A file that is still empty is being made.
  static std::optional<status_client> connect(const local_rank& rank) {
    os::descriptor file = rank.open_file();
    if (!file || ::lseek(file.get(), 0, SEEK_END) == 0) return std::nullopt;
    return status_client{std::move(file)};
  }

  // A rank looks for a request every 100 ms. One that takes much longer may be frozen, so another is asked too.
  void ask_next(instant now) {
    std::optional<status_client> client = connect(*unasked_.front());
    unasked_.pop_front();
    if (!client) return;
    client->request();
    asked_.push_back(std::move(*client));
    next_request_ = now + 250ms;
  }

  void take(std::string_view record, instant now) {
    const auto size = static_cast<int>(answers.roster.ranks.size());
    wire::reader outer{record};
    const int rank = outer.index(size);
    wire::reader in{outer.view()};
    const rank_report report = rank_report::read(in, size);
    if (!answers.reports.try_emplace(rank, report).second) return;
    if (!has_gateway_) first_news_ = now;
    last_news_ = now;

    // A rank that the others have dropped hears from none of them, so its view of them is worth nothing.
    const bool is_dropped = std::ranges::count(report.absent, rank, &absence::rank) != 0;
    has_gateway_ |= !is_dropped;
    for (const absence& said : report.absent) {
      if (is_dropped && said.rank != rank) continue;
      absence& known = answers.absent.try_emplace(said.rank, said).first->second;
      // Of a silent rank's neighbours, the one that has heard it last knows best.
      if (said.how > known.how || (said.how == known.how && said.silent_for < known.silent_for)) known = said;
    }
  }

  // Until when a missing report may still come. Each report extends that, so a large job gets the time that it needs.
  [[nodiscard]] instant deadline() const {
    instant latest{};
    for (int rank = 0; rank < std::ssize(answers.roster.ranks); ++rank) {
      if (answers.reports.contains(rank) || answers.stopped.contains(rank)) continue;
      if (const auto said = answers.absent.find(rank); said == answers.absent.end()) {
        latest =
            std::max({latest, first_news_ + (answers.running.contains(rank) ? 2000ms : 500ms), last_news_ + 200ms});
      } else if (said->second.how == absence::kind::silent) {
        latest = std::max(latest, last_news_ + 200ms);  // only one link to it may be down
      }
    }
    return latest;
  }

  const local_job& job_;
  std::list<const local_rank*> unasked_;
  std::vector<status_client> asked_;
  bool has_gateway_ = false;  // a rank that is in touch with the others has answered
  instant started_, next_request_, first_news_, last_news_;
};

}  // namespace

query_result ask(const std::vector<local_job>& jobs) {
  query_result result;
  std::list<job_query> queries{jobs.begin(), jobs.end()};
  const auto is_over = [&](job_query& query) {
    try {
      if (query.advance()) return false;
      if (!query.has_ended()) result.jobs.push_back(std::move(query.answers));
    } catch (const rondo::error& problem) {
      result.problems.push_back(text("cannot read job ", query.answers.id, ": ", problem.message()));
    } catch (const std::runtime_error& problem) {
      result.problems.push_back(text("cannot read job ", query.answers.id, ": ", problem.what()));
    }
    return true;
  };
  for (queries.remove_if(is_over); !queries.empty(); queries.remove_if(is_over)) os::sleep_for(5ms);
  std::ranges::sort(result.jobs, {}, [](const job_answers& job) { return std::tie(job.roster.started, job.id); });
  return result;
}

}  // namespace status_tool

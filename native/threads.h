// One pool of threads for the process, kept between calls. A child of fork() starts its own.
#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace tokenbundle {

constexpr size_t kMaxThreads = 256;

// The cores that this process may run on, and has time for under a container's quota.
size_t usable_cores();

// How many cores a process's control groups give it time for, rounded up. `root` goes before /proc and /sys.
size_t quota_in_cores(const std::string& root);

// Runs `job` on the calling thread and on up to `threads - 1` others, and rethrows the first exception. Fewer may take
// part, for instance while another caller has the pool, so the job must take its work from a shared queue.
void run_on_threads(size_t threads, const std::function<void()>& job);

}  // namespace tokenbundle

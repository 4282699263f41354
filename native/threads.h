// One pool of threads for the process, kept between calls. A child of fork() starts its own.
#pragma once

#include <cstddef>
#include <functional>

namespace tokenbundle {

constexpr size_t kMaxThreads = 256;

// The cores that this process may run on.
size_t usable_cores();

// Runs `job` on the calling thread and on up to `threads - 1` others, and rethrows the first exception. Fewer may take
// part, for instance while another caller has the pool, so the job must take its work from a shared queue.
void run_on_threads(size_t threads, const std::function<void()>& job);

}  // namespace tokenbundle

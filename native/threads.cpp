#include "threads.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#ifndef _WIN32
#include <pthread.h>
#include <sched.h>
#endif

namespace tokenbundle {
namespace {

class Pool {
public:
    void run(size_t helpers, const std::function<void()>& job) {
        std::unique_lock lock(mutex_);
        if (job_) {
            lock.unlock();
            return job();
        }
        try {
            for (; threads_ < helpers; ++threads_) std::thread([this] { serve(); }).detach();
        } catch (const std::system_error&) {
            // The system allows no more threads. Those that exist do the work.
        }
        job_ = &job;
        wanted_ = helpers;
        wake_.notify_all();
        take_part(lock);
        wanted_ = 0;
        finished_.wait(lock, [&] { return running_ == 0; });
        job_ = nullptr;
        if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
    }

private:
    void serve() {
        for (std::unique_lock lock(mutex_);;) {
            wake_.wait(lock, [&] { return wanted_ > 0; });
            --wanted_;
            take_part(lock);
            finished_.notify_one();
        }
    }

    void take_part(std::unique_lock<std::mutex>& lock) {
        const std::function<void()>& job = *job_;
        std::exception_ptr error;
        ++running_;
        lock.unlock();
        try {
            job();
        } catch (...) {
            error = std::current_exception();
        }
        lock.lock();
        --running_;
        if (!error_) error_ = error;
    }

    std::mutex mutex_;
    std::condition_variable wake_, finished_;
    const std::function<void()>* job_ = nullptr;
    size_t threads_ = 0, wanted_ = 0, running_ = 0;
    std::exception_ptr error_;
};

// Never destroyed: its threads outlive main(). After fork() they are gone and its mutex may be held, so it is dropped.
Pool* pool = [] {
#ifndef _WIN32
    pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
#endif
    return new Pool;
}();

[[maybe_unused]] const size_t quota = quota_in_cores("");

}  // namespace

size_t quota_in_cores(const std::string& root) {
    size_t cores = kMaxThreads;
    const auto limit = [&](std::istream&& quota_file, const std::string& period_name) {
        long long quota = 0, period = 0;  // No quota is "max" in version 2, and -1 in version 1.
        if (!(quota_file >> quota) || quota <= 0) return;
        if (!(quota_file >> period)) std::ifstream(period_name) >> period;
        if (period > 0) cores = std::min(cores, static_cast<size_t>((quota - 1) / period + 1));
    };
    std::ifstream groups(root + "/proc/self/cgroup");
    for (std::string line; std::getline(groups, line);) {  // "0::/path", or in version 1 "4:cpu,cpuacct:/path"
        const size_t first = line.find(':'), second = line.find(':', first + 1);
        if (second == std::string::npos) continue;
        const std::string controllers = ',' + line.substr(first + 1, second - first - 1) + ',';
        // Each group above has its say. In a container the mount starts at its own group, whatever the path is.
        for (std::string path = line.substr(second + 1);; path.erase(path.rfind('/'))) {
            const std::string old = root + "/sys/fs/cgroup/cpu" + path + "/cpu.cfs_";
            if (controllers == ",,") limit(std::ifstream(root + "/sys/fs/cgroup" + path + "/cpu.max"), "");
            if (controllers.find(",cpu,") != std::string::npos) limit(std::ifstream(old + "quota_us"), old + "period_us");
            if (path.find('/') == std::string::npos) break;
        }
    }
    return cores;
}

size_t usable_cores() {
#ifdef __linux__
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0) return std::min(static_cast<size_t>(CPU_COUNT(&cores)), quota);
#endif
    return std::max(1u, std::thread::hardware_concurrency());
}

void run_on_threads(size_t threads, const std::function<void()>& job) {
    if (threads <= 1) return job();
    pool->run(std::min(threads, kMaxThreads) - 1, job);
}

}  // namespace tokenbundle

#include "threads.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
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

}  // namespace

size_t usable_cores() {
#ifdef __linux__
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) == 0) return static_cast<size_t>(CPU_COUNT(&cores));
#endif
    return std::max(1u, std::thread::hardware_concurrency());
}

void run_on_threads(size_t threads, const std::function<void()>& job) {
    if (threads <= 1) return job();
    pool->run(std::min(threads, kMaxThreads) - 1, job);
}

}  // namespace tokenbundle

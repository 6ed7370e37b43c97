// A queue of launches and copies, which a host thread of its own works through.
#ifndef FURL_TESTS_EMULATOR_STREAM_H
#define FURL_TESTS_EMULATOR_STREAM_H

#include <condition_variable>
#include <thread>

#include "emulator/machine.h"

namespace emulator
{

// One or the other.
struct operation {
    std::shared_ptr<const launch> request;
    std::function<void()> action;
};

class stream
{
  public:
    stream(const settings &options, const address_space &memory);
    ~stream();

    void push(const std::vector<operation> &operations);
    void wait();

    // Returns whether it is idle. The pause keeps a polling host from taking the core that the stream needs.
    bool wait_briefly();

    // The first failure stays, and nothing runs after it.
    void set_failure(const std::string &message);
    std::string failure();

  private:
    bool is_idle() const;
    void hurry();
    void work();
    void perform(const std::vector<operation> &batch);

    machine card;
    std::mutex lock;
    std::condition_variable changed;
    std::vector<operation> queue;
    std::string first_failure;
    bool is_busy = false;
    bool is_awaited = false;
    bool is_closing = false;
    std::thread worker;
};

} // namespace emulator

#endif

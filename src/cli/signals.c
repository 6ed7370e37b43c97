#include "cli/signals.h"

#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

static atomic_bool interrupted;
static atomic_int deferred;
static char doomed_path[PATH_MAX];

/* Only a signal that would end the process, so one that is ignored, as under nohup, stays so. */
static void handle_once(int number, void (*handler)(int))
{
    struct sigaction before;
    if (sigaction(number, NULL, &before) == 0 && before.sa_handler == SIG_DFL)
        (void)sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESETHAND | SA_RESTART},
                        NULL);
}

static void handle_requests_to_end(void (*handler)(int))
{
    handle_once(SIGINT, handler);
    handle_once(SIGTERM, handler);
    handle_once(SIGHUP, handler);
}

/* An interrupt that comes just before a read does not end it, so alarms follow until it has been taken. */
static void note_interrupt(int number)
{
    if (number == SIGINT)
        interrupted = true;
    if (interrupted)
        (void)alarm(1);
}

void catch_interrupts(void)
{
    (void)sigaction(SIGINT, &(struct sigaction){.sa_handler = note_interrupt}, NULL);
    (void)sigaction(SIGALRM, &(struct sigaction){.sa_handler = note_interrupt}, NULL);
}

bool take_interrupt(void)
{
    bool was_interrupted = atomic_exchange(&interrupted, false);
    if (was_interrupted)
        (void)alarm(0);
    return was_interrupted;
}

static void defer(int number)
{
    deferred = number;
}

void defer_signals(void)
{
    handle_requests_to_end(defer);
}

int deferred_signal(void)
{
    return deferred;
}

/* The handler has been reset, so the signal ends the process as this returns. */
static void remove_and_end(int number)
{
    (void)unlink(doomed_path);
    (void)raise(number);
}

void remove_on_signal(const char *path)
{
    (void)snprintf(doomed_path, sizeof doomed_path, "%s", path);
    handle_requests_to_end(remove_and_end);
    handle_once(SIGPIPE, remove_and_end);
}

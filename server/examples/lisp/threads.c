// Lisp's threads. Values cross between them in a pair that a handle holds.
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "lisp.h"

enum { max_threads = 256 };
enum { unused, claimed, joinable };

// Whoever changes `state` to `claimed` owns the rest, and lends it to the thread from its start until it is joined.
typedef struct {
  pthread_t thread;
  harrow_handle* box;  // The closure, and then its result.
  atomic_int state;
  bool precise;
  bool succeeded;
  char message[message_bytes];
} Job;

static Job jobs[max_threads];

static bool claim(Job* job, int from) { return atomic_compare_exchange_strong(&job->state, &from, claimed); }

static void release(Job* job) {
  harrow_handle_destroy(job->box);
  atomic_store(&job->state, unused);
}

static void call_box(Machine* machine, void* box) {
  const Value result = call(machine, *(Value*)harrow_handle_target(box));
  harrow_store_tagged(harrow_handle_target(box), result);
}

static void* run_job(void* data) {
  Job* job = data;
  job->succeeded = run_machine(job->precise, call_box, job->box, job->message);
  return NULL;
}

static void* await_job(void* data) {
  pthread_join(((Job*)data)->thread, NULL);
  return NULL;
}

Value spawn(Machine* machine, Value closure, bool precise) {
  const Value box = cons(machine, closure, nil);
  for (Job* job = jobs; job < jobs + max_threads; ++job) {
    if (!claim(job, unused)) continue;
    job->precise = precise;
    job->box = harrow_handle_create(HARROW_STRONG, words_of(box), NULL);
    if (!job->box || pthread_create(&job->thread, NULL, run_job, job) != 0) {
      release(job);
      break;
    }
    atomic_store(&job->state, joinable);
    return immediate(job - jobs, tag_number);
  }
  fail(machine, "no more threads can start");
}

Value join(Machine* machine, Value thread) {
  const int64_t index = number_of(machine, thread);
  if (index < 0 || index >= max_threads || !claim(&jobs[index], joinable)) fail(machine, "no such thread");
  Job* job = &jobs[index];
  harrow_blocking(await_job, job);
  const Value result = *(Value*)harrow_handle_target(job->box);
  const bool succeeded = job->succeeded;
  char message[message_bytes];
  memcpy(message, job->message, message_bytes);
  release(job);
  if (!succeeded) fail(machine, message);
  return result;
}

// A thread that is being waited for may start others.
void join_the_rest(void) {
  for (Job* job = jobs; job < jobs + max_threads;) {
    if (claim(job, joinable)) {
      await_job(job);
      release(job);
      job = jobs;
    } else {
      ++job;
    }
  }
}

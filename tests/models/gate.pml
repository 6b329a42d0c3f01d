/* The gate of a join (join/gate.hpp, Gang::run and Gang::serve) and the bell that the leader sleeps on (join/wait.hpp).
 *
 * A worker may stay away for ever wherever it is outside the gate. The leader must finish all the same, nobody may work
 * on a job that is over, and nobody may come in twice for one job. Sleeps have no timeout, so a lost wake-up deadlocks.
 *
 * guard ONE_WORD: entering is one compare-and-swap of the epoch, the open bit and the count.
 * guard EPOCH: the gate refuses a worker that has served this epoch.
 * guard DRAIN: the leader waits for those that came in.
 * guard ONLY_ENTERED: it waits for no others.
 * guard RING: the last to leave a closed gate rings.
 * guard COUNT_SLEEPER: a sleeper counts itself before it looks at its condition.
 */
#define WORKERS 2
#define JOBS 3

byte epoch, count;
bool open;
byte job;     /* The one whose data is valid, or 0. */
byte arrived;
byte rings, sleepers;

#ifdef WITHOUT_EPOCH
#define admits(is_open, at) (is_open)
#else
#define admits(is_open, at) (is_open && at != served)
#endif

active proctype leader() {
  byte next, seen;
  for (next : 1 .. JOBS) {
    job = next;
    atomic { epoch++; open = true; arrived = 0 }
#ifdef WITHOUT_ONLY_ENTERED
    arrived == WORKERS;
#endif
    open = false;
#ifndef WITHOUT_DRAIN
#ifndef WITHOUT_COUNT_SLEEPER
    sleepers++;
#endif
    do
    :: seen = rings;
       if
       :: count == 0 -> break
       :: else ->
#ifdef WITHOUT_COUNT_SLEEPER
          sleepers = 1;
#endif
          rings != seen
       fi
    od;
    sleepers = 0;
#endif
    job = 0
  }
}

active [WORKERS] proctype worker() {
  byte served, seen_epoch, seen_count;
  bool seen_open, last;
end_away:
  do
  :: break /* It never arrives. */
  :: atomic { admits(open, epoch) -> seen_open = open; seen_epoch = epoch; seen_count = count }
     if
     :: break /* It loses its CPU for good. */
     :: atomic {
          if
#ifdef WITHOUT_ONE_WORD
          :: count == seen_count ->
#else
          :: count == seen_count && open == seen_open && epoch == seen_epoch ->
#endif
             count++; arrived++; assert(served != seen_epoch); served = seen_epoch
          :: else -> goto end_away
          fi
        }
        assert(job == served);
        atomic { last = (!open && count == 1); count-- }
#ifndef WITHOUT_RING
        if
        :: last && sleepers != 0 -> rings++
        :: else
        fi
#endif
     fi
  od
}

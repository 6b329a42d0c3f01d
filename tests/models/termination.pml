/* Work stealing and termination (join/stealing.cpp).
 *
 * Process 0 leads. The others may join at any time, or never. When a worker is told that the work is done, no task may
 * be left anywhere, and every worker that joined must be told. A bell is modelled as its condition (see gate.pml), and a
 * worker that waits for an offer to be finished as one that waits for any change.
 *
 * guard COUNT_OFFER: an offer is counted as pending before it can be taken.
 * guard JOIN_AT_ZERO: nobody joins once nothing is pending.
 * guard LEADER_BUSY: the leader is counted from before the job.
 * guard TAKE_ONCE: taking an offer is one compare-and-swap.
 * guard TAKE_OWN: a worker that runs dry takes its own offer, and does not leave it to thieves that may never come.
 */
#define WORKERS 3
#define TASKS 4

#define vacant 0
#define offered 1
#define being_taken 2

#ifdef WITHOUT_LEADER_BUSY
short pending = 0;
#else
short pending = 1;
#endif
short offers;
byte state[WORKERS], offer[WORKERS];
byte seeds = 2;   /* Roots, which any busy worker claims. */
byte unborn = TASKS - 2;
byte left = 2;    /* Tasks that exist and are not done. */
bool over;

inline take(victim) {
  if
#ifdef WITHOUT_TAKE_ONCE
  :: state[victim] == offered -> state[victim] = being_taken;
#else
  :: atomic { state[victim] == offered -> state[victim] = being_taken }
#endif
     offers--;
     atomic { stack = offer[victim]; offer[victim] = 0; assert(stack != 0) }
     state[victim] = vacant
  :: else
  fi
}

active [WORKERS] proctype worker() {
  byte stack, from;
  bool last;
  if
#ifdef WITHOUT_LEADER_BUSY
  :: _pid == 0 -> skip
#else
  :: _pid == 0
#endif
  :: _pid != 0 -> goto gone /* It never arrives. */
  :: atomic {
       _pid != 0 ->
       if
#ifndef WITHOUT_JOIN_AT_ZERO
       :: pending == 0 -> goto gone
       :: else ->
#else
       ::
#endif
          pending++; assert(!over)
       fi
     }
  fi;

  do
  :: atomic { seeds > 0 -> seeds--; stack++ }
  :: atomic { stack > 0 -> stack--; left-- }
  :: atomic { stack > 0 && unborn > 0 -> unborn--; stack++; left++ }
  :: stack > 1 && state[_pid] == vacant ->
     atomic { offer[_pid] = stack / 2; stack = stack - stack / 2 }
#ifndef WITHOUT_COUNT_OFFER
     pending++;
#endif
     offers++;
     state[_pid] = offered
#ifdef WITHOUT_COUNT_OFFER
     ; pending++
#endif
  :: stack == 0 && seeds == 0 ->
     atomic { pending--; last = (pending == 0); over = over || last }
     if
     :: last -> break
     :: else
     fi;
#ifndef WITHOUT_TAKE_OWN
     take(_pid);
#endif
     do
     :: stack != 0 -> break
     :: stack == 0 && pending == 0 -> goto done
     :: atomic {
          stack == 0 && pending != 0 && offers != 0 &&
            (state[(_pid + 1) % WORKERS] == offered || state[(_pid + 2) % WORKERS] == offered) ->
          from = (state[(_pid + 1) % WORKERS] == offered -> (_pid + 1) % WORKERS : (_pid + 2) % WORKERS)
        }
        take(from);
        from = 0
     od
  od;
done:
  assert(left == 0 && offers == 0);
gone:
  skip
}

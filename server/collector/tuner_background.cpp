// The tuner's part in background collection and the latency modes.
#include <algorithm>

#include "core/background/cycle.hpp"
#include "server/collector/tuner.hpp"
#include "server/policy/budgets.hpp"
#include "server/policy/work.hpp"

namespace harrow::server {

using core::Force;
using Stage = core::Background::Stage;

void Tuner::set_latency_mode(LatencyMode mode) noexcept {
  mode_ = may_use_background_ || mode == LatencyMode::low_latency ? mode : LatencyMode::batch;
  datas_ = policy::datas_at_tick(datas_, {}, 0, bounds());
}

void Tuner::forbid_background() noexcept {
  may_use_background_ = false;
  set_latency_mode(mode_);
}

policy::Seconds Tuner::pause_target() const noexcept {
  return config_.pause_target ? policy::Seconds(*config_.pause_target) : policy::default_pause_target;
}

bool Tuner::is_cycle_running() const noexcept {
  return core_.background.is(Stage::marking) || core_.background.is(Stage::sweeping);
}

// Half the CPUs leave the other half to the program.
int Tuner::background_threads() const noexcept { return (most_heaps_ + 1) / 2; }

// Pages that are never reached cost nothing, and only a graph that is all fan-out comes near this.
std::size_t Tuner::backlog_tasks() const noexcept {
  if (config_.forced(Force::stack_overflow)) return 0;
  return std::max<std::size_t>(old_size() / 8 / sizeof(join::Task), 1 << 16);
}

policy::Decision<bool> Tuner::runs_in_background(Trigger trigger, bool compact_large) const noexcept {
  const core::Sizes& sizes = core_.sizes;
  return policy::runs_in_background(
      {.mode = may_use_background_ ? mode_ : LatencyMode::batch,
       .trigger = trigger,
       .blocking_pause = std::max<policy::Seconds>(policy::full_work(live() - sizes.large) / most_heaps_, full_pause_),
       .pause_target = pause_target(),
       .pressure = memory_.pressure,
       .must_compact = exhaustion_.last_resort || provisional_ || compact_large,
       .gen2_used = sizes.used(2),
       .gen2_gaps = sizes.movable[2].gaps + sizes.immovable[2].gaps});
}

policy::PaceSnapshot Tuner::pace_snapshot() const noexcept {
  return {
      .spent = gen2_spent_ + large_spent_, .start = spent_at_cycle_start_, .budget = old_budget_, .room = memory_.room};
}

policy::Pace Tuner::pace() const noexcept { return policy::background_pace(pace_snapshot()).value; }

std::size_t Tuner::old_threshold() const noexcept {
  if (is_cycle_running()) {
    // Large objects must bring a young collection now and then, which is when the pace is looked at.
    const policy::PaceSnapshot pace = pace_snapshot();
    return std::min(policy::background_allowance(pace), pace.spent + pace.budget / 8);
  }
  if (mode_ == LatencyMode::low_latency && memory_.pressure == policy::Pressure::normal) return policy::unbounded;
  return runs_in_background(Trigger::alloc_small, false).value ? policy::background_start(old_budget_, cycle_intake_)
                                                               : old_budget_;
}

Tuner::Choice Tuner::choose(const Request& request, Allocated allocated, bool compact_large) const noexcept {
  Choice choice{condemn(request, gen2_spent_ + large_spent_ + allocated.large, old_threshold())};
  const bool running = is_cycle_running();
  if (choice.condemned.generation == 2) {
    const Trigger trigger = request.trigger;
    const bool by_budget = trigger == Trigger::alloc_small || trigger == Trigger::alloc_large ||
                           trigger == Trigger::external_memory || trigger == Trigger::background;
    const bool put_off =
        mode_ == LatencyMode::low_latency && memory_.pressure == policy::Pressure::normal && trigger == Trigger::idle;
    const bool background =
        request.background ? may_use_background_ : !request.compact && runs_in_background(trigger, compact_large).value;
    if (!background && !put_off && !(running && by_budget)) return choice;
    if (!running && !put_off) choice = {{}, Choice::begins, choice.condemned.reason};
    choice.condemned = condemn({.trigger = Trigger::alloc_small}, 0, policy::unbounded);
  } else if (running && choice.condemned.provisional) {
    choice.condemned.provisional = false;
  }

  const core::Background& state = core_.background;
  if (state.is(Stage::marking) && core::is_drained(core_)) choice.background = Choice::tries_to_finish;
  if (state.is(Stage::evacuating) && request.trigger != Trigger::induced) {
    choice.condemned = {1, "sparse regions of gen2 are being evacuated"};
  }
  if (state.is(Stage::idle) && may_use_background_ && config_.forced(Force::background)) {
    choice = {choice.condemned, Choice::begins, "forced to run back to back"};
  }
  return choice;
}

policy::Decision<policy::Evacuation> Tuner::evacuation() const noexcept {
  if (config_.forced(Force::evacuate)) return {{core::region_bytes, 1}, "forced to evacuate"};
  const core::Extent& gen2 = core_.sizes.movable[2];
  return policy::choose_evacuation(gen2.used, gen2.regions * core::region_bytes, pause_target());
}

int Tuner::batches_to_take() const noexcept {
  if (config_.forced(Force::evacuate)) return static_cast<int>(collections_ % 3) + 1;
  // With few gaps, what is dropped is no loss.
  if (!evacuation().value.urgent) return 1;
  return policy::batches_to_take(core_.background.batch_count - core_.background.next_batch,
                                 policy::less_or_zero(old_threshold(), gen2_spent_ + large_spent_), last_promoted_);
}

join::Nanos Tuner::marking_allowance(int failed_attempts) const noexcept {
  return std::chrono::duration_cast<join::Nanos>(policy::marking_allowance(pause_target(), failed_attempts));
}

void Tuner::begin_background() noexcept { spent_at_cycle_start_ = gen2_spent_ + large_spent_; }

void Tuner::after_background(std::size_t freed, join::Nanos work) noexcept {
  cycle_intake_ = gen2_spent_ + large_spent_ - spent_at_cycle_start_;
  const core::Background& state = core_.background;
  const std::size_t kept = state.swept.swept[2].regions + state.swept.swept_immovable[2].regions;
  in_use_ = policy::less_or_zero(in_use_, (state.unswept.size() - kept) * core::region_bytes);
  assess_memory();
  const join::Nanos time = join::now();
  // The work would have taken a blocking collection about this long.
  set_old_budget(freed, time - std::exchange(full_end_, time), work / most_heaps_, true);
}

}  // namespace harrow::server

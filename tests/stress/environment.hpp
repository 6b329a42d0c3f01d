// The HARROW_* variables that a run is given.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace harrow::stress {

using Variables = std::map<std::string, std::string>;

Variables current_variables();
// Replaces all of them. No other thread may run.
void set_variables(const Variables& variables);

// Adds settings and force switches picked from the seed. What `given` sets stays.
Variables vary(Variables given, std::uint64_t seed, bool needs_signal);
void add_force(Variables& variables, const std::string& name);

}  // namespace harrow::stress

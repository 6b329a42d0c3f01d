// A C++ program that keeps a vector across a collection, and catches the library's exceptions by their types.
#include <cstdio>
#include <harrow/harrow.hpp>

int main() {
  try {
    const harrow::Runtime refused{harrow::Settings{.heap_count = 0}};
    return 1;
  } catch (const harrow::SettingsError&) {
  }
  const harrow::Runtime runtime;
  const harrow::Mutator mutator;
  try {
    return harrow::make_array<char>(std::size_t{1} << 60)->empty() ? 1 : 2;
  } catch (const harrow::OutOfMemory&) {
  }
  const harrow::Root<harrow::Vector<harrow::Ref<long>>> numbers = harrow::make<harrow::Vector<harrow::Ref<long>>>();
  for (long number = 0; number < 1000; ++number) numbers->push_back(harrow::make<long>(number));
  harrow::collect();
  long sum = 0;
  for (const long* number : *numbers) sum += *number;
  std::printf("kept %ld\n", sum);
}

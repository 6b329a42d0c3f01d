// The library hides every symbol that is not marked with this.
#pragma once

#define HARROW_API __attribute__((visibility("default")))

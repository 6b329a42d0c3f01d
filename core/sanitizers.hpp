// Which sanitizers this build has. GCC and Clang say so in different ways.
#pragma once

#if defined(__has_feature)
#define HARROW_ADDRESS_SANITIZER __has_feature(address_sanitizer)
#define HARROW_THREAD_SANITIZER __has_feature(thread_sanitizer)
#elif defined(__SANITIZE_ADDRESS__)
#define HARROW_ADDRESS_SANITIZER 1
#define HARROW_THREAD_SANITIZER 0
#elif defined(__SANITIZE_THREAD__)
#define HARROW_ADDRESS_SANITIZER 0
#define HARROW_THREAD_SANITIZER 1
#else
#define HARROW_ADDRESS_SANITIZER 0
#define HARROW_THREAD_SANITIZER 0
#endif

#pragma once

/* Marks what the shared library exports. Users of the static one define PUMICE_STATIC. */
#if defined(PUMICE_STATIC)
#define PUMICE_API
#elif defined(_WIN32) && defined(PUMICE_BUILDING)
#define PUMICE_API __declspec(dllexport)
#elif defined(_WIN32)
#define PUMICE_API __declspec(dllimport)
#else
#define PUMICE_API __attribute__((visibility("default")))
#endif

/* The version of these headers, for C and C++. The build takes its own from here. */
#pragma once

#define PUMICE_VERSION "0.1.0"
#define PUMICE_VERSION_MAJOR 0
#define PUMICE_VERSION_MINOR 1
#define PUMICE_VERSION_PATCH 0

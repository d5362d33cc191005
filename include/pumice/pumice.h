// Pumice runs PyTorch models on any GPU through Vulkan. This header is the whole C++ interface,
// except for <pumice/vulkan.h>.
#pragma once

#include <pumice/allocation.h>
#include <pumice/array.h>
#include <pumice/call.h>
#include <pumice/device.h>
#include <pumice/dtype.h>
#include <pumice/error.h>
#include <pumice/frames.h>
#include <pumice/functions.h>
#include <pumice/graph.h>
#include <pumice/kernel.h>
#include <pumice/language_model.h>
#include <pumice/layout.h>
#include <pumice/operators.h>
#include <pumice/program.h>
#include <pumice/tensor.h>
#include <pumice/value.h>
#include <pumice/version.h>

// Pumice runs PyTorch models on any GPU through Vulkan. This header is the whole C++ interface.
#pragma once

#include <pumice/device.h>
#include <pumice/dtype.h>
#include <pumice/error.h>
#include <pumice/operators.h>
#include <pumice/program.h>
#include <pumice/tensor.h>

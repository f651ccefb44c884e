#pragma once

#include "../tracing/calls.h"

// The driver numbers the errors that we give as the runtime does.
#define DRIVER_CALL(id, ...) \
  CUresult(stand_in::traced(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##id, [&] { __VA_ARGS__; }))

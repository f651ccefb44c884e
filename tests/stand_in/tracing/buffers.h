// The client's activity buffers, and the worker thread that hands them back.
#pragma once

#include <cupti.h>

namespace stand_in {

void register_buffer_callbacks(CUpti_BuffersCallbackRequestFunc request,
                               CUpti_BuffersCallbackCompleteFunc complete);

// Takes the record's space now. Until `finished_at`, it keeps its whole buffer from the client.
void append_record(const void* record, uint64_t finished_at = 0);

CUptiResult flush_buffers(bool forced);
void abandon_buffers();

void count_dropped_record();
size_t take_dropped_count();

}  // namespace stand_in

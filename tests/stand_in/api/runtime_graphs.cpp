// libcudart: capturing and launching graphs.
#include "runtime.h"

using namespace stand_in;

namespace {

Graph& graph_of(void* handle) {
  if (!handle) throw Failure{cudaErrorInvalidValue};
  return *static_cast<Graph*>(handle);
}

// An executable graph has an id of its own, and that is the one in the records.
cudaGraphExec_t instantiate(cudaGraph_t graph) {
  const Graph& captured = graph_of(graph);
  Graph* executable = new_graph();
  executable->nodes = captured.nodes;
  return reinterpret_cast<cudaGraphExec_t>(executable);
}

cudaStreamCaptureStatus capture_status(const Stream& stream) {
  std::lock_guard lock(machine_lock);
  if (!stream.capture) return cudaStreamCaptureStatusNone;
  return stream.capture->invalidated ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
}

}  // namespace

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return RUNTIME_CALL(cudaStreamBeginCapture_v10000, begin_capture(stream_of(stream), mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = nullptr;
  return RUNTIME_CALL(cudaStreamEndCapture_v10000,
                      *graph = reinterpret_cast<cudaGraph_t>(end_capture(stream_of(stream))));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return RUNTIME_CALL(cudaStreamIsCapturing_v10000, *status = capture_status(stream_of(stream)));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t* dependency_count) {
  return RUNTIME_CALL(cudaStreamGetCaptureInfo_v12030, {
    *status = capture_status(stream_of(stream));
    const Capture* capture = stream_of(stream).capture;
    if (capture && id) *id = capture->id;
    if (capture && graph) *graph = reinterpret_cast<cudaGraph_t>(capture->graph);
    if (dependency_count) *dependency_count = 0;
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return RUNTIME_CALL(cudaThreadExchangeStreamCaptureMode_v10010, *mode = exchange_capture_mode(*mode));
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return RUNTIME_CALL(cudaGraphGetNodes_v10000, {
    std::vector<Work>& all = graph_of(graph).nodes;
    *count = nodes ? std::min(*count, all.size()) : all.size();
    for (size_t i = 0; nodes && i < *count; i++) nodes[i] = reinterpret_cast<cudaGraphNode_t>(&all[i]);
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  return RUNTIME_CALL(cudaGraphInstantiate_v12000, *executable = instantiate(graph));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  return RUNTIME_CALL(cudaGraphInstantiateWithFlags_v11040, *executable = instantiate(graph));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return RUNTIME_CALL(cudaGraphLaunch_v10000, launch_graph(graph_of(executable), stream_of(stream)));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return RUNTIME_CALL(cudaGraphDestroy_v10000, delete &graph_of(graph));
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return RUNTIME_CALL(cudaGraphExecDestroy_v10000, delete &graph_of(executable));
}
}
